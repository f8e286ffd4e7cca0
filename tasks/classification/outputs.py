"""From a classifier's outputs for a table's rows to scores, reports and predictions."""

import collections
import dataclasses
import itertools
import os
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from core.errors import BadRows, log
from core.files import write_lines
from core.parallel import in_parts
from data.batches.examples import Example
from data.batches.order import shuffled
from data.tables.header import column_key
from data.tables.spreadsheet import write_csv
from data.tables.table import Table
from inference.backend import Outputs, run_pooled
from inference.error_analysis import (
    Baseline,
    ClassCounts,
    ErrorAnalysis,
    ExampleResult,
    count_classes,
)
from inference.evaluation import Keys, Scores, Split
from model_io.metadata import ModelMetadata
from reporting.text_tables import write_class_table
from tasks.classification import metrics
from tasks.classification.labelled_rows import LabelledRow
from tasks.classification.labels import (
    APPLIES,
    DEFAULT_SEPARATOR,
    MULTI_LABEL,
    REGRESSION,
    SINGLE_LABEL,
    LabelSet,
    classes_of,
)
from tasks.common.calibration import MAX_LOGITS, NUM_FOLDS, cross_validated_labels
from tasks.common.held_out import row_keys

PREDICTIONS_FILE = "predictions.csv"

# The first is the one that --keep_best follows.
METRICS = {
    SINGLE_LABEL: ("macro_f1", "accuracy"),
    MULTI_LABEL: ("macro_f1", "micro_f1", "accuracy"),
    REGRESSION: ("spearman", "pearson", "rmse", "mae"),
}
_ADDED_COLUMNS = ("predicted_label", "confidence")
_LOGITS_PER_PART = 1 << 26
_LOGITS_PER_BLOCK = 1 << 18


@dataclasses.dataclass(slots=True)
class Prediction:
    row: LabelledRow
    labels: list[int]
    confidence: float | None
    loss: float
    # Kept only where they are needed, since there may be very many labels.
    logits: np.ndarray | None
    # The labels to score, which are others where thresholds are cross-validated.
    scored_labels: list[int]


def keys_of(row: LabelledRow) -> Keys:
    return row_keys(row.texts, (example.token_ids for example in row.examples))


class RowSplit(Split[Prediction]):
    """Rows of a table. Those without a text get no prediction, and those with a target a score."""

    keeps_logits = False
    block_size = 10_000  # Macro F1 needs rows of the rare labels too.

    def __init__(
        self, name: str, rows: Sequence[LabelledRow], label_set: LabelSet, pattern: str = "eval_{}"
    ) -> None:
        self.rows, self.label_set = [row for row in rows if row.examples], label_set
        examples = [example for row in self.rows for example in row.examples]
        super().__init__(name, examples, pattern, list(map(keys_of, self.rows)))
        self.metric_names = METRICS[label_set.problem_type]
        self._width = len(label_set.labels) or 1
        self.part_size = _LOGITS_PER_PART // self._width

    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[Prediction]:
        label_set = dataclasses.replace(self.label_set, thresholds=metadata.thresholds)
        problem = label_set.problem_type
        is_fitted_here = metadata.thresholds and self.calibrated(metadata)
        sample = self._calibration_rows() if is_fitted_here else []
        kept = range(len(self.rows)) if self.keeps_logits or problem == REGRESSION else set(sample)
        results: list[Prediction] = []
        for rows in in_parts(self.rows, 1 + _LOGITS_PER_BLOCK // self._width):
            logits = _pooled(outputs, rows)
            values = metrics.values_of(problem, logits)
            losses = np.zeros(len(rows))
            if labelled := [n for n, row in enumerate(rows) if row.target]:
                targets = _targets([rows[n] for n in labelled])
                losses[labelled] = metrics.losses(problem, logits[labelled], targets)
            for n, row in enumerate(rows):
                labels = metrics.predicted_labels(label_set, values[n])
                confidence = metrics.confidence(label_set, values[n])
                own = logits[n].copy() if len(results) in kept else None
                results.append(Prediction(row, labels, confidence, losses[n], own, labels))
        self._cross_validate(results, [n for n in sample if self.rows[n].target])
        return results

    def score(self, results: Sequence[Prediction]) -> Scores:
        if not (results := [each for each in results if each.row.target]):
            return {}
        if self.label_set.labels:
            scores = metrics.class_scores(self.label_set, self._classes(results))
            scores["accuracy"] = statistics.fmean(
                classes_of(each.row.target) == each.scored_labels for each in results
            )
        else:
            scores = metrics.regression_scores(*_numbers(results))
        loss = statistics.fmean(each.loss for each in results)
        return {name: scores[name] for name in self.metric_names} | {"loss": loss}

    def is_scored(self, result: Prediction) -> bool:
        return bool(result.row.target)

    def labelled_logits(
        self, run: Callable[[Sequence[Example]], Outputs]
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = [self.rows[index] for index in self._calibration_rows()]
        examples = [example for row in rows for example in row.examples]
        logits = _pooled(iter(run_pooled(run, examples)), rows)
        if self.label_set.is_multi_label:
            return logits, _targets(rows) >= APPLIES
        return logits, _targets(rows)[:, 0].astype(int)

    def analyze(self, results: Sequence[Prediction]) -> ErrorAnalysis:
        labels, described = self.label_set.labels, list(map(self._describe, results))
        if not labels:
            truths, predictions = _numbers(results)
            error = metrics.regression_scores(truths, predictions)["rmse"]
            baseline = Baseline("RMSE", error, "always the mean", float(truths.std()), 0.0, "rmse")
            return ErrorAnalysis(described, baseline)
        classes = self._classes(results)
        total = ClassCounts.total(classes.values())
        commonest = max(each.support for each in classes.values())
        # With one label a row, micro F1 is the accuracy.
        is_multi_label = self.label_set.is_multi_label
        metric, key = ("micro F1", "micro_f1") if is_multi_label else ("accuracy", "accuracy")
        rule_score = ClassCounts(total.support, len(results), commonest).f1
        baseline = Baseline(metric, total.f1, "always the commonest label", rule_score, key=key)
        pairs = self._confusion(results).items()
        confusions = {(labels[truth], labels[predicted]): n for (truth, predicted), n in pairs}
        return ErrorAnalysis(described, baseline, classes, confusions)

    def write(self, results: Sequence[Prediction], folder: str) -> None:
        self._write_class_table(results, folder)
        if self.label_set.problem_type == SINGLE_LABEL:
            # Matplotlib is slow to import.
            from tasks.classification.confusion_picture import draw_confusion

            path = os.path.join(folder, "confusion_matrix.png")
            draw_confusion(path, self.label_set.labels, self._confusion(results))

    def values(self, result: Prediction) -> np.ndarray:
        assert result.logits is not None
        return metrics.values_of(self.label_set.problem_type, result.logits)

    def _calibration_rows(self) -> list[int]:
        return shuffled(len(self.rows), 0)[: MAX_LOGITS // self._width].tolist()

    def _cross_validate(self, results: Sequence[Prediction], indices: Sequence[int]) -> None:
        """Scores each of the rows that thresholds were fitted on by thresholds from the others."""
        if not indices:
            return
        logits = np.array([results[n].logits for n in indices])
        applies = _targets([self.rows[n] for n in indices]) >= APPLIES
        folds = np.array([self.keys[n][0] % NUM_FOLDS for n in indices])
        for n, row in zip(indices, cross_validated_labels(logits, applies, folds), strict=True):
            results[n].scored_labels = np.flatnonzero(row).tolist()

    def _classes(self, results: Sequence[Prediction]) -> dict[str, ClassCounts]:
        labels = self.label_set.labels
        pairs = ((classes_of(each.row.target), each.scored_labels) for each in results)
        return dict.fromkeys(labels, ClassCounts()) | count_classes(pairs, labels.__getitem__)

    def _confusion(self, results: Sequence[Prediction]) -> dict[tuple[int, int], int]:
        if self.label_set.is_multi_label:
            return {}
        return collections.Counter((int(each.row.target[0]), each.labels[0]) for each in results)

    def _describe(self, result: Prediction) -> ExampleResult:
        row, number = result.row, str(result.row.number)
        if result.confidence is None:
            truth, value = row.target[0], float(self.values(result)[0])
            cells = f"{truth:.6g}", f"{value:.6g}"
            return ExampleResult(number, row.texts, *cells, None, abs(value - truth))
        true_labels = classes_of(row.target)
        cells = self._cell(true_labels), self._cell(result.labels)
        is_right = true_labels == result.labels
        return ExampleResult(number, row.texts, *cells, is_right, result.confidence)

    def _cell(self, indices: Sequence[int]) -> str:
        separator = self.label_set.separator or DEFAULT_SEPARATOR
        return separator.join(self.label_set.labels[index] for index in indices)

    def _write_class_table(self, results: Sequence[Prediction], folder: str) -> None:
        if self.label_set.labels and (labelled := [each for each in results if each.row.target]):
            path = os.path.join(folder, self.pattern.format("report.txt"))
            write_class_table(path, "label", self._classes(labelled))


class PredictSplit(RowSplit):
    """A table to predict, which is written back with two more columns."""

    keeps_logits = True

    def __init__(self, table: Table, rows: Sequence[LabelledRow], label_set: LabelSet) -> None:
        super().__init__(table.path, rows, label_set, "test_{}")
        self._table, self._all_rows = table, rows

    def write(self, results: Sequence[Prediction], folder: str) -> None:
        remaining = iter(results)
        by_row = [next(remaining) if row.examples else None for row in self._all_rows]
        path = os.path.join(folder, PREDICTIONS_FILE)
        separator, mark = (";", ",") if self._table.separator == ";" else (",", ".")
        write_csv(path, self._with_predictions(by_row, mark), separator)
        lines = ("\t".join(map(str, self.values(each))) if each else "" for each in by_row)
        write_lines(os.path.join(folder, "test_results.tsv"), lines)
        log.info("Wrote %s.", path)
        self._write_class_table(results, folder)

    def _with_predictions(
        self, results: Sequence[Prediction | None], mark: str
    ) -> Iterator[Sequence[str]]:
        table, taken = self._table, set(map(column_key, _ADDED_COLUMNS))
        header = [f"input_{name}" if column_key(name) in taken else name for name in table.columns]
        yield [*header, *_ADDED_COLUMNS]
        for (_, cells), each in zip(table.rows(BadRows(table.path, None)), results, strict=True):
            if each is None:
                yield [*cells, "", ""]
            elif each.confidence is None:
                value = self.values(each)[0]
                text = np.format_float_positional(value, 6, fractional=False, trim="-")
                yield [*cells, text.replace(".", mark), ""]
            else:
                yield [*cells, self._cell(each.labels), f"{each.confidence:.4f}".replace(".", mark)]


def _pooled(outputs: Iterator[np.ndarray], rows: Sequence[LabelledRow]) -> np.ndarray:
    """Takes the next outputs, as many as the rows have windows, and returns the rows' logits."""
    counts = [len(row.examples) for row in rows]
    return metrics.pool_windows(list(itertools.islice(outputs, sum(counts))), counts)


def _targets(rows: Sequence[LabelledRow]) -> np.ndarray:
    return np.stack([np.asarray(row.target) for row in rows])


def _numbers(results: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a regression's true and predicted values."""
    truths = np.array([each.row.target[0] for each in results], float)
    return truths, np.array([each.logits for each in results], float)[:, 0]
