"""From a classifier's outputs for a table's rows to scores, reports and predictions."""

import collections
import dataclasses
import functools
import itertools
import os
import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from core.errors import BadRows, log
from core.files import fingerprint_of_items, write_lines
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
from tasks.classification.abstention import (
    Answers,
    best_min_confidence,
    cross_validated_answering,
    fit_scope_scaling,
    sharpness,
)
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
_NO_LABEL = "(no label)"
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
    # The label that is given, unless its confidence is below the threshold.
    likeliest: int
    min_confidence: float | None
    chose_threshold: bool = False


def keys_of(row: LabelledRow) -> Keys:
    return row_keys(row.texts, (example.token_ids for example in row.examples))


class RowSplit(Split[Prediction]):
    """Rows of a table. Those without a text get no prediction, and those with a target a score."""

    keeps_logits = False
    facts = ("min_confidence", "best_min_confidence", "rows_choosing_threshold")
    # Whether these rows are to choose a threshold for a model that has none.
    chooses_min_confidence = False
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

    @functools.cached_property
    def fingerprint(self) -> str:
        """Leaves out the rows out of scope, since a run adds its training data's to the dev set."""
        return fingerprint_of_items(sorted(self.keys[n][0] for n in self._in_scope()))

    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[Prediction]:
        threshold = self.label_set.min_confidence
        threshold = metadata.min_confidence if threshold is None else threshold
        label_set = dataclasses.replace(
            self.label_set,
            thresholds=metadata.thresholds,
            min_confidence=threshold,
            scope_scaling=metadata.scope_scaling,
        )
        problem = label_set.problem_type
        is_fitted_here = metadata.thresholds and self.calibrated(metadata)
        sample = self._calibration_rows() if is_fitted_here else []
        kept = range(len(self.rows)) if self.keeps_logits or problem == REGRESSION else set(sample)
        results: list[Prediction] = []
        for rows in in_parts(self.rows, 1 + _LOGITS_PER_BLOCK // self._width):
            logits = _pooled(outputs, rows)
            values = metrics.values_of(problem, logits)
            losses = np.zeros(len(rows))
            labelled = [n for n, row in enumerate(rows) if row.target]
            if labelled and not label_set.unknown_labels:
                targets = _targets([rows[n] for n in labelled])
                losses[labelled] = metrics.losses(problem, logits[labelled], targets)
            for n, row in enumerate(rows):
                labels = metrics.predicted_labels(label_set, values[n])
                confidence = metrics.confidence(label_set, values[n])
                own = logits[n].copy() if len(results) in kept else None
                best = int(values[n].argmax())
                results.append(
                    Prediction(row, labels, confidence, losses[n], own, labels, best, threshold)
                )
        self._cross_validate(results, [n for n in sample if self.rows[n].target])
        if self.chooses_min_confidence or self._chose(threshold, metadata):
            self._cross_validate_abstaining(results, threshold)
        return results

    def score(self, results: Sequence[Prediction]) -> Scores:
        results = list(filter(self.is_scored, results))
        in_scope = [each for each in results if not self._is_out_of_scope(each)]
        abstaining = self._abstaining_scores(results, in_scope)
        if not in_scope:
            return abstaining
        if self.label_set.labels:
            scores = metrics.class_scores(self.label_set, self._occurring_classes(results))
            scores["accuracy"] = _accuracy(results)
        else:
            scores = metrics.regression_scores(*_numbers(results))
        scores = {name: scores[name] for name in self.metric_names}
        if not self.label_set.unknown_labels:  # Their loss is infinite.
            scores["loss"] = statistics.fmean(each.loss for each in in_scope)
        return scores | abstaining

    def is_scored(self, result: Prediction) -> bool:
        """Rows out of scope count once there is a threshold, and so not while the model trains."""
        awaits_threshold = result.min_confidence is None and self._is_out_of_scope(result)
        return bool(result.row.target) and not awaits_threshold

    def fit_abstention(self, outputs: Outputs, metadata: ModelMetadata) -> ModelMetadata:
        """Returns the metadata with a scope scaling and, unless it has one, a threshold."""
        counts = [len(row.examples) for row in self.rows]
        values = metrics.values_of(SINGLE_LABEL, metrics.pool_windows(outputs, counts))
        is_outside = np.array([self.label_set.is_out_of_scope(row.target) for row in self.rows])
        if scaling := fit_scope_scaling(sharpness(values), is_outside):
            metadata = metadata.with_settings({"scope_scaling": scaling})
        if metadata.min_confidence is not None:
            return metadata
        threshold = best_min_confidence(self._answers(self.results(iter(outputs), metadata)))
        run = {**(metadata.run or {}), "chosen_min_confidence": threshold}
        return dataclasses.replace(metadata, run=run).with_settings({"min_confidence": threshold})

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
        labels, described = self.label_set.names, list(map(self._describe, results))
        if not labels:
            truths, predictions = _numbers(results)
            error = metrics.regression_scores(truths, predictions)["rmse"]
            baseline = Baseline("RMSE", error, "always the mean", float(truths.std()), 0.0, "rmse")
            return ErrorAnalysis(described, baseline)
        classes = self._classes(results)
        commonest = max(each.support for each in classes.values())
        if self.label_set.is_multi_label:
            total = ClassCounts.total(classes.values())
            metric, key, score = "micro F1", "micro_f1", total.f1
            rule_score = ClassCounts(total.support, len(results), commonest).f1
        else:
            metric, key, score = "accuracy", "accuracy", _accuracy(results)
            rule_score = commonest / len(results)
        baseline = Baseline(metric, score, "always the commonest label", rule_score, key=key)
        names, pairs = (*labels, _NO_LABEL), self._confusion(results).items()
        confusions = {(names[truth], names[predicted]): n for (truth, predicted), n in pairs}
        unknown = self.label_set.unknown_labels
        return ErrorAnalysis(described, baseline, classes, confusions, unknown_labels=unknown)

    def write(self, results: Sequence[Prediction], folder: str) -> None:
        self._write_class_table(results, folder)
        if self.label_set.problem_type == SINGLE_LABEL:
            # Matplotlib is slow to import.
            from tasks.classification.confusion_picture import draw_confusion

            path = os.path.join(folder, "confusion_matrix.png")
            names, confusion = self.label_set.names, self._confusion(results)
            if any(len(names) in pair for pair in confusion):
                names = (*names, _NO_LABEL)
            draw_confusion(path, names, confusion)

    def values(self, result: Prediction) -> np.ndarray:
        assert result.logits is not None
        return metrics.values_of(self.label_set.problem_type, result.logits)

    def _is_out_of_scope(self, result: Prediction) -> bool:
        return self.label_set.is_out_of_scope(result.row.target)

    def _in_scope(self) -> list[int]:
        is_out_of_scope = self.label_set.is_out_of_scope
        return [n for n, row in enumerate(self.rows) if not is_out_of_scope(row.target)]

    def _calibration_rows(self) -> list[int]:
        rows = self._in_scope()
        return [rows[n] for n in shuffled(len(rows), 0)[: MAX_LOGITS // self._width]]

    def _answers(self, results: Sequence[Prediction]) -> Answers:
        """Returns what a threshold is chosen from. Every row must have a target."""
        return Answers(
            np.array([each.confidence for each in results]),
            np.array([each.row.target[0] == each.likeliest for each in results]),
            np.array(list(map(self._is_out_of_scope, results))),
        )

    def _chose(self, threshold: float | None, metadata: ModelMetadata) -> bool:
        """Tells whether the model's run chose this threshold on these rows."""
        if threshold is None or threshold != (metadata.run or {}).get("chosen_min_confidence"):
            return False
        is_labelled = all(row.target for row in self.rows)
        return is_labelled and len(self._in_scope()) < len(self.rows) and self.was_dev_set(metadata)

    def _cross_validate_abstaining(
        self, results: Sequence[Prediction], threshold: float | None
    ) -> None:
        """Scores the rows that choose the threshold, each by the one that the others choose."""
        answers = self._answers(results)
        threshold = best_min_confidence(answers) if threshold is None else threshold
        folds = np.array([keys[0] % NUM_FOLDS for keys in self.keys])
        is_answered = cross_validated_answering(answers, folds)
        for n, each in enumerate(results):
            each.min_confidence, each.chose_threshold = threshold, True
            each.labels = [each.likeliest] if answers.confidences[n] >= threshold else []
            each.scored_labels = [each.likeliest] if is_answered[n] else []

    def _abstaining_scores(
        self, results: Sequence[Prediction], in_scope: Sequence[Prediction]
    ) -> Scores:
        """Scores the rows of either scope. A row in scope that gets no label counts as wrong."""
        outside = list(filter(self._is_out_of_scope, results))
        if not (results and (outside or results[0].min_confidence)):
            return {}
        scores = {"min_confidence": results[0].min_confidence or 0.0}
        scores["share_answered"] = statistics.fmean(len(each.scored_labels) for each in results)
        if outside:
            scores["out_of_scope_recall"] = _accuracy(outside)
        if outside and in_scope:
            scores["in_scope_accuracy"] = _accuracy(in_scope)
        if results[0].chose_threshold:
            scores["rows_choosing_threshold"] = len(results)
        elif outside and in_scope:
            scores["best_min_confidence"] = best_min_confidence(self._answers(results))
        return scores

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
        return dict.fromkeys(self.label_set.labels, ClassCounts()) | self._occurring_classes(
            results
        )

    def _occurring_classes(self, results: Sequence[Prediction]) -> dict[str, ClassCounts]:
        """Spends no time on the other labels, since the jackknife scores dozens of times."""
        pairs = ((classes_of(each.row.target), each.scored_labels) for each in results)
        return count_classes(pairs, self.label_set.names.__getitem__)

    def _confusion(self, results: Sequence[Prediction]) -> dict[tuple[int, int], int]:
        """Counts the pairs of a true and a predicted label. No label comes after the last."""
        if self.label_set.is_multi_label:
            return {}
        none = [len(self.label_set.names)]
        sides = ((classes_of(each.row.target) or none, each.labels or none) for each in results)
        return collections.Counter((truth, predicted) for [truth], [predicted] in sides)

    def _describe(self, result: Prediction) -> ExampleResult:
        row, number = result.row, str(result.row.number)
        if result.confidence is None:
            truth, value = row.target[0], float(self.values(result)[0])
            cells = f"{truth:.6g}", f"{value:.6g}"
            return ExampleResult(number, row.texts, *cells, None, abs(value - truth))
        true_labels = classes_of(row.target)
        cells = self._cell(true_labels), self._cell(result.labels)
        is_right = true_labels == result.labels
        described = ExampleResult(number, row.texts, *cells, is_right, result.confidence)
        if result.min_confidence is None:
            return described
        return described._replace(
            truth=described.truth or str(self.label_set.out_of_scope_label),
            prediction=described.prediction or _NO_LABEL,
            is_out_of_scope=not true_labels,
            is_right_if_answered=true_labels == [result.likeliest],
        )

    def _cell(self, indices: Sequence[int]) -> str:
        separator = self.label_set.separator or DEFAULT_SEPARATOR
        return separator.join(self.label_set.names[index] for index in indices)

    def _write_class_table(self, results: Sequence[Prediction], folder: str) -> None:
        if self.label_set.labels and (labelled := [each for each in results if each.row.target]):
            path = os.path.join(folder, self.pattern.format("report.txt"))
            write_class_table(path, "label", self._classes(labelled))


class PredictSplit(RowSplit):
    """A table to predict, which is written back with the predictions' columns."""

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
        may_abstain = any(each and each.min_confidence for each in results)
        added = (*_ADDED_COLUMNS, "abstained") if may_abstain else _ADDED_COLUMNS
        table, taken = self._table, set(map(column_key, added))
        header = [f"input_{name}" if column_key(name) in taken else name for name in table.columns]
        yield [*header, *added]
        for (_, cells), each in zip(table.rows(BadRows(table.path, None)), results, strict=True):
            if each is None:
                yield [*cells, *[""] * len(added)]
            elif each.confidence is None:
                value = self.values(each)[0]
                text = np.format_float_positional(value, 6, fractional=False, trim="-")
                yield [*cells, text.replace(".", mark), ""]
            else:
                confidence = f"{each.confidence:.4f}".replace(".", mark)
                abstained = ["no" if each.labels else "yes"] if may_abstain else []
                yield [*cells, self._cell(each.labels), confidence, *abstained]


def _pooled(outputs: Iterator[np.ndarray], rows: Sequence[LabelledRow]) -> np.ndarray:
    """Takes the next outputs, as many as the rows have windows, and returns the rows' logits."""
    counts = [len(row.examples) for row in rows]
    return metrics.pool_windows(list(itertools.islice(outputs, sum(counts))), counts)


def _targets(rows: Sequence[LabelledRow]) -> np.ndarray:
    return np.stack([np.asarray(row.target) for row in rows])


def _accuracy(results: Sequence[Prediction]) -> float:
    return statistics.fmean(classes_of(each.row.target) == each.scored_labels for each in results)


def _numbers(results: Sequence[Prediction]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a regression's true and predicted values."""
    truths = np.array([each.row.target[0] for each in results], float)
    return truths, np.array([each.logits for each in results], float)[:, 0]
