"""How a model makes one vector of a text, under sentence-transformers' names."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

POOLING_MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
SIMILARITIES = ("cosine", "dot", "euclidean", "manhattan")
# Keras's name for each activation of a dense layer, and its class in torch.nn.modules.
DENSE_ACTIVATIONS = {
    "linear": "linear.Identity",
    "tanh": "activation.Tanh",
    "relu": "activation.ReLU",
    "gelu": "activation.GELU",
    "sigmoid": "activation.Sigmoid",
}
# The names under which a model may store the prompt of each role.
PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
ROLES = tuple(PROMPT_NAMES)


class DenseLayer(NamedTuple):
    size: int
    activation: str
    has_bias: bool


@dataclasses.dataclass(frozen=True)
class SentenceSettings:
    """The pooling, prompts and similarity of a sentence embedding. By default, the plain mean."""

    # Several are concatenated.
    pooling: tuple[str, ...] = ("mean",)
    dense_layers: tuple[DenseLayer, ...] = ()
    normalize: bool = False
    # The first so many dimensions are kept, after normalizing.
    truncate_dim: int | None = None
    similarity: str = "cosine"
    max_seq_length: int | None = None
    do_lower_case: bool = False
    # Every stored prompt by its name, also the empty ones.
    prompts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    default_prompt_name: str | None = None
    # Whether the prompt's tokens are pooled with the text's.
    include_prompt: bool = True
    # What the model needs and bertkit does not run. It then has no vector of its own.
    unsupported: str | None = None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        layers = tuple(DenseLayer(*each) for each in stored["dense_layers"])
        return cls(**{**stored, "pooling": tuple(stored["pooling"]), "dense_layers": layers})

    def __eq__(self, other: object) -> bool:
        """Whether both make the same embeddings. An empty prompt is as good as none."""
        if not isinstance(other, SentenceSettings):
            return NotImplemented
        ours, theirs = (vars(each) | {"prompts": each.nonempty_prompts} for each in (self, other))
        return ours == theirs

    @property
    def nonempty_prompts(self) -> dict[str, str]:
        return {name: text for name, text in self.prompts.items() if text}

    def prompt(self, role: str | None) -> str:
        """The prompt of a role or of a stored name, or for None the default one. It may be ""."""
        names = PROMPT_NAMES.get(role, [role]) if role else [self.default_prompt_name or ""]
        return next(filter(None, map(self.prompts.get, names)), "")

    def with_prompts(self, query: str | None, document: str | None) -> Self:
        given = {role: text for role, text in zip(ROLES, (query, document), strict=True) if text}
        return dataclasses.replace(self, prompts={**self.prompts, **given})

    def sizes(self, hidden_size: int) -> list[int]:
        """The size of the pooled vector, and of each dense layer's output."""
        return [hidden_size * len(self.pooling), *(layer.size for layer in self.dense_layers)]

    def size(self, hidden_size: int) -> int:
        whole = self.sizes(hidden_size)[-1]
        return min(whole, self.truncate_dim or whole)
