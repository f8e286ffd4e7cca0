"""Fine-tunes BERT to choose among endings, as on SWAG (section 4.4 of the paper).

python run_swag.py --flagfile=recipes/swag.flags --data_dir=swag --output_dir=runs/swag
"""

from cli.dispatch import command_line
from tasks.multiple_choice.options import SwagOptions

if __name__ == "__main__":
    with command_line(SwagOptions) as options:
        from tasks.multiple_choice.run import run

        run(options)
