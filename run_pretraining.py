r"""Pre-trains BERT on masked LM and next-sentence prediction (section 3.1 of the paper).

python run_pretraining.py --flagfile=recipes/pretrain_base_128.flags --vocab_file=vocab.txt \
    --input_file=records/train.tfrecord --output_dir=runs/base
"""

from cli.dispatch import command_line
from tasks.pretraining.options import PretrainingOptions

if __name__ == "__main__":
    with command_line(PretrainingOptions) as options:
        from tasks.pretraining.run import run

        run(options)
