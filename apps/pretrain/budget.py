"""Rules of thumb for what to train, given the text and the arithmetic that the time allows."""

import dataclasses
import math
from typing import NamedTuple

from modeling.config import BertConfig
from modeling.flops import TRAIN_FLOPS_FACTOR, layer_flops, masked_lm_flops
from tasks.pretraining.quick_recipe import MASKING_RATE

# The paper's number of passes over its corpus. More mostly memorise.
MAX_EPOCHS = 40

# Layers and hidden size.
_SIZES = (
    *((2, 128), (4, 128), (4, 192), (4, 256), (6, 256), (6, 384)),
    *((8, 512), (12, 768), (24, 1024)),
)
_HEAD_SIZE = 64
# A model is worth its size if it reads this many tokens for each weight of its layers.
_TOKENS_PER_WEIGHT = 5
_MIN_BATCH_TOKENS = 2048
_MAX_BATCH_SIZE = 2048
# A longer run takes larger batches instead, which accelerators need to be busy.
_MAX_STEPS = 30_000
_BYTES_PER_VOCABULARY_ENTRY = 2800


class ComputeBudget(NamedTuple):
    """The FLOPs and the text that there are to train with."""

    flops: float
    text_tokens: int
    length: int


class Choice(NamedTuple):
    config: BertConfig
    batch_size: int


def vocabulary_size(text_bytes: int) -> int:
    """Returns 8,000 to 30,000. Entries that the text seldom has are not learned."""
    thousands = text_bytes // _BYTES_PER_VOCABULARY_ENTRY // 1000
    return 1000 * min(max(thousands, 8), 30)


def choose(budget: ComputeBudget, vocab_size: int) -> Choice:
    """Returns the largest model that so many FLOPs, and so much text, can train well."""
    chosen, *larger = (_config(layers, hidden, vocab_size) for layers, hidden in _SIZES)
    for config in larger:
        num_weights = 12 * config.num_hidden_layers * config.hidden_size**2
        if _tokens_read(config, budget) >= _TOKENS_PER_WEIGHT * num_weights:
            chosen = config
    return with_batch_size(chosen, budget)


def with_batch_size(config: BertConfig, budget: ComputeBudget) -> Choice:
    tokens_per_step = max(_tokens_read(config, budget) / _MAX_STEPS, _MIN_BATCH_TOKENS)
    examples = max(1, tokens_per_step / budget.length)
    return Choice(config, min(2 ** math.ceil(math.log2(examples)), _MAX_BATCH_SIZE))


def _config(layers: int, hidden: int, vocab_size: int) -> BertConfig:
    return dataclasses.replace(
        BertConfig.named("tiny", vocab_size),
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=hidden // _HEAD_SIZE,
        intermediate_size=4 * hidden,
    )


def _tokens_read(config: BertConfig, budget: ComputeBudget) -> float:
    forward = config.num_hidden_layers * layer_flops(config, budget.length)
    forward += masked_lm_flops(config, round(MASKING_RATE * budget.length))
    affordable = budget.flops / (TRAIN_FLOPS_FACTOR * forward) * budget.length
    return min(affordable, MAX_EPOCHS * budget.text_tokens)
