"""A stored model, run by TensorFlow on packed rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.lazy_import import import_by_name
from core.shared_options import ModelOptions
from data.batches.examples import Example
from devices.replicas import Devices
from inference.backend import Outputs
from inference.packed_inference import Inference
from inference.weights import creating_weights, load_encoder
from model_io.task_spec import NO_HEAD
from model_io.trained_model import TrainedModel
from modeling.sentence_head import SentenceHead
from modeling.task_model import TaskModel
from modeling.types import Variable

# On a CPU, BERT-Base is no faster on 2,000 tokens at once than on 1,000.
BATCH_TOKENS = {"CPU": 1024, "GPU": 16384}


class TensorFlowBackend:
    def __init__(self, model: TrainedModel, xla: str = "off") -> None:
        self.model = model
        stored, head = model.stored, model.head
        devices = Devices(ModelOptions(xla=xla, distribution_strategy="one_device"))
        with creating_weights(devices, seed=0):
            self.network: TaskModel = import_by_name(head.network).for_weights(
                model.spec.config, stored.weights.shapes, head.scope, **model.metadata.head_settings
            )
            self.sentence_head = sentence_head = SentenceHead(model.spec.config, model.sentence)
        load_encoder(self.network, stored, will_train=False)
        stored.load(self.network.head_weights() | sentence_head.named_weights())
        self._batch_tokens = BATCH_TOKENS[devices.kind]
        self._vectors = self._outputs = Inference(self.network, devices, self.network.last_layer)
        encoder = self.network.encoder
        self._sentences = Inference(
            self.network, devices, lambda batch: sentence_head(encoder(batch)[-1], batch)[:, None]
        )
        if head is not NO_HEAD and head.has_weights:
            self._outputs = Inference(self.network, devices, self.network.__call__)

    def outputs(self, examples: Sequence[Example]) -> Outputs:
        return self._outputs(examples, self._batch_tokens)

    def vectors(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:
        return self._vectors.at_every_token(examples, self._batch_tokens)

    def sentence_vectors(self, examples: Sequence[Example]) -> np.ndarray:
        return np.concatenate(self._sentences(examples, self._batch_tokens))

    def variables(self) -> list[Variable]:
        return [*self.network.weights, *self.sentence_head.weights]
