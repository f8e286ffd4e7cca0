"""Choosing the encoder's class. BERT's serves every family that has the paper's layers."""

from typing import Any

from modeling.config import BertConfig
from modeling.electra import ElectraEncoder
from modeling.encoder import Encoder
from modeling.modernbert import ModernBertEncoder
from modeling.mpnet import MPNetEncoder

_ENCODERS = {"bert": Encoder, "mpnet": MPNetEncoder, "modernbert": ModernBertEncoder}


def new_encoder(config: BertConfig, *args: Any, **kwargs: Any) -> Encoder:
    encoder = ElectraEncoder if config.projects_embeddings else _ENCODERS[config.traits.layers]
    return encoder(config, *args, **kwargs)
