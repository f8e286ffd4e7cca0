"""Tagging each word: named entities, or plain tags such as parts of speech."""

from core.options import Command
from model_io.task_spec import TaskSpec
from tasks.tagging.options import NerOptions

HEAD = TaskSpec(
    name="tagging",
    scope="cls/tagging/",
    network="modeling.fine_tuning:BertForTokenClassification",
    predictor="tasks.tagging.predictor:EntityTagger",
    adapter="tasks.tagging.predictor:EntityAdapter",
    architecture="BertForTokenClassification",
    their_layer="classifier",
    has_labels=True,
    script="run_ner",
)
COMMANDS = [
    Command("run_ner", NerOptions, "tasks.tagging.run:run", "tasks.tagging.run:TaggingTask")
]
