r"""Writes BERT's hidden states for each line of a file (section 5.3 of the paper).

python extract_features.py --input_file=input.txt --output_file=features.jsonl \
    --init_checkpoint=google-bert/bert-base-uncased --layers=-1,-2
"""

from cli.dispatch import command_line
from tasks.embedding.options import FeatureOptions

if __name__ == "__main__":
    with command_line(FeatureOptions) as options:
        from tasks.embedding.features import run

        run(options)
