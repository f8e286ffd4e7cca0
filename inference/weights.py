"""Making a network's weights, loading a stored encoder into it, and saving one."""

import contextlib
import os
import random
from collections.abc import Iterator

import numpy as np

from core.arguments import wrong_argument
from core.errors import InputError, log
from core.files import new_folder
from data.tokenization.tokenizer import Tokenizer
from devices.replicas import Devices
from model_io import checkpoints
from model_io.metadata import WEIGHTS_PREFIX, ModelMetadata
from model_io.model_spec import ModelSpec, Overrides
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
        log.info("%s has no pooler, so its pooled_output passes on the vector of [CLS].", name)
        # Random weights would give each process other vectors for one text.
        weights["bert/pooler/dense/kernel"].assign(np.eye(model.config.hidden_size))
        weights = {key: weight for key, weight in weights.items() if "/pooler/" not in key}
    stored.load(weights)
    return model


def save_bert_model(model: BertModel, tokenizer: Tokenizer, output_dir: str) -> None:
    if not isinstance(model, BertModel):
        raise wrong_argument("encoder", "a BertModel", model)
    if not isinstance(tokenizer, Tokenizer):
        raise wrong_argument("tokenizer", "a Tokenizer", tokenizer)
    if len(tokenizer.vocabulary) > model.config.vocab_size:
        raise InputError(
            f"the tokenizer has {len(tokenizer.vocabulary):,} tokens, and the encoder only "
            f"{model.config.vocab_size:,}. Pass the tokenizer that it was trained with."
        )
    spec = ModelSpec(model.config, tokenizer.vocabulary, tokenizer.do_lower_case)
    metadata = ModelMetadata(do_lower_case=tokenizer.do_lower_case, global_step=0)
    with new_folder(os.path.expanduser(output_dir)) as folder:
        checkpoints.save(os.path.join(folder, WEIGHTS_PREFIX), model.named_weights())
        spec.write(folder, spec.noted_in(metadata))
