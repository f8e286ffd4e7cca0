"""What becomes of a classifier's outputs for a user's table: scores, reports and predictions."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from core.errors import BadRows, log
from core.files import write_lines
from core.parallel import in_parts
from data.batches.examples import Example
from data.batches.order import shuffled
from data.tables.header import column_key
from data.tables.spreadsheet import write_csv
from data.tables.table import Table
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Scores
from tasks.classification.comparison import ClassificationMetrics
from tasks.classification.error_analysis import compared_findings, error_analysis
from tasks.classification.labelled_rows import LabelledRow
from tasks.classification.labels import (
    APPLIES,
    DEFAULT_SEPARATOR,
    MULTI_LABEL,
    REGRESSION,
    SINGLE_LABEL,
    LabelSet,
)
from tasks.classification.metrics import label_scores, values_of
from tasks.common.calibration import MAX_LOGITS, Rescaling, fit_each_label, fit_temperature
from tasks.common.class_counts import table

PREDICTIONS_FILE = "predictions.csv"

# The first is the one that --keep_best follows.
METRICS = {
    SINGLE_LABEL: ("macro_f1", "accuracy"),
    MULTI_LABEL: ("macro_f1", "micro_f1", "accuracy"),
    REGRESSION: ("spearman", "pearson", "rmse", "mae"),
}
_ADDED_COLUMNS = ("predicted_label", "confidence")
_LOGITS_A_BLOCK = 1 << 18
_MAX_LABELS_LOGGED = 100


def pool_windows(outputs: Outputs, counts: Sequence[int]) -> np.ndarray:
    """The mean logits of each text, which has so many windows in a row."""
    if len(outputs) == len(counts):
        return np.concatenate(outputs)
    sums = np.add.reduceat(np.concatenate(outputs), np.cumsum(counts) - counts)
    return np.asarray(sums / np.array(counts, np.float32)[:, None])


@dataclasses.dataclass(frozen=True)
class RowOutputs:
    """`part` starts the names of scores and files."""

    rows: Sequence[LabelledRow]
    label_set: LabelSet
    part: str
    is_held_out: bool = False

    def compare(
        self, outputs: Iterable[np.ndarray] | ClassificationMetrics
    ) -> ClassificationMetrics:
        if isinstance(outputs, ClassificationMetrics):  # They were compared as they were computed.
            return outputs
        comparison = ClassificationMetrics(self.label_set)
        for rows, logits in self._blocks(outputs):
            if targets := [row.target for row in rows if row.target]:
                comparison.add(targets, logits[[bool(row.target) for row in rows]])
        return comparison

    def score(self, outputs: Outputs) -> Scores:
        names = METRICS[self.label_set.problem_type]
        if self.label_set.problem_type == REGRESSION:
            read = [row for row in self.rows if row.examples]
            targets = np.array([row.target[0] for row in read if row.target])
            logits = pool_windows(outputs, [len(row.examples) for row in read])
            is_labelled = [bool(row.target) for row in read]
            scores = label_scores(REGRESSION, names, targets, logits[is_labelled])
        else:
            scores = self.compare(outputs).scores()
        named = {f"{self.part}_{name}": scores[name] for name in (*names, "loss")}
        return named | ({"held_out_rows": len(self.rows)} if self.is_held_out else {})

    def analysis(self, outputs: Outputs) -> ErrorAnalysis:
        rows, label_set = self.rows, self.label_set
        names, texts = (str(row.number) for row in rows), (row.texts for row in rows)
        targets = [row.target for row in rows]
        if label_set.problem_type != REGRESSION:
            return compared_findings(label_set, names, texts, targets, self.compare(outputs))
        logits = pool_windows(outputs, [len(row.examples) for row in rows])
        return error_analysis(label_set, names, texts, targets, logits)

    def calibrate(self, run: Callable[[Sequence[Example]], Outputs]) -> Rescaling:
        indices = shuffled(len(self.rows), 0)[: MAX_LOGITS // len(self.label_set.labels)]
        rows = [self.rows[index] for index in indices]
        outputs = run([example for row in rows for example in row.examples])
        logits = pool_windows(outputs, [len(row.examples) for row in rows])
        targets = np.stack([np.asarray(row.target) for row in rows])
        if self.label_set.is_multi_label:
            return fit_each_label(logits, targets >= APPLIES)
        return fit_temperature(logits, targets[:, 0].astype(int))

    def write_report(self, outputs: Outputs, folder: str) -> None:
        problem, labels = self.label_set.problem_type, self.label_set.labels
        if problem == REGRESSION:
            return
        comparison = self.compare(outputs)
        lines = table(comparison.tallies(), "label")
        path = os.path.join(folder, f"{self.part}_report.txt")
        write_lines(path, lines)
        if len(labels) > _MAX_LABELS_LOGGED:
            lines = [lines[0], f"({len(labels):,} labels)", lines[-1]]
        log.info("%s:\n  %s", path, "\n  ".join(lines))
        if problem == SINGLE_LABEL and self.part == "eval":
            from tasks.classification.confusion_picture import (
                draw_confusion,  # Matplotlib is slow to import.
            )

            path = os.path.join(folder, "confusion_matrix.png")
            draw_confusion(path, labels, comparison.confusion)

    def write_predictions(self, source: Table, outputs: Outputs, folder: str) -> None:
        path = os.path.join(folder, PREDICTIONS_FILE)
        separator = ";" if source.separator == ";" else ","
        write_csv(path, self._with_predictions(source, self._values(outputs), separator), separator)
        remaining = ("\t".join(map(str, row)) for row in self._values(outputs))
        lines = (next(remaining) if row.examples else "" for row in self.rows)
        write_lines(os.path.join(folder, "test_results.tsv"), lines)
        log.info("Wrote %s.", path)
        if any(row.target for row in self.rows):
            self.write_report(outputs, folder)

    def _with_predictions(
        self, source: Table, values: Iterator[np.ndarray], separator: str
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
            separator = self.label_set.separator or DEFAULT_SEPARATOR
            applies = self.label_set.applying(values)
            label = separator.join(labels[index] for index in np.flatnonzero(applies))
            confidence = np.where(applies, values, 1 - values).min()
        return label, f"{confidence:.4f}".replace(".", mark)

    def _values(self, outputs: Outputs) -> Iterator[np.ndarray]:
        for _, logits in self._blocks(outputs):
            yield from values_of(self.label_set.problem_type, logits)

    def _blocks(
        self, outputs: Iterable[np.ndarray]
    ) -> Iterator[tuple[list[LabelledRow], np.ndarray]]:
        """The rows that have a text, and their logits, in blocks that are cheap to copy."""
        remaining = iter(outputs)
        size = 1 + _LOGITS_A_BLOCK // (1 + len(self.label_set.labels))
        for rows in in_parts((row for row in self.rows if row.examples), size):
            counts = [len(row.examples) for row in rows]
            yield rows, pool_windows(list(itertools.islice(remaining, sum(counts))), counts)
