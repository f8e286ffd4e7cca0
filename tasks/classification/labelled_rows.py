"""The rows of a user's table as examples."""

import collections
import dataclasses
import hashlib
import re
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from core.errors import BadRows, InputError, listing, log
from core.files import fingerprint_of_items
from data.batches.examples import Example, TextEncoder
from data.batches.sparse import SparseVector
from data.tables import annotations
from data.tables.cells import MARKS, Row, decimal_mark, is_number, parse_list
from data.tables.text_columns import TextTable
from tasks.classification.labels import (
    MULTI_LABEL,
    REGRESSION,
    LabelSet,
    Target,
    classes_of,
    hold_names,
    is_minus_one,
    is_negative,
    multi_hot_width,
    split_labels,
)
from tasks.classification.options import ClassifierOptions

_REGRESSION_STRATA = 10
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average|summe|gesamt|合计|总计):?", re.IGNORECASE)
# Version 0.1 hashed every 0.0 and 1.0 of the targets, below either limit.
_MAX_DENSE_LABELS, _MAX_DENSE_CELLS = 10_000, 2_000_000_000


@dataclasses.dataclass(slots=True)
class LabelledRow:
    line: int
    # One, or with --long_text=windows one for each window. None for a row without text.
    examples: Sequence[Example]
    # The same for the same texts.
    digest: int
    # Those of the label columns. A row that was not annotated has none.
    cells: tuple[str, ...]
    target: Target = ()
    texts: tuple[str, ...] = ()
    # As a spreadsheet numbers it.
    number: int = 0


def read_rows(
    source: TextTable, encoder: TextEncoder, bad_rows: BadRows, needs_text: bool = True
) -> list[LabelledRow]:
    """Reads and tokenizes a table's rows. A file to predict keeps those without text or label."""
    table, rows = source.table, []
    numbered: Iterable[Row] = table.rows(bad_rows)
    unannotated: set[int] = set()
    if source.label_columns and annotations.marks_unannotated(table.columns):
        numbered = list(numbered)
        learns_rejections = _label_rejections(source, numbered)
        unannotated = annotations.unannotated_lines(
            table.path, table.columns, numbered, source.text_columns[0], learns_rejections
        )
    for line, cells in numbered:
        if needs_text and line in unannotated:
            continue
        texts = tuple(cells[column].strip() for column in source.text_columns)
        if needs_text and not all(texts):
            column = table.columns[source.text_columns[texts.index("")]]
            bad_rows.report(line, f"the text in the column {column.strip()!r} is empty.")
            continue
        content = "\t".join(texts).encode(errors="replace")
        digest = int.from_bytes(hashlib.blake2b(content, digest_size=7).digest())
        label_columns = () if line in unannotated else source.label_columns
        labels = tuple(sys.intern(cells[column]) for column in label_columns)
        try:
            examples = tuple(encoder(texts)) if any(texts) else ()
        except InputError as error:
            bad_rows.report(line, str(error))
            continue
        rows.append(LabelledRow(line, examples, digest, labels, (), texts, table.row_number(line)))
    encoder.summarize(table.path)
    if not any(row.examples for row in rows):
        raise InputError(f"{table.path} holds no texts.")
    if needs_text and all(parse_list(row.texts[0]) for row in rows):
        raise InputError(
            f"{table.path}, line {rows[0].line}: the texts are lists. Join their words, or see "
            "--text_column. Words with tags are for run_ner."
        )
    return rows


def _label_rejections(source: TextTable, rows: list[Row]) -> bool:
    """Labels rejections "not LABEL" if Prodigy offered one label. Tells whether they count."""
    if not annotations.is_from_prodigy(source.table.columns):
        return False
    answer, label = source.table.columns.index("answer"), source.label_columns[0]
    if len({cells[label] for _, cells in rows}) > 1:
        return label == answer
    for _, cells in rows:
        if cells[answer] == "reject":
            cells[label] = f"not {cells[label]}"
    return True


def usable_rows(
    rows: list[LabelledRow], path: str, missing_labels: str | None, bad_rows: BadRows
) -> list[LabelledRow]:
    """Returns the rows whose label cells may add to the labels.

    A spreadsheet's total is a bad row. A review "Average" is none, if other rows share its rating.
    """
    end = len(rows)
    while end > 1 and _TOTAL.fullmatch(rows[end - 1].texts[0]):
        end -= 1
    usable, known = rows[:end], {row.cells for row in rows[:end]}
    for row in rows[end:]:
        if row.cells in known or not any(map(is_number, row.cells)):
            usable.append(row)
        else:
            bad_rows.report(
                row.line, f"{row.texts[0]!r} may be a total. If it is none, move it up."
            )
    return _without(usable, _empty_rows(usable), path) if missing_labels == "skip" else usable


def _empty_rows(rows: Sequence[LabelledRow]) -> list[LabelledRow]:
    distinct = {row.cells for row in rows if len(row.cells) == 1}
    empty = {cells for cells in distinct if not split_labels(cells[0], None)}
    return [row for row in rows if row.cells in empty]


def _without(
    rows: Sequence[LabelledRow], unlabelled: Sequence[LabelledRow], path: str
) -> list[LabelledRow]:
    lines = [row.line for row in unlabelled]
    if len(lines) == len(rows):
        raise InputError(f"{path} holds no row with a valid label.")
    if lines:
        kind = f"unlabelled rows ({unlabelled[0].cells[0].strip() or 'empty'})"
        log.warning("%s: %d %s are left out, on lines %s.", path, len(lines), kind, listing(lines))
    left_out = set(lines)
    return [row for row in rows if row.line not in left_out]


def _minus_one_rows(rows: Sequence[LabelledRow], label_set: LabelSet) -> list[LabelledRow]:
    """Returns the rows whose -1 is none of the labels, or a regression's only negative value."""
    cells = {row.cells[0] for row in rows if len(row.cells) == 1}
    if label_set.problem_type == REGRESSION:
        is_real = any(is_negative(cell) and not is_minus_one(cell) for cell in cells)
    else:
        is_real = any(map(is_minus_one, (*label_set.labels, label_set.out_of_scope_label or "")))
    minus_ones = set() if is_real else {(cell,) for cell in cells if is_minus_one(cell)}
    return [row for row in rows if row.cells in minus_ones]


def _check_missing_labels(
    rows: Sequence[LabelledRow], source: TextTable, label_set: LabelSet, options: ClassifierOptions
) -> None:
    """Stops at cells that may be labels, or may mark rows that nobody labelled."""
    table = source.table
    if not (options.labels and label_set.labels) and (found := _minus_one_rows(rows, label_set)):
        raise InputError(
            f"{table.path}, line {found[0].line}: -1 may stand for no label.\nIf so, pass "
            "--missing_labels=skip. If not, pass --missing_labels=keep, or list every class with "
            "--labels."
        )
    if source.stored_labels or annotations.marks_unannotated(table.columns):
        return
    is_declared = options.problem_type or options.label_separator or not options.do_train
    # Doccano exports its unannotated texts too, whatever the problem type.
    is_in_doubt = not is_declared or {"id", "label"} <= set(table.columns)
    if label_set.is_multi_label and is_in_doubt and (found := _empty_rows(rows)):
        raise annotations.empty_labels_error(table.path, [row.line for row in found])


def check_first_row(rows: Sequence[LabelledRow], path: str, label_set: LabelSet) -> None:
    """Stops where a file has a header in spite of --column_names: its label occurs only once."""

    def names(row: LabelledRow) -> list[str]:
        return [name for cell in row.cells for name in split_labels(cell, label_set.separator)]

    counts = collections.Counter(name for row in rows for name in names(row))
    lone = {name for name in counts if counts[name] == 1 and not is_number(name)}
    own = names(rows[0])
    could_be_chance = len(lone) - len(own) > len(rows) / 20 or len(counts) - len(own) < 2
    if own and lone.issuperset(own) and not could_be_chance:
        raise InputError(
            f"{path}, line {rows[0].line} is likely a header: no other row has the label "
            f"{own[0]!r}.\nIf so, pass --text_column and --label_column instead of --column_names. "
            "If not, list the labels with --labels."
        )


def with_targets(
    rows: Sequence[LabelledRow],
    source: TextTable,
    label_set: LabelSet,
    options: ClassifierOptions,
    bad_rows: BadRows,
) -> list[LabelledRow]:
    """Returns the rows whose label cells make sense, each with its target."""
    unlabelled = [row for row in rows if label_set.is_unlabelled(row.cells)]
    if options.missing_labels == "skip":
        unlabelled += _minus_one_rows(rows, label_set)
    elif options.missing_labels is None:
        _check_missing_labels(rows, source, label_set, options)
    rows = _without(rows, unlabelled, source.table.path)
    mark = MARKS[options.decimal_mark or "point"]
    if label_set.problem_type == REGRESSION and not options.decimal_mark:
        cells = dict.fromkeys(row.cells[0] for row in rows)
        mark, doubtful = decimal_mark(cells, source.table.separator)
        if doubtful:
            line = next(row.line for row in rows if row.cells[0] == doubtful)
            raise InputError(
                f"{source.table.path}, line {line}: {doubtful!r} could hold a decimal mark or a "
                "thousands mark.\nPass --decimal_mark=point or --decimal_mark=comma."
            )
    columns = source.label_names
    by_position = _is_by_position(rows, source, label_set)
    known: dict[tuple[str, ...], Target] = {}
    for row in rows:
        try:
            if row.cells not in known:
                known[row.cells] = label_set.target(row.cells, columns, mark, by_position)
            row.target = known[row.cells]
        except InputError as error:
            bad_rows.report(row.line, str(error))
    bad_rows.summarize()
    if not known:
        raise InputError(f"{source.table.path} holds no row with a valid label.")
    return [row for row in rows if row.target]


def _is_by_position(rows: Sequence[LabelledRow], source: TextTable, label_set: LabelSet) -> bool:
    if len(source.label_columns) > 1:
        return not hold_names(row.cells for row in rows)
    if label_set.problem_type != MULTI_LABEL:
        return False
    width = multi_hot_width({row.cells[0] for row in rows}, label_set.separator) or 0
    return width > 2 or width == len(label_set.labels)  # Else [0, 1] names two of many labels.


def fingerprint_of_rows(rows: Sequence[LabelledRow], is_dense: bool = False) -> str:
    """Hashes the rows' texts and targets. `is_dense` gives what runs of version 0.1 stored."""

    def spelled(target: Target) -> object:
        if not isinstance(target, SparseVector):
            return target
        is_small = len(target) <= _MAX_DENSE_LABELS or len(rows) * len(target) <= _MAX_DENSE_CELLS
        if is_dense and is_small and set(target.values) <= {1}:
            return np.asarray(target).tolist()
        return target.indices, target.values

    return fingerprint_of_items((row.digest, spelled(row.target)) for row in rows)


def strata_of(rows: Sequence[LabelledRow], problem_type: str) -> list[int]:
    """Returns each row's stratum, so that a held-out part has the labels in the same shares."""
    if problem_type == REGRESSION:
        ranks = np.argsort(np.argsort([row.target[0] for row in rows], kind="stable"))
        return list(ranks * min(_REGRESSION_STRATA, len(rows) // 10) // len(rows))
    classes = [classes_of(row.target) for row in rows]
    counts = collections.Counter(index for indices in classes for index in indices)
    # A row goes with its rarest label.
    return [min(indices, key=counts.__getitem__, default=-1) for indices in classes]
