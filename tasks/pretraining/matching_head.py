"""The quick recipe's matching head, which marks each token whose stem the other segment has too.

A short run does not grow such a head, and without one a model cannot compare two texts. So it is
written into the initial weights, and pre-training leaves those entries as they are. It has the
last four features of each vector, and those before them in the word embeddings:

1. The embeddings set `_SEGMENT` to +s or -s, and `_COMMONNESS` from 0 for a rare stem up to s.
   They give each stem a random code, which "Played" shares with "player".
2. The first layer's last head scores equal codes high, and higher still across segments. So a
   token attends to its copy in the other segment or, if there is none, to itself. The head writes
   that token's segment to `_ATTENDED`.
3. `_SEGMENT` and `_ATTENDED` differ just where there is a copy. Two feed-forward units, one for
   each segment, write that difference to `_MARK`, less the more common the token is.
4. The second layer's last head averages `_MARK`, so [CLS] knows how much the texts overlap.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from modeling.config import BertConfig

WORD_TABLE = "bert/embeddings/word_embeddings"

_OWN_FEATURES = [_SEGMENT, _ATTENDED, _COMMONNESS, _MARK] = [-4, -3, -2, -1]
_MIN_HEAD_SIZE = 8
_STEM_LETTERS = 5
# The segment's and the code's shares of an embedding's square norm.
_SEGMENT_SHARE, _CODE_SHARE = 0.05, 0.16
# Attention scores: for an equal code, and what the other segment adds and the own one takes off.
_MATCH_SCORE = 36
_CROSSING_SCORE = 6
# The shares of the text at which a stem's mark starts to fade, and at which it is gone.
_RARE, _COMMON = 1e-4, 3e-2
# Adam picks up a direction through all features sooner than one feature, so marks are spread too.
# These are that direction's length beside the vector's, and the gain on the marks' mean.
_MARK_SIZE = 0.45
_MEAN_GAIN = 2


def fits(config: BertConfig) -> bool:
    """Tells whether the model has segments, and heads to spare beside those for neighbours."""
    has_segments = config.reads_segments and config.type_vocab_size > 1
    heads = config.num_attention_heads
    has_room = heads > 1 and config.num_hidden_layers > 1
    return has_segments and has_room and config.hidden_size // heads >= _MIN_HEAD_SIZE


def stem_ids(tokens: Sequence[str], vocab_size: int) -> np.ndarray:
    """Returns, for each id, the first id that has its stem: a word's first letters, in any case."""
    stems = (token.casefold()[:_STEM_LETTERS] if token.isalpha() else token for token in tokens)
    ids, first = np.arange(vocab_size), dict[str, int]()
    for index, stem in zip(range(vocab_size), stems, strict=False):
        ids[index] = first.setdefault(stem, index)
    return ids


class MatchingHead:
    """Holds the `weights` that the head has a part in. They are NaN where they are to be learned.

    An embedding has about the length `embedding_norm`. Its word features follow the `wave_size`
    features for the position.
    """

    def __init__(
        self,
        config: BertConfig,
        shapes: Mapping[str, tuple[int, ...]],
        tokens: Sequence[str],
        text: np.ndarray,
        rng: np.random.Generator,
        *,
        wave_size: int,
        embedding_norm: float,
    ) -> None:
        self.weights: dict[str, np.ndarray] = {}
        self._config, self._shapes, self._rng = config, shapes, rng
        hidden = config.hidden_size
        self._words = slice(wave_size, hidden - len(_OWN_FEATURES))
        self._head_size = hidden // config.num_attention_heads
        self._head = slice(hidden - self._head_size, hidden)
        self._code_size = min(self._head_size - 1, (self._words.stop - self._words.start) // 4)
        self._code = slice(self._words.stop - self._code_size, self._words.stop)
        self._one_hot = np.eye(hidden)
        # After a LayerNorm, a vector's square norm is H.
        self._segment_size = (_SEGMENT_SHARE * hidden) ** 0.5

        self._reserve_features()
        self._embed(stem_ids(tokens, config.vocab_size), text, embedding_norm)
        self._attend_to_copies()
        self._mark_copies()
        self._average_marks()

    def _reserve_features(self) -> None:
        """Lets nothing else write to the head's features before the second layer."""
        self._weight(WORD_TABLE)[:, _OWN_FEATURES] = 0
        outputs = [_in_layer(0, "attention/output"), _in_layer(0, "output")]
        for scope in outputs:
            self._weight(f"{scope}/dense/kernel")[:, _OWN_FEATURES] = 0
            self._weight(f"{scope}/dense/bias")[_OWN_FEATURES] = 0
        for scope in ("bert/embeddings", *outputs):
            self._weight(f"{scope}/LayerNorm/gamma")[_OWN_FEATURES] = 1
            self._weight(f"{scope}/LayerNorm/beta")[_OWN_FEATURES] = 0

    def _embed(self, stems: np.ndarray, text: np.ndarray, norm: float) -> None:
        size = _SEGMENT_SHARE**0.5 * norm
        # Anything else in this table would make a token differ from its copy.
        segments = self._weight("bert/embeddings/token_type_embeddings")
        segments[:] = 0
        segments[:2, _SEGMENT] = size, -size
        shares = (np.bincount(stems[text], minlength=len(stems))[stems] + 1) / len(text)
        commonness = np.interp(np.log(shares), np.log([_RARE, _COMMON]), [0, size])
        self._weight(WORD_TABLE)[:, _COMMONNESS] = commonness
        codes = self._rng.normal(size=(len(stems), self._code_size))
        codes *= _CODE_SHARE**0.5 * norm / np.linalg.norm(codes, axis=1, keepdims=True)
        self._weight(WORD_TABLE)[:, self._code] = codes[stems]

    def _attend_to_copies(self) -> None:
        """Makes query and key equal in the stem's code, and opposite in the segment."""
        gain = (_MATCH_SCORE / (_CODE_SHARE * self._config.hidden_size)) ** 0.5
        for name, sign in (("query", -1), ("key", 1)):
            kernel = self._silenced(_in_layer(0, f"attention/self/{name}"))
            kernel[self._code, : self._code_size] = gain * np.eye(self._code_size)
            kernel[_SEGMENT, -1] = sign * _CROSSING_SCORE**0.5 / self._segment_size
            kernel *= self._head_size**0.25  # Attention divides their product by its root.
        self._set_value(0, reads=self._one_hot[_SEGMENT], writes=self._one_hot[_ATTENDED])

    def _mark_copies(self) -> None:
        feature = self._one_hot
        # LayerNorm shifts all features alike. `_MARK` holds only that shift, and so cancels it.
        fading = 2 * (feature[_COMMONNESS] - feature[_MARK])
        # A rare token's difference is twice the segment's size.
        length = _MARK_SIZE * self._config.hidden_size**0.5 / (2 * self._segment_size)
        scopes = _in_layer(0, "intermediate/dense"), _in_layer(0, "output/dense")
        for index, sign in enumerate((1, -1)):
            reads = sign * (feature[_SEGMENT] - feature[_ATTENDED]) - fading
            self._set_unit(scopes, index, reads, feature[_MARK] + self._direction(length))

    def _average_marks(self) -> None:
        gain = _MEAN_GAIN**0.5
        self._set_value(1, reads=gain * self._one_hot[_MARK], writes=self._direction(gain))
        # Without a query, attention is even. But of only two heads, both are for neighbours.
        if self._config.num_attention_heads > 2:
            self._silenced(_in_layer(1, "attention/self/query"))

    def _set_value(self, layer: int, reads: np.ndarray, writes: np.ndarray) -> None:
        """Sets the last head's last value feature."""
        value, output = "attention/self/value", "attention/output/dense"
        self._set_unit((_in_layer(layer, value), _in_layer(layer, output)), -1, reads, writes)

    def _set_unit(
        self, scopes: tuple[str, str], index: int, reads: np.ndarray, writes: np.ndarray
    ) -> None:
        """Sets one of the units between two dense layers."""
        into, out_of = scopes
        self._weight(f"{into}/kernel")[:, index] = reads
        self._weight(f"{into}/bias")[index] = 0
        self._weight(f"{out_of}/kernel")[index] = writes

    def _silenced(self, scope: str) -> np.ndarray:
        """Zeroes the last head's part of a dense layer, and returns that part of the kernel."""
        self._weight(f"{scope}/bias")[self._head] = 0
        kernel = self._weight(f"{scope}/kernel")[:, self._head]
        kernel[:] = 0
        return kernel

    def _direction(self, length: float) -> np.ndarray:
        """Returns a random vector among the word features."""
        vector = np.zeros(self._config.hidden_size)
        vector[self._words] = self._rng.normal(size=self._words.stop - self._words.start)
        return np.asarray(vector * length / np.linalg.norm(vector))

    def _weight(self, name: str) -> np.ndarray:
        if name not in self.weights:
            self.weights[name] = np.full(self._shapes[name], np.nan)
        return self.weights[name]


def _in_layer(layer: int, name: str) -> str:
    return f"bert/encoder/layer_{layer}/{name}"
