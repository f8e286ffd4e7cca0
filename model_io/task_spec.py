"""How a task describes itself. Its TaskSpec is all that the layers below `tasks/` know of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from model_io.metadata import ModelMetadata

SEQUENCE_OUTPUT = "sequence_output"


class TaskSpec(NamedTuple):
    """Describes a task's head. Classes are named as "module:Class", and imported when needed."""

    # The head's name in bertkit.json.
    name: str | None
    # What its weights' names start with in a checkpoint.
    scope: str
    network: str
    predictor: str
    adapter: str = "inference.prediction_adapter:PredictionAdapter"
    # Its class in transformers, and the output layer's name there. None: it has no such export.
    architecture: str | None = None
    their_layer: str | None = None
    # A head without weights of its own fits any encoder.
    has_weights: bool = True
    # Whether its outputs stand for labels. A single one is then a regression's value.
    has_labels: bool = False
    # The max_seq_length of a model that stores none. By default, all the positions that it has.
    usual_length: int | None = None
    needs_both_directions: bool = False
    # Whether its outputs are logits over the vocabulary, which an ONNX export has in a second file.
    has_word_logits: bool = False
    # The command that trains and scores it.
    script: str | None = None
    reads_pairs: Callable[[ModelMetadata], bool] = lambda metadata: False
    # The outputs of an export that hold its result. Several are stacked along a last axis.
    output_names: tuple[str, ...] = ("logits",)
    # What an export's user must know to read its outputs, besides the labels.
    export_settings: Callable[[ModelMetadata], dict[str, Any]] = lambda metadata: {}


NO_HEAD = TaskSpec(
    name=None,
    scope="bert/",
    network="modeling.task_model:FeatureExtractor",
    predictor="inference.predictor:Predictor",
    adapter="inference.prediction_adapter:EmbeddingAdapter",
    architecture="BertModel",
    output_names=(SEQUENCE_OUTPUT,),
)
