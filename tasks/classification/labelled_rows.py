"""The rows of a user's table as examples. Texts are tokenized as they are read, and not kept."""

import collections
import dataclasses
import hashlib
import sys
from collections.abc import Sequence

import numpy as np

from core.errors import BadRows, InputError
from data.batches.examples import Example, TextEncoder
from data.batches.order import shuffled
from data.tables.numbers import MARKS, decimal_mark
from data.tables.text_columns import TextTable
from tasks.classification.labels import REGRESSION, LabelSet, Target

_REGRESSION_STRATA = 10


@dataclasses.dataclass(slots=True)
class LabelledRow:
    line: int
    # One, or one for each window of a long text. None for a row without text.
    examples: Sequence[Example]
    # The same for the same texts.
    digest: int
    cells: tuple[str, ...]
    target: Target = ()


def read_rows(
    source: TextTable, encoder: TextEncoder, bad_rows: BadRows, needs_text: bool = True
) -> list[LabelledRow]:
    rows = []
    for line, cells in source.table.rows(bad_rows):
        texts = [cells[column].strip() for column in source.text_columns]
        if needs_text and not all(texts):
            column = source.table.columns[source.text_columns[texts.index("")]]
            bad_rows.report(line, f"the text in the column {column.strip()!r} is empty.")
            continue
        content = "\t".join(texts).encode(errors="replace")
        digest = int.from_bytes(hashlib.blake2b(content, digest_size=7).digest())
        labels = tuple(sys.intern(cells[column]) for column in source.label_columns)
        rows.append(LabelledRow(line, tuple(encoder(texts)) if any(texts) else (), digest, labels))
    encoder.summarize(source.table.path)
    if not any(row.examples for row in rows):
        raise InputError(f"{source.table.path} holds no texts.")
    return rows


def with_targets(
    rows: Sequence[LabelledRow],
    source: TextTable,
    label_set: LabelSet,
    typed_mark: str | None,
    bad_rows: BadRows,
) -> list[LabelledRow]:
    """The rows whose label cells make sense, each with its target."""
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
    known: dict[tuple[str, ...], Target] = {}
    for row in rows:
        try:
            if row.cells not in known:
                known[row.cells] = label_set.target(row.cells, source.label_names, mark)
            row.target = known[row.cells]
        except InputError as error:
            bad_rows.report(row.line, str(error))
    bad_rows.summarize()
    if not known:
        raise InputError(f"{source.table.path} holds no row with a valid label.")
    return [row for row in rows if row.target]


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
    targets = np.array([row.target for row in rows], np.float32)
    if targets.shape[1] == 1:
        return list(targets[:, 0].astype(int))
    rarity = targets / np.maximum(targets.sum(axis=0), 1)  # A row goes with its rarest label.
    return list(np.where(targets.any(axis=1), rarity.argmax(axis=1), -1))
