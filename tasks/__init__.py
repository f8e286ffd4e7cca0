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

# Each has a HEAD and COMMANDS. Where a model's weights fit several heads, the first counts.
TASKS = (classification, question_answering, tagging, multiple_choice, pretraining, embedding)


def heads() -> list[TaskSpec]:
    return [task.HEAD for task in TASKS]


def task_commands() -> dict[str, Command]:
    return {command.name: command for task in TASKS for command in task.COMMANDS}
