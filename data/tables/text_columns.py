"""Finding the texts and the labels among the columns of a user's table."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Self

from core.comma_lists import join_list, split_list
from core.errors import InputError, listing, log
from core.text import TextFile
from data.tables.overflow import allowing_overflow
from data.tables.table import Table, open_table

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

USUAL_TEXT_NAMES = (*_PAIRS, *_SINGLES)
USUAL_NAMES = (*USUAL_TEXT_NAMES, *_PAIRS.values(), *itertools.chain(*_LABELS))
_LAYOUTS = (
    "Labelled texts are read from CSV, TSV, JSON Lines, a workbook or Parquet, from fastText's or "
    "TREC's lines, and from a folder for each label."
)


@dataclasses.dataclass(frozen=True)
class ColumnNames:
    """The names that the user gave, or that a model was trained with."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    # For a file without a header.
    header: str | None = None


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
        """Typed names must be there. `learned`, those of the training file, come next."""
        known = learned or ColumnNames()
        given = [
            name for each in (explicit, known) for name in (each.text, each.text_pair, each.label)
        ]
        expected = [part for name in given if name for part in (name, *split_list(name))]
        expected += USUAL_NAMES
        table = open_table(file, expected, split_list(explicit.header or ""))
        labels = find_label_columns(
            table, explicit.label or known.label, is_typed=bool(explicit.label)
        )
        texts = find_text_columns(table, explicit, learned, labels)
        if len({*texts, *labels}) < len(texts) + len(labels):
            raise InputError(f"{file}: the texts and the labels each need a column of their own.")
        found = cls(allowing_overflow(table, texts, labels), texts, labels)
        named = " and ".join(map(repr, found._named(texts)))
        log.info(
            "%s: texts in %s, labels in %s.",
            file,
            named,
            listing(map(repr, found.label_names)) or "no column",
        )
        if known.text and not explicit.text and table.find([known.text]) is None:
            log.warning(
                "%s has no column %r, so %s is read. See --text_column.", file, known.text, named
            )
        return found

    @property
    def names(self) -> ColumnNames:
        text, *pair = self._named(self.text_columns)
        return ColumnNames(text, pair[0] if pair else None, join_list(self.label_names) or None)

    @property
    def label_names(self) -> list[str]:
        return self._named(self.label_columns)

    @property
    def stored_labels(self) -> tuple[str, ...]:
        """Every label of the one label column, in order, where the file lists them."""
        if len(self.label_columns) != 1:
            return ()
        return self.table.stored_labels.get(self.label_columns[0], ())

    def require_labels(self, explicit: ColumnNames) -> None:
        if not self.label_columns:
            what = repr(explicit.label) if explicit.label else "of labels"
            raise self.table.missing(what, _way_out("label_column"))

    def _named(self, columns: Sequence[int]) -> list[str]:
        return [self.table.columns[column].strip() for column in columns]


def _way_out(flag: str) -> str:
    return f"Name it with --{flag} or, if the file has no header, list all with --column_names."


def find_label_columns(table: Table, name: str | None, is_typed: bool) -> list[int]:
    for names in ([name], split_list(name)) if name else ():
        found = [column for each in names if (column := table.find([each])) is not None]
        if len(found) == len(names):
            return found
    for rank in () if is_typed else _LABELS[: 2 if name else None]:
        found = [column for each in rank if (column := table.find([each])) is not None]
        if len(found) > 1 and not name:
            rivals = " and ".join(repr(table.columns[column]) for column in found)
            raise InputError(
                f"{table.path}: {rivals} could each be the labels. Pass --label_column."
            )
        if len(found) == 1:
            return found
    return []


def find_text_columns(
    table: Table, explicit: ColumnNames, learned: ColumnNames | None, labels: list[int] | None
) -> list[int]:
    """`labels` is None for a command that reads none."""
    known = learned or ColumnNames()
    first = table.find(
        [explicit.text] if explicit.text else filter(None, (known.text, *USUAL_TEXT_NAMES))
    )
    others = [index for index in range(len(table.columns)) if index not in (labels or ())]
    others = [index for index in others if table.columns[index].strip()] or others
    # Where it is the one column beside the labels, its name does not matter. A lone column
    # with a strange name is more likely a first text without a header.
    if first is None and not explicit.text and len(others) == 1 and labels:
        first = others[0]
    if first is None:
        if explicit.text:
            raise table.missing(repr(explicit.text), _way_out("text_column"))
        if labels is None:
            raise table.missing("of texts", _way_out("text_column"))
        flags = "text_column" if labels else "text_column, and the labels' with --label_column,"
        raise table.missing("of texts", f"{_way_out(flags)}\n{_LAYOUTS}")

    partners = [second for name, second in _PAIRS.items() if table.find([name]) == first]
    if explicit.text_pair or known.text_pair:
        wanted = [explicit.text_pair] if explicit.text_pair else [known.text_pair or "", *partners]
        if (second := table.find(wanted)) is None:
            raise table.missing(f"{wanted[0]!r}, the second text", _way_out("text_pair_column"))
        return [first, second]
    second = None if explicit.text or known.text else table.find(partners)
    return [first] if second is None else [first, second]
