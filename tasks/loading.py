"""From a model's name to the predictor that suits it."""

from core.lazy_import import import_by_name
from core.process_settings import import_tensorflow
from core.shared_options import LoadOptions
from inference.backend import Backend, backend_for
from inference.predictor import Predictor
from model_io.model_spec import Overrides
from model_io.stored_model import open_model
from model_io.trained_model import TrainedModel
from tasks import heads


def load_model(options: LoadOptions) -> TrainedModel:
    stored = open_model(options.model, heads(), Overrides.of(options))
    return TrainedModel.of(stored, stored.head_among(heads()), options.max_seq_length)


def load_backend(options: LoadOptions, xla: str = "off") -> Backend:
    model = load_model(options)
    if not model.stored.is_export:
        import_tensorflow()
    return backend_for(model, xla)


def predictor_for(model: TrainedModel, backend: Backend) -> Predictor:
    return import_by_name(model.head.predictor)(model, backend)
