"""Writes BERT's vectors for each line of a text file. " ||| " splits a line into a pair.

  python extract_features.py --input_file=input.txt --output_file=features.jsonl \\
      --init_checkpoint=google-bert/bert-base-uncased --layers=-1,-2
"""

from commands.running import Command
from tasks.embedding.options import FeatureOptions


def run(options: FeatureOptions) -> None:
    from tasks.embedding import run as features

    features.run(options)


COMMAND = Command(__doc__, FeatureOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
