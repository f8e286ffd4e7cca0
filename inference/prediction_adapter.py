"""A predictor's inputs and results as the JSON objects of `bertkit predict`."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from core.errors import InputError, listing, log
from core.shared_options import POOLINGS
from data.tables.table import Table
from data.tables.text_columns import USUAL_TEXT_NAMES, ColumnNames, find_text_columns
from modeling.sentence_settings import ROLES

Fields = dict[str, Any]
# From a row's cells to its texts. It may raise InputError.
RowReader = Callable[[list[str]], list[str]]


class Words(list[str]):
    """In place of an input's texts: one text that is already cut into words."""


@dataclasses.dataclass(frozen=True)
class PredictionAdapter:
    """Adapts a predictor whose `predict` takes texts or pairs, and gives a dataclass for each."""

    predictor: Any
    # How many of the best to list, if the user said.
    top_k: int | None = None
    # A pooling, a role, or "sentence" for the model's own vector without one.
    vector: str = "sentence"

    # The fields that hold an input's texts. The second may hold a list of them.
    fields: ClassVar[tuple[str, ...]] = ("text", "text_pair")
    takes_list: ClassVar[bool] = False
    # Those that may hold its Words instead.
    word_fields: ClassVar[tuple[str, ...]] = ()
    # Whether it has a use for `top_k`.
    ranks: ClassVar[bool] = False
    # Names by which a table's header is known.
    usual_columns: ClassVar[tuple[str, ...]] = USUAL_TEXT_NAMES

    def row_reader(
        self, table: Table, explicit: ColumnNames, learned: ColumnNames, needs_pairs: bool
    ) -> RowReader:
        """Finds the texts' columns, by the names that the user typed or that training learned."""
        known = learned if needs_pairs else ColumnNames(learned.text)
        columns = find_text_columns(table, explicit, known, labels=None)[: len(self.fields)]
        if needs_pairs and len(columns) < 2:
            raise table.missing("of second texts", "Name it with --text_pair_column.")
        return cells_in(table, columns)

    def check(self, texts: list[str]) -> None:
        """Raises InputError for an input that `results` could not answer."""
        if any(texts[1:]) and not self.predictor.config.reads_pairs:
            raise InputError("the model's type_vocab_size is 1, so it cannot read pairs of texts.")

    def inputs_at_once(self) -> int:
        return 2048

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        return list(map(dataclasses.asdict, self.predictor.predict(inputs)))

    def readable(self, result: Fields) -> list[str]:
        """Returns the lines that show a result on a terminal."""
        return [f"{name}: {value}" for name, value in result.items()]


class EmbeddingAdapter(PredictionAdapter):
    def results(self, inputs: list[list[str]]) -> list[Fields]:
        pooling = self.vector if self.vector in POOLINGS else None
        role = self.vector if self.vector in ROLES else None
        vectors, cut = self.predictor.embed(inputs, pooling, role=role, return_truncated=True)
        rows = zip(vectors.astype(float).round(6).tolist(), cut.tolist(), strict=True)
        return [{"embedding": vector, "truncated": truncated} for vector, truncated in rows]

    def readable(self, result: Fields) -> list[str]:
        return [listing(f"{value:.4f}" for value in result["embedding"])]


def cells_in(table: Table, columns: list[int]) -> RowReader:
    log.info("%s: texts in %s.", table.path, table.describe(columns))
    return lambda cells: [cells[column] for column in columns]
