"""What becomes of a classifier's outputs for a user's table: scores, reports and predictions."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from core.errors import BadRows, log
from core.files import write_lines
from data.tables.header import column_key
from data.tables.spreadsheet import write_csv
from data.tables.table import Table
from runtime.backends import Outputs
from runtime.evaluation import Scores
from tasks.classification.labelled_rows import LabelledRow
from tasks.classification.labels import MULTI_LABEL, REGRESSION, SEPARATORS, SINGLE_LABEL, LabelSet
from tasks.classification.metrics import guesses_of, label_scores, tally_by_label, values_of
from tasks.common.tally import table

PREDICTIONS_FILE = "predictions.csv"

# The first is the one that --keep_best follows.
METRICS = {
    SINGLE_LABEL: ("macro_f1", "accuracy"),
    MULTI_LABEL: ("macro_f1", "micro_f1", "accuracy"),
    REGRESSION: ("spearman", "pearson", "rmse", "mae"),
}
_ADDED_COLUMNS = ("predicted_label", "confidence")


def pool_windows(outputs: Outputs, counts: Sequence[int]) -> np.ndarray:
    """The mean logits of each text, which has so many windows in a row."""
    sums = np.add.reduceat(np.concatenate(outputs), np.cumsum(counts) - counts)
    return np.asarray(sums / np.array(counts, np.float32)[:, None])


@dataclasses.dataclass(frozen=True)
class RowOutputs:
    """`part` starts the names of scores and files."""

    rows: Sequence[LabelledRow]
    label_set: LabelSet
    part: str
    is_held_out: bool = False

    def score(self, outputs: Outputs) -> Scores:
        problem = self.label_set.problem_type
        scores = label_scores(problem, METRICS[problem], *self._targets_and_logits(outputs))
        named = {f"{self.part}_{name}": value for name, value in scores.items()}
        return named | ({"held_out_rows": len(self.rows)} if self.is_held_out else {})

    def write_report(self, outputs: Outputs, folder: str) -> None:
        problem, labels = self.label_set.problem_type, self.label_set.labels
        if problem == REGRESSION:
            return
        targets, logits = self._targets_and_logits(outputs)
        guesses = guesses_of(problem, logits)
        lines = table(tally_by_label(labels, targets, guesses), "label")
        path = os.path.join(folder, f"{self.part}_report.txt")
        write_lines(path, lines)
        log.info("%s:\n  %s", path, "\n  ".join(lines))
        if problem == SINGLE_LABEL and self.part == "eval":
            from tasks.classification.confusion_picture import (
                draw_confusion,  # Matplotlib is slow to import.
            )

            draw_confusion(os.path.join(folder, "confusion_matrix.png"), labels, targets, guesses)

    def write_predictions(self, source: Table, outputs: Outputs, folder: str) -> None:
        values = values_of(self.label_set.problem_type, self._logits(outputs))
        path = os.path.join(folder, PREDICTIONS_FILE)
        separator = ";" if source.separator == ";" else ","
        write_csv(path, self._with_predictions(source, values, separator), separator)
        remaining = ("\t".join(map(str, row)) for row in values)
        lines = (next(remaining) if row.examples else "" for row in self.rows)
        write_lines(os.path.join(folder, "test_results.tsv"), lines)
        log.info("Wrote %s.", path)
        if any(row.target for row in self.rows):
            self.write_report(outputs, folder)

    def _with_predictions(
        self, source: Table, values: np.ndarray, separator: str
    ) -> Iterator[Sequence[str]]:
        taken = set(map(column_key, _ADDED_COLUMNS))
        header = [f"input_{name}" if column_key(name) in taken else name for name in source.columns]
        yield [*header, *_ADDED_COLUMNS]
        mark = "," if separator == ";" else "."
        answers = map(self._answer, values, itertools.repeat(mark))
        for (_, cells), row in zip(source.rows(BadRows(source.path, None)), self.rows, strict=True):
            yield [*cells, *(next(answers) if row.examples else ("", ""))]

    def _answer(self, values: np.ndarray, mark: str) -> tuple[str, str]:
        labels = self.label_set.labels
        if self.label_set.problem_type == REGRESSION:
            value = np.format_float_positional(values[0], 6, fractional=False, trim="-")
            return value.replace(".", mark), ""
        if self.label_set.problem_type == SINGLE_LABEL:
            label, confidence = labels[values.argmax()], values.max()
        else:  # A set of labels is as sure as its least sure yes or no.
            separator = self.label_set.separator or SEPARATORS[0]
            label = separator.join(itertools.compress(labels, values > 0.5))
            confidence = np.maximum(values, 1 - values).min()
        return label, f"{confidence:.4f}".replace(".", mark)

    def _logits(self, outputs: Outputs) -> np.ndarray:
        return pool_windows(outputs, [len(row.examples) for row in self.rows if row.examples])

    def _targets_and_logits(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        read = [row for row in self.rows if row.examples]
        targets = np.array([row.target for row in read if row.target])
        logits = self._logits(outputs)[[bool(row.target) for row in read]]
        return targets if self.label_set.problem_type == MULTI_LABEL else targets[:, 0], logits
