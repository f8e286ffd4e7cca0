"""A predictor's inputs and results as JSON objects. Each task's predictor has a form."""

import dataclasses
from typing import Any, ClassVar

from core.errors import listing

Fields = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class JsonForm:
    """For a predictor whose `predict` takes texts or pairs, and gives a dataclass for each."""

    predictor: Any
    # How many of the best to list, if the user said.
    top_k: int | None = None
    pooling: str = "mean"

    # The fields that hold an input's texts. The second may hold a list of them.
    fields: ClassVar[tuple[str, ...]] = ("text", "text_pair")
    takes_list: ClassVar[bool] = False
    # Whether it has a use for `top_k`.
    ranks: ClassVar[bool] = False

    def check(self, texts: list[str]) -> None:
        """Raises InputError for an input that `results` could not answer."""

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        return list(map(dataclasses.asdict, self.predictor.predict(inputs)))

    def readable(self, result: Fields) -> list[str]:
        """The lines that show a result on a terminal."""
        return [f"{name}: {value}" for name, value in result.items()]


class VectorForm(JsonForm):
    def results(self, inputs: list[list[str]]) -> list[Fields]:
        vectors = self.predictor.embed(inputs, self.pooling)
        return [{"embedding": vector} for vector in vectors.astype(float).round(6).tolist()]

    def readable(self, result: Fields) -> list[str]:
        return [listing(f"{value:.4f}" for value in result["embedding"])]
