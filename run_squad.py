r"""Fine-tunes BERT on SQuAD 1.1 or 2.0 (sections 4.2 and 4.3 of the paper).

python run_squad.py --flagfile=recipes/squad1.flags --train_file=train-v1.1.json \
    --predict_file=dev-v1.1.json --output_dir=runs/squad
"""

from cli.dispatch import command_line
from tasks.question_answering.options import SquadOptions

if __name__ == "__main__":
    with command_line(SquadOptions) as options:
        from tasks.question_answering.run import run

        run(options)
