r"""Fine-tunes BERT to classify texts: GLUE (section 4.1 of the paper), or your own table.

python run_classifier.py --train_file=examples/tickets.csv --do_train \
    --init_checkpoint=google/bert_uncased_L-2_H-128_A-2 --output_dir=runs/tickets
"""

from cli.dispatch import command_line
from tasks.classification.options import ClassifierOptions

if __name__ == "__main__":
    with command_line(ClassifierOptions) as options:
        from tasks.classification.run import run

        run(options)
