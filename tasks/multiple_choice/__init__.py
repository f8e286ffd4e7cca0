"""Choosing how a text goes on: SWAG."""

from core.options import Command
from model_io.task_spec import TaskSpec
from tasks.multiple_choice.options import SwagOptions

HEAD = TaskSpec(
    name="multiple_choice",
    scope="cls/multiple_choice/",
    network="modeling.fine_tuning:BertForMultipleChoice",
    predictor="tasks.multiple_choice.predictor:ChoicePicker",
    adapter="tasks.multiple_choice.predictor:ChoiceAdapter",
    architecture="BertForMultipleChoice",
    their_layer="classifier",
    reads_pairs=lambda metadata: True,
    script="run_swag",
)
COMMANDS = [
    Command(
        "run_swag",
        SwagOptions,
        "tasks.multiple_choice.run:run",
        "tasks.multiple_choice.run:MultipleChoiceTask",
    )
]
