"""`--recipe=quick`: its settings and initial weights. docs/pretraining.md gives the reasons.

With these weights, attention already looks at a token's neighbours. The first features of each
vector hold sinusoids ("waves") over the positions. A head whose key copies them, and whose query
turns them by one position, matches each token with the one beside it.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from core.errors import InputError, log
from data.records.record_files import RecordFile
from model_io.metadata import ModelMetadata
from modeling.config import BertConfig
from modeling.pretraining import BertForPreTraining
from tasks.pretraining import matching_head
from tasks.pretraining.options import PretrainingOptions
from tasks.pretraining.record_reading import sample_text
from training.run_folder import RunFolder

MASKING_RATE = 0.3
# The softmax scores a step's own masked words, and at least so many others.
SAMPLED_WORDS = 1400
_WARMUP_SHARE = 0.03
_MAX_WARMUP_STEPS = 1000

# The rate for BERT-Tiny in a short run. Wider models and longer runs take less.
_RATE = 2.5e-3
_TINY_HIDDEN_SIZE = 128
_SHORT_RUN = 1000
# The rate that adapts a trained BERT-Tiny. For BERT-Base it comes to 5e-5.
_ADAPTING_RATE = 3e-4

Weights = dict[str, np.ndarray]

_MIN_WAVES, _MAX_WAVES = 8, 16
# In radians a position. Fast waves tell neighbours apart, and slow ones rule out far positions.
_FASTEST, _SLOWEST = 2.4, 0.02
# The waves' share of an embedding's square norm.
_WAVE_SHARE = 2 / 3
# A neighbour head's attention score for its neighbour. For a far position it is near 0.
_NEIGHBOUR_SCORE = 27
# The share of that score for a head that looks to both sides. A sharper one learns worse.
_BOTH_SIDES_SHARE = 0.6

# The usual size, so that the usual fine-tuning rates suit the model.
_EMBEDDING_STDDEV = 0.02
_SEGMENT_STDDEV = 0.004
# Of a word embedding's variance, the share that is counted and not drawn.
_COUNTED_SHARE = 0.9
# The size of a dense layer's outputs, beside that of its inputs.
_DENSE_GAIN = 0.68
# How much of their random values a neighbour head's query and key keep.
_NEIGHBOUR_NOISE = 0.3

# The commonest tokens get a vector, from how often they stand beside the very commonest.
_MAX_DESCRIBED = 16_384
_MAX_CONTEXTS = 768
# Neighbours tell a word's grammar. Its topic shows in a wider window, past the commonest tokens.
_TOPIC_WINDOW = 5
_STOP_WORDS = 60
_MAX_TOPIC_WORDS = 1536
# As in word2vec, this power of the contexts' counts keeps the rare ones from dominating.
_CONTEXT_SMOOTHING = 0.75
# Each component is as large as this power of its singular value. 0 would make all equal.
_COMPONENT_WEIGHT = 0.3


def starts_from_nothing(options: PretrainingOptions) -> bool:
    """Tells whether the run has no start model. One that resumes goes on as it began."""
    begun = _resumed_run(options)
    return begun["start"] is None if begun else not options.init_checkpoint


def has_matching_head(options: PretrainingOptions, config: BertConfig) -> bool:
    """Tells whether a run from nothing has that head. One that began without it stays so."""
    begun = _resumed_run(options)
    return "matching_head" in begun["settings"] if begun else matching_head.fits(config)


def _resumed_run(options: PretrainingOptions) -> Mapping[str, Any] | None:
    metadata = ModelMetadata.read(options.output_dir)
    return metadata.run if metadata and RunFolder(options.output_dir).saved_steps() else None


def filled_in(
    options: PretrainingOptions, config: BertConfig, from_nothing: bool
) -> PretrainingOptions:
    """Returns the options, with the recipe's values for the flags that were not given."""
    steps = options.num_train_steps
    width = config.hidden_size / _TINY_HIDDEN_SIZE
    optimizer = options.explicit("optimizer") or ("muon" if from_nothing else "adamw")
    if from_nothing:
        rate = _RATE * max(1, width) ** -0.5 * max(1, steps / _SHORT_RUN) ** -0.25
    else:
        rate = _ADAPTING_RATE / max(1, width)
    chosen: dict[str, Any] = {
        "optimizer": optimizer,
        "learning_rate": float(f"{rate:.2g}"),
        "num_warmup_steps": min(round(steps * _WARMUP_SHARE), _MAX_WARMUP_STEPS),
    }
    if options.uses_dynamic_masking and config.direction == "both":
        chosen["masked_lm_prob"] = MASKING_RATE
    chosen = {name: value for name, value in chosen.items() if name not in options.given}
    if chosen:
        flags = (f"--{name}={value}" for name, value in chosen.items())
        log.info("The quick recipe chose %s.", " ".join(flags))
    return dataclasses.replace(options, **chosen)


def new_network(config: BertConfig, **kwargs: Any) -> BertForPreTraining:
    """Builds a network without dropout. The stored config keeps that for fine-tuning."""
    if config.traits.layers != "bert" or config.projects_embeddings:
        raise InputError(
            f"the quick recipe cannot start a new {config.family} model, since it sets the weights "
            "of BERT's layers. Pass --recipe=paper, or an --init_checkpoint."
        )
    config = dataclasses.replace(config, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    network = BertForPreTraining(config, **kwargs)
    # Training would erase the waves before the heads have made use of them.
    network.encoder.embeddings.positions.trainable = False
    return network


def initialize(
    network: BertForPreTraining,
    files: Sequence[RecordFile],
    tokens: Sequence[str],
    options: PretrainingOptions,
    matches: bool,
) -> None:
    """Sets the initial weights and, if the model `matches`, freezes those of its matching head."""
    config, weights = network.config, network.named_weights()
    shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
    rng = np.random.default_rng(options.random_seed % 2**32)
    # A checkpoint will replace the weights, and which of them are frozen depends on no text.
    resumes = bool(RunFolder(options.output_dir).saved_steps())
    text, masked = np.zeros((2, 1), int) if resumes else sample_text(files, config)
    # [MASK] has to count as common, or each mask would be marked as a copy of the others.
    fixed = _matching_weights(config, shapes, tokens, masked, rng) if matches else {}
    # The words' rows are frozen alike, so one row spares a mask as large as their table.
    network.update_masks = {
        name: np.isnan(value[:1] if name == matching_head.WORD_TABLE else value)
        for name, value in fixed.items()
    }
    if resumes:
        return
    for name, value in initial_weights(config, shapes, text, rng, matches).items():
        weights[name].assign(value.astype(np.float32))
    for name, value in fixed.items():
        weights[name].assign(np.where(np.isnan(value), weights[name].numpy(), value))


def _matching_weights(
    config: BertConfig,
    shapes: Mapping[str, tuple[int, ...]],
    tokens: Sequence[str],
    text: np.ndarray,
    rng: np.random.Generator,
) -> Weights:
    wave_size = 2 * len(_frequencies(config))
    norm = _EMBEDDING_STDDEV * ((config.hidden_size - wave_size) / (1 - _WAVE_SHARE)) ** 0.5
    head = matching_head.MatchingHead(
        config, shapes, tokens, text, rng, wave_size=wave_size, embedding_norm=norm
    )
    return head.weights


def initial_weights(
    config: BertConfig,
    shapes: Mapping[str, tuple[int, ...]],
    text: np.ndarray,
    rng: np.random.Generator,
    matches: bool,
) -> Weights:
    """Returns weights by their checkpoint names. Those left out start as in the paper."""
    hidden = config.hidden_size
    frequencies = _frequencies(config)
    stddev = _DENSE_GAIN / hidden**0.5
    kernels = (name for name in shapes if name.endswith("/kernel"))
    weights = {name: rng.normal(0, stddev, shapes[name]) for name in kernels}
    for layer in range(config.num_hidden_layers):
        _set_up_layer(weights, config, layer, _turns(config, layer, frequencies, matches))
    weights |= _embeddings(config, frequencies, text, rng)
    weights["cls/predictions/output_bias"] = log_frequencies(text, config.vocab_size)
    # The logits are products with the small embeddings. This gain gives them a size near 1.
    gain = 1.1 / (_EMBEDDING_STDDEV * hidden**0.5)
    weights["cls/predictions/transform/LayerNorm/gamma"] = np.full(hidden, gain)
    return weights


def _frequencies(config: BertConfig) -> np.ndarray:
    """Returns the sinusoids' frequencies. Each has two features, within a head and H / 4."""
    head_size = config.hidden_size // config.num_attention_heads
    # Words need the room: beyond the few that positions must have, waves get a sixth of it.
    wanted = min(max(config.hidden_size // 12, _MIN_WAVES), _MAX_WAVES)
    count = min(wanted, head_size // 2, config.hidden_size // 8)
    if not count:
        raise InputError(
            "--recipe=quick needs a hidden_size of at least 8, and 2 features for each head."
        )
    return np.geomspace(_FASTEST, _SLOWEST, count)


def _embeddings(
    config: BertConfig, frequencies: np.ndarray, text: np.ndarray, rng: np.random.Generator
) -> Weights:
    """Returns the tables. Positions have the first features, and words and segments the rest."""
    wave_size = 2 * len(frequencies)
    word_size = config.hidden_size - wave_size
    counted = word_vectors(text, config.vocab_size, word_size)
    drawn = rng.normal(size=counted.shape)
    words = _EMBEDDING_STDDEV * (
        _COUNTED_SHARE**0.5 * counted + (1 - _COUNTED_SHARE) ** 0.5 * drawn
    )
    # With one length for all, each token matches its copies equally well.
    words *= _EMBEDDING_STDDEV * word_size**0.5 / np.linalg.norm(words, axis=1, keepdims=True)
    segments = rng.normal(0, _SEGMENT_STDDEV, (config.type_vocab_size, word_size))

    angles = np.outer(np.arange(config.max_position_embeddings), frequencies)
    square_norm = word_size * _EMBEDDING_STDDEV**2 * _WAVE_SHARE / (1 - _WAVE_SHARE)
    waves = np.hstack([np.cos(angles), np.sin(angles)]) * (square_norm / len(frequencies)) ** 0.5
    waves[0] = 0  # So [CLS] has no neighbours, and starts out attending to the whole text.
    return {
        "bert/embeddings/position_embeddings": np.pad(waves, ((0, 0), (0, word_size))),
        "bert/embeddings/word_embeddings": np.pad(words, ((0, 0), (wave_size, 0))),
        "bert/embeddings/token_type_embeddings": np.pad(segments, ((0, 0), (wave_size, 0))),
    }


def _set_up_layer(
    weights: Weights, config: BertConfig, layer: int, turns: Sequence[np.ndarray]
) -> None:
    def kernel(name: str) -> np.ndarray:
        return weights[f"bert/encoder/layer_{layer}/{name}/kernel"]

    # The waves must reach the last layer, so a layer adds little, and nothing to their features.
    wave_size = len(turns[0])
    for output in (kernel("attention/output/dense"), kernel("output/dense")):
        output /= (2 * config.num_hidden_layers) ** 0.5
        output[:, :wave_size] = 0
    kernel("attention/self/value")[:wave_size] = 0

    head_size = config.hidden_size // config.num_attention_heads
    gain = (_NEIGHBOUR_SCORE * head_size**0.5 / (_WAVE_SHARE * config.hidden_size)) ** 0.5
    for head, turn in enumerate(turns):
        for name, matrix in (("query", turn), ("key", np.eye(wave_size))):
            own = kernel(f"attention/self/{name}")[:, head * head_size : (head + 1) * head_size]
            own *= _NEIGHBOUR_NOISE
            own[:wave_size, :wave_size] += gain * matrix


def _turns(
    config: BertConfig, layer: int, frequencies: np.ndarray, matches: bool
) -> list[np.ndarray]:
    """Returns what the queries of the layer's first heads do to the waves."""
    turns = [_rotation(offset * frequencies) for offset in _offsets(config, layer)]
    if matches and layer == 0 and config.num_attention_heads == 2 and config.direction == "both":
        # The matching head replaces the second, so the first has to see both neighbours.
        turns[0] = _BOTH_SIDES_SHARE * np.mean(turns, axis=0)
    return turns


def _offsets(config: BertConfig, layer: int) -> list[int]:
    """Returns the relative positions that the layer's first heads attend to. Others are free."""
    # Right to left, positions are counted from the right, so the text that is seen lies below.
    offsets = [-1, 1, -2, 2] if config.direction == "both" else [-1, -2, -3, -4]
    if layer:
        # In turns, so that a model with one head looks both ways too.
        offsets = offsets[1::-1] if layer % 2 else offsets[:2]
    return offsets[: config.num_attention_heads]


def _rotation(angles: np.ndarray) -> np.ndarray:
    """Returns the matrix that advances each wave of a row [cosines, sines] by its angle."""
    cosines, sines = np.diag(np.cos(angles)), np.diag(np.sin(angles))
    return np.block([[cosines, sines], [-sines, cosines]])


def log_frequencies(text: np.ndarray, vocab_size: int) -> np.ndarray:
    """Returns each token's log-frequency, centred and with add-one smoothing."""
    logs = np.log1p(np.bincount(text, minlength=vocab_size))
    return np.asarray(logs - logs.mean())


def word_vectors(text: np.ndarray, vocab_size: int, size: int) -> np.ndarray:
    """Returns vectors [vocab_size, size], alike for tokens with like neighbours, or 0 if unseen.

    They are the principal components of the tokens' mutual information with their left and right
    neighbours and with nearby words (Levy and Goldberg, 2014), with a root mean square of 1.
    """
    counts = np.bincount(text, minlength=vocab_size)
    by_count = np.argsort(-counts, kind="stable")
    described = by_count[: min(np.count_nonzero(counts), _MAX_DESCRIBED)]
    ranks = np.argsort(by_count)[text]
    shape = len(described), min(len(described), _MAX_CONTEXTS)
    left, right = _pairs(ranks[1:], ranks[:-1], shape), _pairs(ranks[:-1], ranks[1:], shape)
    counted = np.hstack([left, right]), _topic_pairs(ranks, len(described))
    information = np.hstack([_mutual_information(together) for together in counted])

    components = _principal_components(information, size)
    vectors = np.zeros((vocab_size, size))
    vectors[described, : components.shape[1]] = components / (components.std() + 1e-9)
    return vectors


def _topic_pairs(ranks: np.ndarray, num_rows: int) -> np.ndarray:
    """Counts the tokens within a window of each other, in the text without its stop words."""
    rows = ranks[ranks >= _STOP_WORDS]
    columns, shape = rows - _STOP_WORDS, (num_rows, min(num_rows, _MAX_TOPIC_WORDS))
    together = np.zeros(shape, int)
    for distance in range(1, _TOPIC_WINDOW + 1):
        together += _pairs(rows[distance:], columns[:-distance], shape)
        together += _pairs(rows[:-distance], columns[distance:], shape)
    return together


def _mutual_information(together: np.ndarray) -> np.ndarray:
    """Returns a smooth form of positive PMI, in rows of length 1."""
    context_weights = (together.sum(axis=0) + 1) ** _CONTEXT_SMOOTHING
    by_chance = np.outer(together.sum(axis=1) + 1, context_weights / context_weights.sum())
    information = np.log1p(together / by_chance)
    return np.asarray(information / (np.linalg.norm(information, axis=1, keepdims=True) + 1e-9))


def _pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Counts how often each row occurs with each column, of those that the shape has room for."""
    fits = (rows < shape[0]) & (columns < shape[1])
    cells = np.ravel_multi_index((rows[fits], columns[fits]), shape)
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


def _principal_components(rows: np.ndarray, count: int) -> np.ndarray:
    rows = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    variances, axes = variances[::-1][:count], axes[:, ::-1][:, :count]
    # An axis's sign is up to the library, and all workers must start from the same weights.
    axes = axes * np.sign(np.linspace(1, 2, len(axes)) @ axes)
    singular_values = np.sqrt(variances.clip(1e-9))
    return np.asarray(rows @ axes * singular_values ** (_COMPONENT_WEIGHT - 1))
