"""From a model's name to the predictor that suits it."""

from collections.abc import Mapping

from core.flags import from_keywords
from core.lazy_import import import_by_name
from core.process_settings import configure_process, import_tensorflow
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


def load_predictor(keywords: Mapping[str, object]) -> Predictor:
    """Returns the predictor for the keywords of `bertkit.load`."""
    configure_process()
    backend = load_backend(from_keywords(LoadOptions, keywords))
    return predictor_for(backend.model, backend)


def predictor_for(model: TrainedModel, backend: Backend) -> Predictor:
    return import_by_name(model.head.predictor)(model, backend)
