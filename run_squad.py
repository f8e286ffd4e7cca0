"""Fine-tunes BERT to find answers in a context: SQuAD 1.1 and 2.0.

  python run_squad.py --train_file=train-v1.1.json --predict_file=dev-v1.1.json --do_train \\
      --do_predict --init_checkpoint=google-bert/bert-base-uncased --output_dir=runs/squad
"""

from commands.running import Command
from tasks.common.options import SquadOptions


def run(options: SquadOptions) -> dict[str, float]:
    from tasks.question_answering import run as question_answering

    return question_answering.run(options)


COMMAND = Command(__doc__, SquadOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
