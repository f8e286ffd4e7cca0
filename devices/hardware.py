"""What compiling and a pass cost on each kind of device, and how large a pass may be."""

import math
from typing import NamedTuple

import tensorflow as tf

from modeling.config import BertConfig


class Hardware(NamedTuple):
    """Costs are for BERT-Base, in the time that one token takes to learn from."""

    # For reading the weights and adding up their gradients.
    pass_cost: float
    # For compiling one shape.
    shape_cost: float
    # A smaller job is over sooner without XLA. On a CPU this is BERT-Tiny's number.
    tokens_that_repay_compiling: float
    # A row's length is a multiple of this.
    tile: int


# The CPU's are measured. The others assume 100,000 tokens a second, and half a minute to compile.
HARDWARE = {
    "CPU": Hardware(80, 5000, 300_000, tile=8),
    "GPU": Hardware(600, 3_000_000, 10_000_000, tile=8),
    "TPU": Hardware(600, 3_000_000, 0, tile=128),
}

BASE_HIDDEN_SIZE = 768
# Layers times width. In a smaller model, much of the work lies outside the layers.
MIN_SIZE_FOR_BLOCKWISE_JIT = 6 * 384
# A CPU gains little from a larger pass than BERT-Base's on 1,280 tokens, so memory is spared.
_CPU_ACTIVATIONS = 1280 * 12 * BASE_HIDDEN_SIZE
_MIN_TOKENS = 768
# The rest is for the weights, their gradients and moments, and the head.
_SHARE_FOR_ACTIVATIONS = 0.5


def most_tokens_on_a_cpu(config: BertConfig, precision: str) -> float:
    fitting = _CPU_ACTIVATIONS / (config.num_hidden_layers * config.hidden_size)
    # In half precision twice as many fit, and every pass must cast all the weights.
    return max(_MIN_TOKENS, fitting) * (1 if precision == "float32" else 2)


def most_tokens_on_a_card(config: BertConfig, length: int, recomputes: bool, memory: int) -> float:
    """The tokens of a pass that fits in so many bytes, in float32."""
    vectors = 10 * config.hidden_size + 2 * config.intermediate_size
    scores = 3 * config.num_attention_heads * length
    layers = min(config.num_hidden_layers, 2) if recomputes else config.num_hidden_layers
    fitting = _SHARE_FOR_ACTIVATIONS * memory / (4 * layers * (vectors + scores))
    # Rounded, so that a resumed run that finds a little less memory free keeps its shapes.
    return max(_MIN_TOKENS, 2 ** math.floor(math.log2(fitting)))


def smallest_memory(kind: str) -> int:
    """The bytes that TensorFlow may use on this machine's smallest device of a kind."""
    # Only a session tells. It takes the process's own settings, and shares its allocators.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        devices = session.list_devices()
    return min(int(each.memory_limit_bytes) for each in devices if each.device_type == kind)
