"""Initial weights with which attention already looks at a token's neighbours.

The first features of each vector hold waves over the positions. A head whose key copies them,
and whose query turns them by one position, matches each token with the one beside it.
"""

from collections.abc import Mapping

import numpy as np

from core.errors import InputError
from modeling.config import BertConfig
from tasks.pretraining.word_statistics import log_frequencies, word_vectors

Weights = dict[str, np.ndarray]

_MAX_WAVES = 16
# In radians a position. Fast waves tell neighbours apart, and slow ones rule out far positions.
_FASTEST, _SLOWEST = 2.4, 0.02
# The waves' share of an embedding's square norm.
_WAVE_SHARE = 2 / 3
# A neighbour head's attention score for its neighbour. For a far position it is near 0.
_NEIGHBOUR_SCORE = 27

# The usual size, so that the usual fine-tuning rates suit the model.
_EMBEDDING_STDDEV = 0.02
_SEGMENT_STDDEV = 0.004
# Of a word embedding's variance, the share that is counted and not drawn.
_COUNTED_SHARE = 0.9
# The size of a dense layer's outputs, beside that of its inputs.
_DENSE_GAIN = 0.68
# How much of their random values a neighbour head's query and key keep.
_NEIGHBOUR_NOISE = 0.3


def initial_weights(
    config: BertConfig,
    shapes: Mapping[str, tuple[int, ...]],
    text: np.ndarray,
    rng: np.random.Generator,
) -> Weights:
    """By their names in a checkpoint. Those left out start as in the paper."""
    hidden = config.hidden_size
    frequencies = _frequencies(config)
    stddev = _DENSE_GAIN / hidden**0.5
    kernels = (name for name in shapes if name.endswith("/kernel"))
    weights = {name: rng.normal(0, stddev, shapes[name]) for name in kernels}
    for layer in range(config.num_hidden_layers):
        _set_up_layer(weights, config, layer, frequencies)
    weights |= _embeddings(config, frequencies, text, rng)
    weights["cls/predictions/output_bias"] = log_frequencies(text, config.vocab_size)
    # The logits are products with the small embeddings. This gain gives them a size near 1.
    gain = 1.1 / (_EMBEDDING_STDDEV * hidden**0.5)
    weights["cls/predictions/transform/LayerNorm/gamma"] = np.full(hidden, gain)
    return weights


def _frequencies(config: BertConfig) -> np.ndarray:
    """A wave takes two features. All must fit in a head, and in a quarter of a vector."""
    head_size = config.hidden_size // config.num_attention_heads
    count = min(_MAX_WAVES, head_size // 2, config.hidden_size // 8)
    if not count:
        raise InputError(
            "--recipe=quick needs a hidden_size of at least 8, and 2 features for each head."
        )
    return np.geomspace(_FASTEST, _SLOWEST, count)


def _embeddings(
    config: BertConfig, frequencies: np.ndarray, text: np.ndarray, rng: np.random.Generator
) -> Weights:
    """Positions have the first features to themselves, and words and segments the rest."""
    wave_size = 2 * len(frequencies)
    word_size = config.hidden_size - wave_size
    counted = word_vectors(text, config.vocab_size, word_size)
    drawn = rng.normal(size=counted.shape)
    words = _EMBEDDING_STDDEV * (
        _COUNTED_SHARE**0.5 * counted + (1 - _COUNTED_SHARE) ** 0.5 * drawn
    )
    segments = rng.normal(0, _SEGMENT_STDDEV, (config.type_vocab_size, word_size))

    angles = np.outer(np.arange(config.max_position_embeddings), frequencies)
    square_norm = word_size * _EMBEDDING_STDDEV**2 * _WAVE_SHARE / (1 - _WAVE_SHARE)
    waves = np.hstack([np.cos(angles), np.sin(angles)]) * (square_norm / len(frequencies)) ** 0.5
    return {
        "bert/embeddings/position_embeddings": np.pad(waves, ((0, 0), (0, word_size))),
        "bert/embeddings/word_embeddings": np.pad(words, ((0, 0), (wave_size, 0))),
        "bert/embeddings/token_type_embeddings": np.pad(segments, ((0, 0), (wave_size, 0))),
    }


def _set_up_layer(
    weights: Weights, config: BertConfig, layer: int, frequencies: np.ndarray
) -> None:
    def kernel(name: str) -> np.ndarray:
        return weights[f"bert/encoder/layer_{layer}/{name}/kernel"]

    # The waves must reach the last layer, so a layer adds little, and nothing to their features.
    wave_size = 2 * len(frequencies)
    for output in (kernel("attention/output/dense"), kernel("output/dense")):
        output /= (2 * config.num_hidden_layers) ** 0.5
        output[:, :wave_size] = 0
    kernel("attention/self/value")[:wave_size] = 0

    head_size = config.hidden_size // config.num_attention_heads
    gain = (_NEIGHBOUR_SCORE * head_size**0.5 / (_WAVE_SHARE * config.hidden_size)) ** 0.5
    for head, offset in enumerate(_offsets(config, layer)):
        for name, turn in (("query", offset), ("key", 0)):
            own = kernel(f"attention/self/{name}")[:, head * head_size : (head + 1) * head_size]
            own *= _NEIGHBOUR_NOISE
            own[:wave_size, :wave_size] += gain * _rotation(turn * frequencies)


def _offsets(config: BertConfig, layer: int) -> list[int]:
    """Where the layer's first heads look. Any others are free to learn something else."""
    # Right to left, positions are counted from the right, so the text that is seen lies below.
    offsets = [-1, 1, -2, 2] if config.direction == "both" else [-1, -2, -3, -4]
    if layer:
        # In turns, so that a model with one head looks both ways too.
        offsets = offsets[1::-1] if layer % 2 else offsets[:2]
    return offsets[: config.num_attention_heads]


def _rotation(angles: np.ndarray) -> np.ndarray:
    """The matrix that advances each wave of a row [cosines, sines] by its angle."""
    cosines, sines = np.diag(np.cos(angles)), np.diag(np.sin(angles))
    return np.block([[cosines, sines], [-sines, cosines]])
