"""Fine-tunes BERT to choose among endings: SWAG, or any file in its layout.

  python run_swag.py --data_dir=swag --do_train --do_eval --train_batch_size=16 \\
      --init_checkpoint=google-bert/bert-base-uncased --learning_rate=2e-5 --output_dir=runs/swag
"""

from commands.running import Command
from tasks.common.options import SwagOptions


def run(options: SwagOptions) -> dict[str, float]:
    from tasks.multiple_choice import run as multiple_choice

    return multiple_choice.run(options)


COMMAND = Command(__doc__, SwagOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
