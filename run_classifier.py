"""Fine-tunes BERT to classify or score texts: your own table, a GLUE task or XNLI.

  python run_classifier.py --train_file=reviews.csv --do_train \\
      --init_checkpoint=google-bert/bert-base-uncased --output_dir=runs/reviews

  python run_classifier.py --task_name=MRPC --data_dir=glue/MRPC --do_train --do_eval \\
      --init_checkpoint=google-bert/bert-base-uncased --learning_rate=2e-5 --output_dir=runs/mrpc
"""

from commands.running import Command
from tasks.classification.options import ClassifierOptions


def run(options: ClassifierOptions) -> dict[str, float]:
    from tasks.classification import glue, own_data

    return glue.run(options) if options.task_name else own_data.run(options)


COMMAND = Command(__doc__, ClassifierOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
