"""Labels or a number for a text or a pair: your own table, GLUE and XNLI."""

from core.options import Command
from runtime.head import Head, Task
from runtime.stored.model_card import ModelCard
from tasks.classification import glue_files
from tasks.classification.labels import stored_label_set
from tasks.classification.options import ClassifierOptions, SubmissionOptions


def _reads_pairs(card: ModelCard) -> bool:
    columns = card.input_settings.get("columns", {})
    return glue_files.reads_pairs(card.task) or bool(columns.get("text_pair"))


HEAD = Head(
    name="classification",
    scope="",
    network="modeling.task_models:Classifier",
    predictor="tasks.classification.predictor:TextClassifier",
    json_form="tasks.classification.predictor:ClassificationForm",
    architecture="BertForSequenceClassification",
    their_layer="classifier",
    has_labels=True,
    script="run_classifier",
    reads_pairs=_reads_pairs,
    export_settings=lambda card: {"problem_type": stored_label_set(card).problem_type},
)
_COMMANDS = (
    Command("run_classifier", ClassifierOptions, "tasks.classification.run:run"),
    Command(
        "glue-submission",
        SubmissionOptions,
        "tasks.classification.glue_submission:run",
        needs_tensorflow=False,
    ),
)
TASK = Task(_COMMANDS, HEAD)
