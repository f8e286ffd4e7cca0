"""Pre-trains BERT on the records of create_pretraining_data.py: masked LM and next sentence.

  python run_pretraining.py --input_file='records/train-*' --do_train --do_eval \\
      --bert_config_file=base --vocab_file=vocab.txt --output_dir=runs/pretrained
"""

from commands.running import Command
from tasks.pretraining.options import PretrainingOptions


def run(options: PretrainingOptions) -> dict[str, float]:
    from tasks.pretraining import run as pretraining

    return pretraining.run(options)


COMMAND = Command(__doc__, PretrainingOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
