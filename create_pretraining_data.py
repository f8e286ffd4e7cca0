r"""Turns text into masked sentence pairs for run_pretraining.py (section 3.1 of the paper).

python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab.txt \
    --output_file=records/train.tfrecord
"""

from cli.dispatch import command_line
from tasks.pretraining.options import RecordOptions

if __name__ == "__main__":
    with command_line(RecordOptions) as options:
        from tasks.pretraining.record_making import run

        run(options)
