"""Labels or a number for a text or a pair: your own table, GLUE and XNLI."""

from core.options import Command
from model_io.metadata import ModelMetadata
from model_io.task_spec import TaskSpec
from tasks.classification import glue_files
from tasks.classification.labels import stored_label_set
from tasks.classification.options import ClassifierOptions, SubmissionOptions


def _reads_pairs(metadata: ModelMetadata) -> bool:
    columns = metadata.input_settings.get("columns", {})
    return glue_files.reads_pairs(metadata.task) or bool(columns.get("text_pair"))


HEAD = TaskSpec(
    name="classification",
    scope="",
    network="modeling.fine_tuning:BertForSequenceClassification",
    predictor="tasks.classification.predictor:TextClassifier",
    adapter="tasks.classification.predictor:ClassificationAdapter",
    architecture="BertForSequenceClassification",
    their_layer="classifier",
    has_labels=True,
    script="run_classifier",
    reads_pairs=_reads_pairs,
    export_settings=lambda metadata: {"problem_type": stored_label_set(metadata).problem_type},
)
COMMANDS = [
    Command(
        "run_classifier",
        ClassifierOptions,
        "tasks.classification.run:run",
        "tasks.classification.run:ClassificationTask",
    ),
    Command(
        "glue-submission",
        SubmissionOptions,
        "tasks.classification.glue_submission:run",
        needs_tensorflow=False,
    ),
]
