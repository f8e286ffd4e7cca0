"""What an embedder learns from: reading it from a table, and making a stream of examples of it."""

import collections
import functools
import random
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from core.comma_lists import split_list
from core.errors import BadRows, InputError, log
from data.batches.examples import Example
from data.batches.order import ExampleStream, shuffled, token_ids_of
from data.batches.packing import MaxSizes
from data.tables.cells import decimal_mark, parse_number
from data.tables.header import column_key
from data.tables.table import Table, open_table
from data.tables.text_columns import (
    USUAL_NAMES,
    ColumnNames,
    find_label_columns,
    find_text_columns,
)
from inference.sentences import SentenceEncoder
from tasks.embedding.options import EmbedderOptions

MATCHES, SCORED, LABELLED = "matching texts", "scored pairs", "labelled texts"

FIRSTS = ("anchor", "query", "question", "claim", "title")
SECONDS = ("positive", "pos", "passage", "document", "answer", "context", "response", "text")
_SCORES = ("similarity", "similarity_score", "relevance")
# They say what a pair is about, and not how well it matches.
_SUBJECTS = ("category", "intent", "topic", "tags")
_NEGATIVE = re.compile(r"(hard)?neg(ative)?\d*")

# Of a text's two targets, its index in the step and its group id, only one is to be counted.
_WEIGHTS = np.array([0, 1], np.float32)


class TextSet(NamedTuple):
    """A text, any text that goes with it, and then texts that do not."""

    texts: tuple[str, ...]
    score: float = 0.0
    label: str = ""


class TextSets(NamedTuple):
    kind: str
    rows: list[TextSet]


def read_text_sets(paths: Sequence[str], options: EmbedderOptions) -> TextSets:
    first, *others = (_read(path, options) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if other.kind != first.kind:
            raise InputError(f"{path} holds {other.kind}, and {paths[0]} holds {first.kind}.")
    return TextSets(first.kind, [row for each in (first, *others) for row in each.rows])


def _read(path: str, options: EmbedderOptions) -> TextSets:
    explicit = [options.text_column, options.text_pair_column, options.label_column]
    expected = [*filter(None, explicit), *FIRSTS, *SECONDS, *_SCORES, "negative", *USUAL_NAMES]
    table = open_table(options.text_file(path), expected, split_list(options.column_names or ""))
    texts, label = _columns(table, options)
    kind, columns = MATCHES, texts
    if label is not None:
        kind, columns = SCORED if texts[1:] else LABELLED, [*texts, label]
    log.info("%s: %s, in %s.", path, kind, table.describe(columns))

    bad_rows = BadRows(path, options.skip_bad_rows)
    lines = [(line, [cells[n].strip() for n in columns]) for line, cells in table.rows(bad_rows)]
    scores = (cells[-1] for _, cells in lines if kind == SCORED)
    mark, ambiguous = decimal_mark(scores, table.separator)
    if ambiguous:
        raise InputError(
            f"{path}: the score {ambiguous!r} could hold a decimal mark or a thousands mark. "
            "Write it without a thousands mark, or with other than three decimals."
        )
    rows = []
    for line, cells in lines:
        if "" in (needed := cells[:2] if kind == MATCHES else cells):
            bad_rows.report(line, f"{table.columns[columns[needed.index('')]].strip()!r} is empty.")
        elif kind == MATCHES:
            rows.append(TextSet(tuple(filter(None, cells))))
        elif kind == LABELLED:
            rows.append(TextSet((cells[0],), label=cells[1].casefold()))
        elif (score := parse_number(cells[2], mark)) is not None:
            rows.append(TextSet((cells[0], cells[1]), score))
        else:
            bad_rows.report(line, f"a pair's score must be a number, and is {cells[2]!r:.40}.")
    bad_rows.summarize()
    if not rows:
        raise InputError(f"{path} holds no rows.")
    # As where a file of matches has a column that says so.
    if kind == SCORED and len(rows) > 1 and len({row.score for row in rows}) == 1:
        raise InputError(f"{path}: all pairs have one score. If they all match, remove its column.")
    return TextSets(kind, rows)


def _columns(table: Table, options: EmbedderOptions) -> tuple[list[int], int | None]:
    """Finds the texts' columns, and that of the label or score."""
    labels = find_label_columns(table, options.label_column, bool(options.label_column))
    if options.label_column and len(labels) != 1:
        raise table.missing(repr(options.label_column), "Name one with --label_column.")
    label = labels[0] if labels else table.find(_SCORES)
    first, second = options.text_column, options.text_pair_column
    # Beside a label, a title and a text are more likely one document than a pair.
    firsts = FIRSTS if label is None else FIRSTS[:-1]
    first = first or next((name for name in firsts if table.find([name]) is not None), None)
    if first and not second:
        others = (n for n in SECONDS if table.find([n]) not in (None, table.find([first])))
        is_sure = not (options.text_column and label is not None)
        second = next(others, None) if is_sure else None
    explicit = ColumnNames(first if second else options.text_column or _lone(table, first), second)
    texts = find_text_columns(table, explicit, ColumnNames(), [] if label is None else [label])
    if texts[1:] and not options.label_column and label == table.find(_SUBJECTS):
        label = table.find(["score", "rating", *_SCORES])
    if label is None and len(texts) < 2:
        raise table.missing(
            "of second texts or of labels", "Name it with --text_pair_column or --label_column."
        )
    negatives = [n for n, name in enumerate(table.columns) if _NEGATIVE.fullmatch(column_key(name))]
    if negatives and label is not None:
        raise InputError(f"{table.path} has both negatives and labels. Remove one of the two.")
    return [*texts, *(n for n in negatives if n not in texts)], label


def _lone(table: Table, first: str | None) -> str | None:
    """Returns the name, unless it is a usual one, which comes with its own partner."""
    return None if first is None or table.find(USUAL_NAMES) == table.find([first]) else first


def role_of(kind: str, column: int) -> str | None:
    """Returns the role of a row's text. Only matching texts have a query and documents."""
    if kind in (SCORED, LABELLED):
        return None
    return "document" if column else "query"


class TextSetStream(ExampleStream):
    """Gives each row's texts in turn. A labelled text gets a partner, drawn anew in each epoch."""

    def __init__(self, sets: TextSets, encode: SentenceEncoder, batch_size: int, seed: int) -> None:
        self._kind, self._rows, self._seed = sets.kind, sets.rows, seed
        self.examples_per_row = max(2, *(len(row.texts) for row in sets.rows))
        self._step_size = batch_size * self.examples_per_row
        self._order = functools.lru_cache(2)(lambda epoch: shuffled(len(sets.rows), seed, epoch))
        # The empty text fills the place of a negative that a row lacks.
        keys = {("", None)} | {
            (text, role_of(sets.kind, column))
            for row in sets.rows
            for column, text in enumerate(row.texts)
        }
        self.encoded = {(text, role): encode([text], role) for text, role in keys}
        encode.summarize("The training data")
        longest = max(map(len, self.encoded.values()))
        self.max_sizes = MaxSizes(longest, longest, len(_WEIGHTS))

        names = (name for row in sets.rows for name in ([row.label] if row.label else row.texts))
        self._group_ids = {name: index for index, name in enumerate(dict.fromkeys(["", *names]))}
        self._by_label = collections.defaultdict(list)
        for row in sets.rows:
            self._by_label[row.label].append(row.texts[0])
        # Only the scores' order counts, and float32 holds ranks exactly.
        self._ranks = {score: n for n, score in enumerate(sorted({row.score for row in sets.rows}))}

    def __len__(self) -> int:
        return len(self._rows)

    def used_token_ids(self) -> np.ndarray:
        return token_ids_of(self.encoded.values())

    def examples(self, fetched: list[int]) -> list[Example]:
        return list(map(self._example, fetched))

    def _example(self, position: int) -> Example:
        number, column = divmod(position, self.examples_per_row)
        epoch, index = divmod(number, len(self))
        row: TextSet = self._rows[self._order(epoch)[index]]
        if self._kind == LABELLED and column:
            text = self._partner(row.texts[0], self._by_label[row.label], number)
        else:
            text = row.texts[column] if column < len(row.texts) else ""
        if self._kind == SCORED:
            group_id = self._ranks[row.score]
        else:
            group_id = self._group_ids[row.label or text]
        known = self.encoded[text, role_of(self._kind, column) if text else None]
        targets = (position % self._step_size + 1, group_id)
        return Example(
            known.token_ids, known.segment_ids, known.output_positions, targets, _WEIGHTS
        )

    def _partner(self, text: str, texts: Sequence[str], number: int) -> str:
        drawn = random.Random(f"{self._seed}/{number}").sample(texts, min(2, len(texts)))
        return drawn[-1] if drawn[0] == text else drawn[0]
