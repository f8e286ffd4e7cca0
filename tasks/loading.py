"""From a model's name to the predictor that suits it."""

from typing import TYPE_CHECKING

from core.late import imported
from core.shared_options import LoadOptions
from runtime.backends import Backend
from runtime.predictor import Predictor
from runtime.stored.model_spec import Overrides
from runtime.stored.stored_model import open_model
from runtime.trained_model import TrainedModel
from tasks import heads

if TYPE_CHECKING:
    from runtime.backends.tensorflow_backend import TensorFlowBackend


def load_backend(options: LoadOptions, xla: str = "off") -> "TensorFlowBackend":
    """Without XLA one graph serves every length, so no call waits for a compiler."""
    from runtime.backends.tensorflow_backend import TensorFlowBackend

    stored = open_model(options.model, heads(), Overrides.of(options))
    model = TrainedModel.of(stored, stored.head_among(heads()), options.max_seq_length)
    return TensorFlowBackend(model, xla)


def predictor_for(model: TrainedModel, backend: Backend) -> Predictor:
    return imported(model.head.predictor)(model, backend)
