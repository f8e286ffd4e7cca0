"""Fine-tunes BERT to tag named entities, as on CoNLL-2003 (section 5.3 of the paper).

python run_ner.py --flagfile=recipes/conll.flags --data_dir=conll2003 --output_dir=runs/ner
"""

from cli.dispatch import command_line
from tasks.tagging.options import NerOptions

if __name__ == "__main__":
    with command_line(NerOptions) as options:
        from tasks.tagging.run import run

        run(options)
