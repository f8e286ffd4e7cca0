"""From a model's name to the predictor that suits it."""

from core.late import imported
from core.shared_options import LoadOptions
from runtime.backends import Backend
from runtime.backends.choice import backend_for
from runtime.predictor import Predictor
from runtime.stored.model_spec import Overrides
from runtime.stored.stored_model import open_model
from runtime.trained_model import TrainedModel
from tasks import heads


def load_model(options: LoadOptions) -> TrainedModel:
    stored = open_model(options.model, heads(), Overrides.of(options))
    return TrainedModel.of(stored, stored.head_among(heads()), options.max_seq_length)


def load_backend(options: LoadOptions, xla: str = "off") -> Backend:
    return backend_for(load_model(options), xla)


def predictor_for(model: TrainedModel, backend: Backend) -> Predictor:
    return imported(model.head.predictor)(model, backend)
