"""run_classifier.py: a task of GLUE by its name, or else the user's own table."""

from core import filesystem
from core.errors import InputError
from runtime.evaluation import Scores
from tasks.classification import HEAD, glue, own_data
from tasks.classification.glue_files import glue_task
from tasks.classification.options import ClassifierOptions
from tasks.common.fine_tuning import fine_tune


def run(options: ClassifierOptions) -> Scores:
    if not options.task_name:
        return fine_tune(options, HEAD, own_data.read_task)
    task = glue_task(options.task_name)
    if task.train is None and (options.do_train or options.do_eval):
        raise InputError(f"{task.name} is a test set alone. Use --do_predict with an MNLI model.")
    if not filesystem.isdir(options.data_dir or ""):
        raise InputError(f"--data_dir: {options.data_dir} is not a folder.")
    return fine_tune(options, HEAD, glue.read_task)
