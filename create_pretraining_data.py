"""Turns text into TFRecords for run_pretraining.py.

The text has one sentence a line, and a blank line between documents.

  python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab.txt \\
      --output_file=records/train.tfrecord
"""

from commands.running import Command
from tasks.pretraining.options import RecordOptions


def run(options: RecordOptions) -> None:
    from tasks.pretraining import record_making as pretraining_records

    pretraining_records.run(options)


COMMAND = Command(__doc__, RecordOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
