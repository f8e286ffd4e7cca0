"""The sizes and settings of a BERT: the contents of `bert_config.json`."""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from core.arguments import as_path, wrong_argument
from core.errors import InputError
from core.json_text import read_json

ACTIVATIONS = ("gelu", "relu", "tanh", "linear")
GELU_FORMS = ("tanh", "erf")
DIRECTIONS = ("both", "ltr", "rtl")

# The settings that a set of weights fixes. The others may change from run to run.
SHAPE_SETTINGS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "max_position_embeddings",
    "type_vocab_size",
)

# Layers, hidden size and attention heads.
_NAMED_SIZES = {"tiny": (2, 128, 2), "base": (12, 768, 12), "large": (24, 1024, 16)}
SIZE_NAMES = tuple(_NAMED_SIZES)


class Traits(NamedTuple):
    """How a relative of BERT departs from it."""

    # Otherwise all tokens are of segment 0.
    reads_segments: bool = True
    has_segment_embeddings: bool = True
    pooler_activation: str = "tanh"
    # Whose Transformer layers it has: see modeling/relatives.py.
    layers: str = "bert"
    has_biases: bool = True
    has_gated_feed_forward: bool = False
    # Whether a head that reads every token reads it through the pooler.
    pools_tokens: bool = False
    # Whether it follows `embedding_size`.
    has_embedding_size: bool = False


_FAMILIES = {
    "bert": Traits(),
    "distilbert": Traits(
        reads_segments=False, has_segment_embeddings=False, pooler_activation="relu"
    ),
    "roberta": Traits(reads_segments=False),
    "xlm-roberta": Traits(reads_segments=False),
    "camembert": Traits(reads_segments=False),
    "electra": Traits(pooler_activation="gelu", has_embedding_size=True),
    "mpnet": Traits(reads_segments=False, has_segment_embeddings=False, layers="mpnet"),
    "modernbert": Traits(
        reads_segments=False,
        has_segment_embeddings=False,
        pooler_activation="gelu",
        layers="modernbert",
        has_biases=False,
        has_gated_feed_forward=True,
        pools_tokens=True,
    ),
}
# They have the same names in transformers.
MODERNBERT_SETTINGS = (
    "local_attention",
    "global_attn_every_n_layers",
    "global_rope_theta",
    "local_rope_theta",
    "classifier_pooling",
)


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The sizes of a BERT (section 3), under the original's names and with its defaults.

    Args:
        vocab_size: The number of tokens in the vocabulary.
        hidden_size: The paper's H.
        num_hidden_layers: The paper's L.
        num_attention_heads: The paper's A.
        intermediate_size: The width of the feed-forward network, 4H in the paper.
        hidden_act: That network's activation: "gelu", "relu", "tanh" or "linear".
        hidden_dropout_prob: The dropout rate after the embeddings and each sublayer.
        attention_probs_dropout_prob: The dropout rate of the attention probabilities.
        max_position_embeddings: The most tokens in a sequence.
        type_vocab_size: The number of segment ids.
        initializer_range: The standard deviation of new weights.
        gelu_form: "tanh" for the original's approximation, or "erf" for the exact function,
            which Hugging Face models use.
        layer_norm_eps: What layer normalization adds to the variance.
        direction: "both"; or "ltr" or "rtl", where a token sees only those before it.
        family: "bert", or the name of a relative such as "roberta".
        use_segment_ids: Whether a pair's texts get different segment embeddings. By default, as
            is usual in the family.
        embedding_size: In ELECTRA, the width of the embeddings. By default, the hidden size.
        local_attention: In ModernBERT, the width of a local layer's window.
        global_attn_every_n_layers: In ModernBERT, how often a layer attends to all tokens.
        global_rope_theta: In ModernBERT, the base of the global layers' rotary positions.
        local_rope_theta: The same for the local layers.
        classifier_pooling: In ModernBERT, what a classifier reads: "cls", or the tokens' "mean".
        extras: Keys of a `bert_config.json` that mean nothing here, and are written back.

    Example:
        config = BertConfig.named("base", vocab_size=32000)
        config = BertConfig.from_json_file("uncased_L-12_H-768_A-12/bert_config.json")
    """

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16
    initializer_range: float = 0.02
    _: dataclasses.KW_ONLY
    gelu_form: str = "tanh"
    layer_norm_eps: float = 1e-12
    direction: str = "both"
    family: str = "bert"
    use_segment_ids: bool | None = None
    embedding_size: int | None = None
    local_attention: int = 128
    global_attn_every_n_layers: int = 3
    global_rope_theta: float = 160000.0
    local_rope_theta: float = 10000.0
    classifier_pooling: str = "cls"
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for name in (*SHAPE_SETTINGS, "local_attention", "global_attn_every_n_layers"):
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise InputError(f"{name} must be a positive whole number, not {value!r}")
        for name in (
            "hidden_dropout_prob",
            "attention_probs_dropout_prob",
            "initializer_range",
            "layer_norm_eps",
        ):
            value = getattr(self, name)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise InputError(f"{name} must be at least 0 and below 1, not {value!r}")
        for name in ("global_rope_theta", "local_rope_theta"):
            if not isinstance(value := getattr(self, name), int | float) or value <= 0:
                raise InputError(f"{name} must be a positive number, not {value!r}")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size {self.hidden_size} is not a multiple of "
                f"num_attention_heads {self.num_attention_heads}"
            )
        if self.activation not in ACTIVATIONS:
            raise InputError(
                f"hidden_act must be one of {', '.join(ACTIVATIONS)}, not {self.hidden_act!r}"
            )
        if self.gelu_form not in GELU_FORMS:
            raise InputError(f"gelu_form must be tanh or erf, not {self.gelu_form!r}")
        if self.direction not in DIRECTIONS:
            raise InputError(f"direction must be both, ltr or rtl, not {self.direction!r}")
        if self.family not in _FAMILIES:
            raise InputError(f"family must be one of {', '.join(_FAMILIES)}, not {self.family!r}")
        size = self.embedding_size
        if self.projects_embeddings and (type(size) is not int or size < 1):
            raise InputError(f"embedding_size must be a positive whole number, not {size!r}")
        poolings = ("cls", "mean") if self.traits.pools_tokens else ("cls",)
        if self.classifier_pooling not in poolings:
            raise InputError(
                f"classifier_pooling must be {' or '.join(poolings)} in the family {self.family}, "
                f"not {self.classifier_pooling!r}"
            )

    @property
    def traits(self) -> Traits:
        return _FAMILIES[self.family]

    @property
    def reads_segments(self) -> bool:
        return self.traits.reads_segments if self.use_segment_ids is None else self.use_segment_ids

    @property
    def reads_pairs(self) -> bool:
        return self.type_vocab_size > 1 or not self.reads_segments

    @property
    def projects_embeddings(self) -> bool:
        is_hidden_size = self.embedding_size in (None, self.hidden_size)
        return self.traits.has_embedding_size and not is_hidden_size

    def for_embeddings(self) -> Self:
        """Returns the config of layers that are as wide as the word embeddings."""
        if not (self.embedding_size and self.projects_embeddings):
            return self
        return dataclasses.replace(self, hidden_size=self.embedding_size, num_attention_heads=1)

    @property
    def activation(self) -> str:
        """`hidden_act` as the original reads it: in any case, and linear when empty."""
        return str(self.hidden_act or "linear").lower()

    @classmethod
    def named(cls, size: str, vocab_size: int = 30522) -> Self:
        """Returns the paper's "base" or "large", or the two-layer "tiny"."""
        if str(size).lower() not in _NAMED_SIZES:
            raise InputError(f"size must be one of {', '.join(SIZE_NAMES)}, not {size!r}")
        layers, hidden, heads = _NAMED_SIZES[size.lower()]
        return cls(vocab_size, hidden, layers, heads, 4 * hidden, type_vocab_size=2)

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        if not isinstance(settings, Mapping):
            raise wrong_argument("settings", "a dict", settings)
        if "vocab_size" not in settings:
            raise InputError("vocab_size is missing")
        known = cls._setting_names()
        return cls(
            **{key: value for key, value in settings.items() if key in known},
            extras={key: value for key, value in settings.items() if key not in known},
        )

    @classmethod
    def from_json_file(cls, json_file: str | os.PathLike[str]) -> Self:
        return cls.from_dict(read_json(as_path(json_file, "json_file")))

    def to_dict(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._setting_names()}
        # Stored fingerprints of configs lack these keys.
        for name in ("family", "use_segment_ids", "embedding_size", *MODERNBERT_SETTINGS):
            if settings[name] == getattr(BertConfig, name):
                del settings[name]
        return {**self.extras, **settings}

    def to_json_string(self) -> str:
        return json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n"

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name != "extras"]
