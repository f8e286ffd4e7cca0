"""The backend that suits a model. Only the chosen one's library is imported."""

import contextlib

from inference.backend import Backend
from inference.onnx_backend import OnnxBackend
from model_io.trained_model import TrainedModel


def backend_for(model: TrainedModel, xla: str = "off", threads: int | None = None) -> Backend:
    """Returns ONNX Runtime's backend for an export, and else TensorFlow's.

    Without XLA one graph serves every length, so no call waits for a compiler.
    TensorFlow takes `threads` only if it has not yet computed anything.
    """
    if model.stored.is_export:
        return OnnxBackend(model, threads)
    import tensorflow as tf

    from inference.tensorflow_backend import TensorFlowBackend

    if threads:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
    return TensorFlowBackend(model, xla)
