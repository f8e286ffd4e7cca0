"""From a model's name to the predictor that suits it."""

import dataclasses
from collections.abc import Mapping

from core.errors import InputError
from core.flags import from_keywords
from core.lazy_import import import_by_name
from core.process_settings import configure_process, import_tensorflow
from core.shared_options import LoadOptions, PredictorOptions
from inference.backend import Backend, backend_for
from inference.predictor import Predictor
from model_io.model_spec import Overrides
from model_io.stored_model import open_model
from model_io.trained_model import TrainedModel
from tasks import classification, heads
from tasks.classification.labels import SINGLE_LABEL, stored_label_set


def load_model(options: LoadOptions) -> TrainedModel:
    stored = open_model(options.model, heads(), Overrides.of(options))
    head = stored.head_among(heads())
    if (threshold := options.explicit("min_confidence")) is not None:
        problem_type = stored_label_set(stored.metadata_for(head)).problem_type
        if head != classification.HEAD or problem_type != SINGLE_LABEL:
            raise InputError(
                f"--min_confidence is for a classifier with one label a text, which {stored.name} "
                "is not. Leave it out."
            )
        metadata = stored.metadata.with_settings({"min_confidence": threshold})
        stored = dataclasses.replace(stored, metadata=metadata)
    return TrainedModel.of(stored, head, options.max_seq_length)


def load_backend(options: LoadOptions, xla: str = "off") -> Backend:
    model = load_model(options)
    if not model.stored.is_export:
        import_tensorflow()
    return backend_for(model, xla)


def load_predictor(keywords: Mapping[str, object]) -> Predictor:
    """Returns the predictor for the keywords of `bertkit.load`."""
    configure_process()
    backend = load_backend(from_keywords(PredictorOptions, keywords))
    return predictor_for(backend.model, backend)


def predictor_for(model: TrainedModel, backend: Backend) -> Predictor:
    return import_by_name(model.head.predictor)(model, backend)
