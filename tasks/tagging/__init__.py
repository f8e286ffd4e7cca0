"""Tagging each word: named entities, or plain tags such as parts of speech."""

from core.options import Command
from runtime.head import Head, Task
from tasks.tagging.options import NerOptions

HEAD = Head(
    name="tagging",
    scope="cls/tagging/",
    network="modeling.token_models:Tagger",
    predictor="tasks.tagging.predictor:EntityTagger",
    json_form="tasks.tagging.predictor:EntityForm",
    architecture="BertForTokenClassification",
    their_layer="classifier",
    has_labels=True,
    script="run_ner",
)
TASK = Task((Command("run_ner", NerOptions, "tasks.tagging.run:run"),), HEAD)
