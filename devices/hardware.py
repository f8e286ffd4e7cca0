"""What compiling and a pass cost on each kind of device, and how large a pass may be."""

from typing import NamedTuple

import tensorflow as tf

from core.shared_options import TrainingOptions
from data.batches.bucketing import row_lengths
from data.batches.packing import MaxSizes
from modeling.config import BertConfig
from modeling.flops import dense_width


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
    max_shapes: int = 4
    # The share by which a row may exceed the longest example. A GPU's memory rule allows none.
    row_slack: float = 0


# The CPU's are measured. The others assume 100,000 tokens a second, and half a minute to compile.
HARDWARE = {
    "CPU": Hardware(80, 5000, 300_000, tile=8, row_slack=1 / 8),
    "GPU": Hardware(600, 3_000_000, 10_000_000, tile=8),
    "TPU": Hardware(600, 3_000_000, 0, tile=128),
}

# A block is compiled once for all layers, so more shapes repay it, and leave less padding.
BLOCKWISE_CPU = HARDWARE["CPU"]._replace(shape_cost=1000, max_shapes=8)

BASE_HIDDEN_SIZE = 768
# Layers times width. In a smaller model, much of the work lies outside the layers.
MIN_SIZE_FOR_BLOCKWISE_JIT = 6 * 384
# A CPU gains little from a larger pass than BERT-Base's on 1,280 tokens, so memory is spared.
_CPU_ACTIVATIONS = 1280 * 12 * dense_width(BertConfig.named("base"))
_MIN_TOKENS = 768
_USABLE_SHARE = 0.9
# Op by op, float32 intermediates and dropout masks are kept too. This is an estimate.
_BYTES_A_VALUE_WITHOUT_XLA = 8


def max_tokens_on_a_cpu(config: BertConfig, precision: str) -> float:
    fitting = _CPU_ACTIVATIONS / (config.num_hidden_layers * dense_width(config))
    # In half precision twice as many fit, and every pass must cast all the weights.
    return max(_MIN_TOKENS, fitting) * (1 if precision == "float32" else 2)


def max_tokens_on_a_gpu(
    config: BertConfig, options: TrainingOptions, sizes: MaxSizes, compiles: bool, memory: int
) -> float:
    """Returns the tokens of the largest pass that fits in `memory` bytes.

    `python -m benchmarks.gpu` holds this against what XLA allocates.
    """
    hidden, layers, width = config.hidden_size, config.num_hidden_layers, dense_width(config)
    embeddings = config.vocab_size * config.for_embeddings().hidden_size
    parameters = embeddings + layers * hidden * width
    value_bytes = 4 if options.precision == "float32" else 2
    # The weights, their gradients and two moments; copies in half precision; the table's gradient.
    fixed = parameters * (16 if value_bytes == 4 else 18) + embeddings * 12

    row_length = row_lengths(sizes.tokens, HARDWARE["GPU"].tile)[-1]
    # For each token: what a layer's backward pass needs, and the logits over the vocabulary.
    # Each matrix of the feed-forward network, gated or not, keeps as many values as it is wide.
    layer = 4 * hidden + width + 2 * config.num_attention_heads * row_length
    logits = 3 * config.vocab_size * sizes.targets / sizes.tokens if sizes.has_masked_lm else 0
    if options.recompute_activations:
        values = layers * hidden + max(1.75 * layer, logits)
    else:
        values = layers * layer + max(0.5 * layer, logits)
    token_bytes = values * (value_bytes if compiles else _BYTES_A_VALUE_WITHOUT_XLA)
    # Whole GiB, so that a resumed run that finds a little less memory free keeps its shapes.
    usable = _USABLE_SHARE * (memory - memory % 2**30)
    return max(1, (usable - fixed) // token_bytes)


def smallest_memory(kind: str) -> int:
    """Returns the bytes that TensorFlow may use on this machine's smallest device of a kind."""
    # Only a session tells. It takes the process's own settings, and shares its allocators.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        devices = session.list_devices()
    return min(int(each.memory_limit_bytes) for each in devices if each.device_type == kind)
