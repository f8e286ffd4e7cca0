"""The rows of a user's table as examples."""

import collections
import dataclasses
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from core.errors import BadRows, InputError, listing, log
from core.files import fingerprint
from data.batches.examples import Example, TextEncoder
from data.batches.order import shuffled
from data.batches.sparse import SparseVector
from data.tables.cells import MARKS, Row, decimal_mark, is_number, parse_list
from data.tables.table import Table
from data.tables.text_columns import TextTable
from tasks.classification.label_cells import hold_names, multi_hot_width, split_labels
from tasks.classification.labels import MULTI_LABEL, REGRESSION, LabelSet, Target, classes_of

_REGRESSION_STRATA = 10
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|average|summe|gesamt|合计|总计):?", re.IGNORECASE)
# A fingerprint spells targets out below either limit. Two billion take seconds to hash.
_FEW_LABELS, _FEW_ROWS_TIMES_LABELS = 10_000, 2_000_000_000


@dataclasses.dataclass(slots=True)
class LabelledRow:
    line: int
    # One, or one for each window of a long text. None for a row without text.
    examples: Sequence[Example]
    # The same for the same texts.
    digest: int
    cells: tuple[str, ...]
    target: Target = ()
    texts: tuple[str, ...] = ()
    # As a spreadsheet numbers it.
    number: int = 0


def read_rows(
    source: TextTable, encoder: TextEncoder, bad_rows: BadRows, needs_text: bool = True
) -> list[LabelledRow]:
    rows: list[LabelledRow] = []
    num_totals = 0
    numbered = source.table.rows(bad_rows)
    for line, cells in _not_rejected(source.table, numbered) if needs_text else numbered:
        texts = [cells[column].strip() for column in source.text_columns]
        if not rows and parse_list(texts[0]):
            log.warning(
                "%s, line %d: the text is a list, and is read with its brackets and quotes. "
                "Words with tags are for run_ner.",
                *(source.table.path, line),
            )
        if needs_text and not all(texts):
            column = source.table.columns[source.text_columns[texts.index("")]]
            bad_rows.report(line, f"the text in the column {column.strip()!r} is empty.")
            continue
        content = "\t".join(texts).encode(errors="replace")
        digest = int.from_bytes(hashlib.blake2b(content, digest_size=7).digest())
        labels = tuple(sys.intern(cells[column]) for column in source.label_columns)
        examples = tuple(encoder(texts)) if any(texts) else ()
        number = source.table.row_number(line)
        rows.append(LabelledRow(line, examples, digest, labels, texts=tuple(texts), number=number))
        num_totals = num_totals + 1 if _is_total(cells, labels) else 0
    if 0 < num_totals < len(rows):
        totals = rows[-num_totals:]
        lines = listing(row.line for row in totals)
        log.warning("%s, line %s: a total, which is left out.", source.table.path, lines)
        del rows[-num_totals:]
        if not needs_text:  # Each row of a file to predict is written back.
            rows += [dataclasses.replace(row, examples=()) for row in totals]
    encoder.summarize(source.table.path)
    if not any(row.examples for row in rows):
        raise InputError(f"{source.table.path} holds no texts.")
    return rows


def _not_rejected(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """Prodigy's export also holds the labels that were offered and turned down."""
    answer = table.find(["answer"]) if "_input_hash" in table.columns else None
    rejected = []
    for line, cells in rows:
        if answer is not None and cells[answer] in ("reject", "ignore"):
            rejected.append(line)
        else:
            yield line, cells
    if rejected:
        log.warning(
            "%s: left out, as rejected or skipped: lines %s.", table.path, listing(rejected)
        )


def _is_total(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """As a spreadsheet's last rows may be."""
    words = (cell.strip() for cell in cells if cell not in labels)
    first = next(filter(None, words), "")
    return bool(_TOTAL.fullmatch(first)) and any(map(is_number, labels))


def check_first_row(rows: Sequence[LabelledRow], path: str, label_set: LabelSet) -> None:
    """Where --column_names says that there is no header, a label of its own betrays one."""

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
    typed_mark: str | None,
    bad_rows: BadRows,
) -> list[LabelledRow]:
    """The rows whose label cells make sense, each with its target."""
    if unlabelled := [row.line for row in rows if label_set.is_unlabelled(row.cells)]:
        log.warning(
            "%s: %d unlabelled rows (-) are left out, on lines %s. --labels can make - a label.",
            *(source.table.path, len(unlabelled), listing(unlabelled)),
        )
        rows = [row for row in rows if not label_set.is_unlabelled(row.cells)]
    mark = MARKS[typed_mark or "point"]
    if label_set.problem_type == REGRESSION and not typed_mark:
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


def fingerprint_of_rows(rows: Sequence[LabelledRow]) -> str:
    return fingerprint(b"[%d, %s]" % (row.digest, _as_json(row.target, len(rows))) for row in rows)


def _as_json(target: Target, num_rows: int) -> bytes:
    """With every 0.0 and 1.0, as the fingerprints of stored runs have it, where that is cheap."""
    if not isinstance(target, SparseVector):
        return json.dumps(target).encode()
    is_cheap = len(target) <= _FEW_LABELS or num_rows * len(target) <= _FEW_ROWS_TIMES_LABELS
    if not is_cheap or set(target.values) - {1}:
        return json.dumps([target.indices, target.values]).encode()
    numbers = bytearray(b"0.0, ") * len(target)
    for index in target.indices:
        numbers[index * len(b"0.0, ")] = ord("1")
    return b"[%s]" % numbers.removesuffix(b", ")


def hold_out(
    rows: Sequence[LabelledRow], problem_type: str, fraction: float
) -> tuple[list[LabelledRow], list[LabelledRow]]:
    """The rows to train on, and those to score on, which have the labels in the same shares.

    A repeated text stays on one side. No seed plays a part, so that restarts can be compared.
    """
    strata = collections.defaultdict(list)
    distinct = list({row.digest: row for row in rows}.values())
    for row, stratum in zip(distinct, _strata(distinct, problem_type), strict=True):
        strata[stratum].append(row.digest)
    held_out: set[int] = set()
    owed = 0.0
    for _, digests in sorted(strata.items()):
        # Remainders carry over, or many small classes would together give nothing.
        owed += fraction * len(digests)
        count = min(round(owed), len(digests) - 1)
        owed -= count
        held_out.update(np.sort(digests)[shuffled(len(digests), 0)[:count]].tolist())
    sides: tuple[list[LabelledRow], list[LabelledRow]] = ([], [])
    for row in rows:
        sides[row.digest in held_out].append(row)
    return sides


def _strata(rows: Sequence[LabelledRow], problem_type: str) -> list[int]:
    if problem_type == REGRESSION:
        ranks = np.argsort(np.argsort([row.target[0] for row in rows], kind="stable"))
        return list(ranks * min(_REGRESSION_STRATA, len(rows) // 10) // len(rows))
    classes = [classes_of(row.target) for row in rows]
    counts = collections.Counter(index for indices in classes for index in indices)
    # A row goes with its rarest label.
    return [min(indices, key=counts.__getitem__, default=-1) for indices in classes]
