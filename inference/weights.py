"""Making a network's weights, and loading a stored encoder into it."""

import contextlib
import random
from collections.abc import Iterator

from core.errors import log
from devices.replicas import Devices
from model_io.model_spec import Overrides
from model_io.stored_model import StoredModel, open_model
from modeling.bert_model import BertModel
from modeling.layers import scoped
from modeling.task_model import TaskModel


@contextlib.contextmanager
def creating_weights(devices: Devices, seed: int) -> Iterator[None]:
    """Places new weights on the devices, and makes them depend on the seed alone."""
    state = random.getstate()
    random.seed(seed)  # Keras draws each initializer's seed from here.
    try:
        with devices.strategy.scope():
            yield
    finally:
        random.setstate(state)


def load_encoder(network: TaskModel, stored: StoredModel, will_train: bool) -> None:
    weights = scoped({"bert": network.encoder})
    pooler = scoped({"bert/pooler": network.encoder.pooler})
    # Hugging Face's taggers and masked-LM models are saved without a pooler.
    if not pooler.keys() & stored.weights.shapes.keys() and (will_train or not network.uses_pooler):
        if network.uses_pooler:
            log.info("%s has no pooler, so a new one is trained.", stored.name)
        weights = {name: weight for name, weight in weights.items() if name not in pooler}
    stored.load(weights)


def load_bert_model(name: str, bert_config_file: str | None) -> BertModel:
    stored = open_model(name, overrides=Overrides(bert_config_file))
    model = BertModel(stored.spec.config)
    weights = model.named_weights()
    if not stored.has_pooler:
        log.warning("%s has no pooler, so pooled_output is random until it is trained.", name)
        weights = {key: weight for key, weight in weights.items() if "/pooler/" not in key}
    stored.load(weights)
    return model
