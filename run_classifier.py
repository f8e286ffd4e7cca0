"""Fine-tunes BERT to classify or score texts: the GLUE tasks and XNLI.

  python run_classifier.py --task_name=MRPC --data_dir=glue/MRPC --do_train --do_eval \\
      --init_checkpoint=google-bert/bert-base-uncased --learning_rate=2e-5 --output_dir=runs/mrpc
"""

from cli.command import Command
from options.fine_tuning import ClassifierOptions


def run(options: ClassifierOptions) -> dict[str, float]:
    from tasks import classification

    return classification.run(options)


COMMAND = Command(__doc__, ClassifierOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
