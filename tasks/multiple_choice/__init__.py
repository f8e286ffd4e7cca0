"""Choosing how a text goes on: SWAG."""

from core.options import Command
from runtime.head import Head, Task
from tasks.multiple_choice.options import SwagOptions

HEAD = Head(
    name="multiple_choice",
    scope="cls/multiple_choice/",
    network="modeling.task_models:MultipleChooser",
    predictor="tasks.multiple_choice.predictor:ChoicePicker",
    json_form="tasks.multiple_choice.predictor:ChoiceForm",
    architecture="BertForMultipleChoice",
    their_layer="classifier",
    reads_pairs=lambda card: True,
    script="run_swag",
)
TASK = Task((Command("run_swag", SwagOptions, "tasks.multiple_choice.run:run"),), HEAD)
