"""run_classifier.py: a task of GLUE by its name, or else the user's own table."""

import dataclasses

from core import filesystem
from core.errors import InputError
from data.tokenization.tokenizer import Tokenizer
from inference.evaluation import Scores
from model_io.mean_layer import with_mean_layer
from model_io.metadata import ModelMetadata
from tasks.classification import HEAD, glue, own_data
from tasks.classification.distillation import taught_by
from tasks.classification.glue_files import glue_task
from tasks.classification.head_start import with_fitted_head
from tasks.classification.options import ClassifierOptions
from tasks.common.distillation import open_teacher
from tasks.common.fine_tuning import fine_tune
from tasks.common.task_data import TaskData


def run(options: ClassifierOptions) -> Scores:
    if options.task_name:
        task = glue_task(options.task_name)
        if task.train is None and (options.do_train or options.do_eval):
            raise InputError(
                f"{task.name} is a test set alone. Use --do_predict with an MNLI model."
            )
        if not filesystem.isdir(options.data_dir or ""):
            raise InputError(f"--data_dir: {options.data_dir} is not a folder.")
    return fine_tune(
        options, HEAD, read_task, with_mean_layer if options.pooling == "mean" else None
    )


def read_task(
    options: ClassifierOptions, tokenizer: Tokenizer, metadata: ModelMetadata
) -> TaskData:
    teacher = open_teacher(options, HEAD)
    if options.task_name:
        task = glue.read_task(options, tokenizer, metadata)
    else:
        task = own_data.read_task(options, tokenizer, teacher.metadata if teacher else metadata)
    if options.fit_head and options.do_train:
        return with_fitted_head(task)
    if teacher:
        return dataclasses.replace(
            task, teach=lambda task: taught_by(teacher, task, options, tokenizer)
        )
    return task
