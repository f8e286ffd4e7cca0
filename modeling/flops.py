"""Counting the floating-point operations in a model's matrix products, without padding."""

from modeling.config import BertConfig

# The forward pass, and two products of its size for each in the backward pass.
TRAIN_FLOPS_FACTOR = 3


def layer_flops(config: BertConfig, length: int) -> int:
    """Counts one layer's forward pass over one sequence."""
    return 2 * length * config.hidden_size * (dense_width(config) + 2 * length)


def masked_lm_flops(config: BertConfig, num_words: int) -> int:
    """Counts the language-model head's forward pass."""
    width = config.for_embeddings().hidden_size
    return 2 * num_words * width * (config.hidden_size + config.vocab_size)


def attention_cost(config: BertConfig) -> float:
    """Returns the share that attention adds to a token's time, for each position in its row."""
    # It makes two products with each position, and its small matrices run at half speed.
    return 4 / dense_width(config)


def dense_width(config: BertConfig) -> int:
    """Returns a layer's number of weights, divided by the hidden size."""
    feed_forward_matrices = 3 if config.traits.has_gated_feed_forward else 2
    return 4 * config.hidden_size + feed_forward_matrices * config.intermediate_size
