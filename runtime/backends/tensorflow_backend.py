"""A stored model brought to life in TensorFlow, on packed rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from core.late import imported
from core.shared_options import ModelOptions
from data.batches.examples import Example
from modeling.sentence_head import SentenceHead
from modeling.task_models import TaskModel
from modeling.types import Variable
from runtime.backends import Outputs
from runtime.backends.inference import Inference
from runtime.backends.weights import creating_weights, load_encoder
from runtime.devices import Devices
from runtime.head import NO_HEAD
from runtime.trained_model import TrainedModel

# On a CPU, BERT-Base is no faster on 2,000 tokens at once than on 1,000.
_BATCH_TOKENS = {"CPU": 1024, "GPU": 16384}


class TensorFlowBackend:
    def __init__(self, model: TrainedModel, xla: str = "off") -> None:
        self.model = model
        stored, head = model.stored, model.head
        devices = Devices(ModelOptions(xla=xla, distribution_strategy="one_device"))
        with creating_weights(devices, seed=0):
            self.network: TaskModel = imported(head.network).for_weights(
                model.spec.config, stored.weights.shapes, head.scope, **model.card.head_settings
            )
            self.sentence_head = sentence_head = SentenceHead(model.spec.config, model.sentence)
        load_encoder(self.network, stored, will_train=False)
        stored.load(self.network.head_weights() | sentence_head.named_weights())
        self._batch_tokens = _BATCH_TOKENS[devices.kind]
        self._vectors = self._outputs = Inference(self.network, devices, self.network.last_layer)
        encoder = self.network.encoder
        self._sentences = Inference(
            self.network, devices, lambda batch: sentence_head(encoder(batch)[-1], batch)[:, None]
        )
        if head is not NO_HEAD and head.has_weights:
            self._outputs = Inference(self.network, devices, self.network.predictions)

    def outputs(self, examples: Sequence[Example]) -> Outputs:
        return self._outputs(examples, self._batch_tokens)

    def vectors(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:
        return self._vectors.at_every_token(examples, self._batch_tokens)

    def sentence_vectors(self, examples: Sequence[Example]) -> np.ndarray:
        return np.concatenate(self._sentences(examples, self._batch_tokens))

    def variables(self) -> list[Variable]:
        return [*self.network.weights, *self.sentence_head.weights]
