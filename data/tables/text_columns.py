"""Finding the texts and the labels among the columns of a user's table."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Self

from core import filesystem
from core.comma_lists import join_list, split_list
from core.errors import InputError, log
from core.text import TextFile
from data.tables.cells import Row
from data.tables.table import ColumnRole, Table, open_table

# A first text's usual names, each with those of its second.
_PAIRS = {
    "text_a": "text_b",
    "sentence1": "sentence2",
    "text1": "text2",
    "question1": "question2",
    "sentence_a": "sentence_b",
    "premise": "hypothesis",
    "text": "text_pair",
    "question": "sentence",
}
_SINGLES = ("sentence", "review", "content", "body", "comment", "message", "tweet", "document")
# The surest names first. Two of one rank leave the choice to the user.
_LABELS = (
    ("label", "labels", "gold_label"),
    ("class", "category", "target", "sentiment"),
    ("intent", "topic", "tags", "score", "rating"),
)
# As pandas saves its index.
_UNNAMED = re.compile(r"\s*|__index_level_\d+__|Unnamed: \d+")

USUAL_TEXT_NAMES = (*_PAIRS, *_SINGLES)
USUAL_NAMES = (*USUAL_TEXT_NAMES, *_PAIRS.values(), *itertools.chain(*_LABELS))
_WITHOUT_HEADER = "If the file has no header, list all its columns with --column_names."
TEXT = ColumnRole(USUAL_TEXT_NAMES, "text_column", _WITHOUT_HEADER)
_LAYOUTS = (
    "Labelled texts are read from CSV, TSV, JSON Lines, a workbook or Parquet, from fastText's or "
    "TREC's lines, and from a folder for each label, with a file for each text in it."
)


@dataclasses.dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave, or that a model was trained with."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    # For a file without a header.
    header: str | None = None

    def listed(self) -> list[str]:
        """Lists the names to expect in a header. A flag may hold one with a comma, or several."""
        names = filter(None, (self.text, self.text_pair, self.label))
        return [part for name in names for part in (name, *split_list(name))]


@dataclasses.dataclass(frozen=True)
class TextTable:
    table: Table
    text_columns: list[int]
    # Several when each label has a column of its own, and none in a file to predict.
    label_columns: list[int]

    @classmethod
    def open(
        cls, file: TextFile, explicit: ColumnNames, learned: ColumnNames | None = None
    ) -> Self:
        """Opens a table by the user's names, else by those `learned` from the training file."""
        learned = learned or ColumnNames()
        expected = [*explicit.listed(), *learned.listed(), *USUAL_NAMES]
        table = open_table(file, expected, split_list(explicit.header or ""))
        return cls.find(table, explicit, learned)

    @classmethod
    def find(cls, table: Table, explicit: ColumnNames, learned: ColumnNames) -> Self:
        labels = find_label_columns(table, explicit.label or learned.label, bool(explicit.label))
        texts = find_text_columns(table, explicit, learned, labels)
        if len({*texts, *labels}) < len(texts) + len(labels):
            raise InputError(f"{table.path}: the texts and labels each need a column of their own.")
        label_names = table.describe(labels) or "no column"
        log.info("%s: texts in %s, labels in %s.", table.path, table.describe(texts), label_names)
        return cls(_allowing_short_rows(table, texts, labels), texts, labels)

    @property
    def names(self) -> ColumnNames:
        text, *pair = (self.table.columns[column].strip() for column in self.text_columns)
        return ColumnNames(text, pair[0] if pair else None, join_list(self.label_names) or None)

    @property
    def label_names(self) -> list[str]:
        return [self.table.columns[column].strip() for column in self.label_columns]

    @property
    def stored_labels(self) -> tuple[str, ...]:
        """Every label of the one label column, in order, where the file lists them."""
        if len(self.label_columns) != 1:
            return ()
        return self.table.stored_labels.get(self.label_columns[0], ())

    def require_labels(self, explicit: ColumnNames) -> None:
        if self.label_columns:
            return
        if filesystem.isdir(self.table.path):
            raise InputError(f"{self.table.path} holds no folders, and no labels.\n{_LAYOUTS}")
        what = repr(explicit.label) if explicit.label else "of labels"
        raise self.table.missing(what, f"Name it with --label_column. {_WITHOUT_HEADER}")


def find_label_columns(table: Table, name: str | None, is_explicit: bool) -> list[int]:
    """Finds the columns that `name` lists or, unless it is the user's, one with a usual name."""
    if name:
        for names in ([name], split_list(name)):
            found = [column for each in names if (column := table.find([each])) is not None]
            if len(found) == len(names):
                return found
    if is_explicit:
        return []
    # A column such as "score" does not stand in for the one that a model was trained on.
    for rank in _LABELS[:-1] if name else _LABELS:
        found = [column for each in rank if (column := table.find([each])) is not None]
        if len(found) > 1 and not name:
            both = " and ".join(repr(table.columns[column]) for column in found)
            raise InputError(f"{table.path}: {both} could each be the labels. Pass --label_column.")
        if len(found) == 1:
            return found
    return []


def find_text_columns(
    table: Table, explicit: ColumnNames, learned: ColumnNames, labels: list[int] | None
) -> list[int]:
    """Finds the column of texts, or a pair's two. `labels` is None where none are read."""
    first = table.column(TEXT, explicit.text, learned.text)
    others = [index for index in range(len(table.columns)) if index not in (labels or ())]
    others = [index for index in others if not _UNNAMED.fullmatch(table.columns[index])] or others
    # Where it is the one column beside the labels, its name does not matter. A lone column
    # with a strange name is more likely a first text without a header.
    if first is None and len(others) == 1 and labels and others[0] != table.find(["id"]):
        first = others[0]
    if first is None:
        label_flag = ", and the labels' with --label_column" if labels == [] else ""
        way_out = f"Name it with --text_column{label_flag}. {_WITHOUT_HEADER}"
        raise table.missing("of texts", way_out if labels is None else f"{way_out}\n{_LAYOUTS}")

    partners = [second for name, second in _PAIRS.items() if table.find([name]) == first]
    if explicit.text_pair or learned.text_pair:
        role = ColumnRole(partners, "text_pair_column", _WITHOUT_HEADER)
        return [first, table.require(role, explicit.text_pair, learned.text_pair)]
    second = None if explicit.text or learned.text else table.find(partners)
    return [first] if second is None else [first, second]


def _allowing_short_rows(table: Table, texts: Sequence[int], labels: Sequence[int]) -> Table:
    """Lets the rows of a TSV without a header end at their last text, as STS-B's may."""
    width = max(*texts, *labels, 0) + 1
    if width - 1 not in texts or table.separator != "\t" or table.has_header:
        return table
    blanks = [""] * (len(table.columns) - width)

    def padded() -> Iterator[Row]:
        return ((n, row + blanks if len(row) == width else row) for n, row in table.read())

    return dataclasses.replace(table, read=padded)
