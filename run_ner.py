"""Fine-tunes BERT to tag words, from CoNLL column files: named entities or plain tags.

  python run_ner.py --data_dir=conll2003 --do_train --do_eval --do_predict \\
      --init_checkpoint=google-bert/bert-base-cased --output_dir=runs/ner
"""

from commands.running import Command
from tasks.common.options import NerOptions


def run(options: NerOptions) -> dict[str, float]:
    from tasks.tagging import run as tagging

    return tagging.run(options)


COMMAND = Command(__doc__, NerOptions, run)

if __name__ == "__main__":
    raise SystemExit(COMMAND.main())
