"""A folder a task: its options, readers, metrics, run and predictor. This table lists them."""

from core.options import Command
from model_io.task_spec import TaskSpec
from tasks import (
    classification,
    embedding,
    multiple_choice,
    pretraining,
    question_answering,
    tagging,
)

# Where a model's weights fit several heads, the first counts.
TASKS = (
    classification.TASK,
    question_answering.TASK,
    tagging.TASK,
    multiple_choice.TASK,
    pretraining.TASK,
    embedding.TASK,
)


def heads() -> list[TaskSpec]:
    return [task.head for task in TASKS if task.head]


def task_commands() -> dict[str, Command]:
    return {command.name: command for task in TASKS for command in task.commands}
