"""A classifier's held-out rows, for the report."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from inference.error_analysis import Baseline, ClassCounts, ErrorAnalysis, ExampleResult
from tasks.classification.comparison import ClassificationMetrics
from tasks.classification.labels import DEFAULT_SEPARATOR, REGRESSION, LabelSet, Target, classes_of

Texts = Iterable[Sequence[str]]


def error_analysis(
    label_set: LabelSet,
    names: Iterable[str],
    texts: Texts,
    targets: Sequence[Target],
    logits: np.ndarray,
) -> ErrorAnalysis:
    if label_set.problem_type == REGRESSION:
        return _of_numbers(names, texts, np.array(targets, float)[:, 0], logits[:, 0])
    comparison = ClassificationMetrics(label_set)
    comparison.add(targets, logits)
    return compared_findings(label_set, names, texts, targets, comparison)


def compared_findings(
    label_set: LabelSet,
    names: Iterable[str],
    texts: Texts,
    targets: Sequence[Target],
    comparison: ClassificationMetrics,
) -> ErrorAnalysis:
    labels, separator = label_set.labels, label_set.separator or DEFAULT_SEPARATOR

    def verdict(
        name: str, text: Sequence[str], target: Target, guess: list[int], p: float
    ) -> ExampleResult:
        truth = classes_of(target)
        spelled = [separator.join(labels[index] for index in each) for each in (truth, guess)]
        return ExampleResult(name, text, spelled[0], spelled[1], truth == guess, p)

    tallies = comparison.tallies()
    classes = {name: ClassCounts(t.gold, t.guessed, t.right) for name, t in tallies.items()}
    commonest, scores = max(each.true for each in classes.values()), comparison.scores()
    metric, rule_score = "accuracy", commonest / len(targets)
    if label_set.is_multi_label:
        num_true = sum(each.true for each in classes.values())
        metric, rule_score = "micro_f1", 2 * commonest / (num_true + len(targets))
    baseline = Baseline(
        metric.replace("_f1", " F1"), scores[metric], "always the commonest label", rule_score
    )
    pairs = comparison.confusion.items()
    confusions = collections.Counter({(labels[a], labels[b]): count for (a, b), count in pairs})
    verdicts = map(verdict, names, texts, targets, comparison.guesses, comparison.confidences)
    return ErrorAnalysis(verdicts, baseline, classes, confusions)


def _of_numbers(
    names: Iterable[str], texts: Texts, truths: np.ndarray, guesses: np.ndarray
) -> ErrorAnalysis:
    def verdict(name: str, text: Sequence[str], truth: float, guess: float) -> ExampleResult:
        return ExampleResult(name, text, f"{truth:.6g}", f"{guess:.6g}", None, abs(guess - truth))

    error = float(np.sqrt(np.mean(np.square(guesses - truths))))
    baseline = Baseline("RMSE", error, "always the mean", float(truths.std()), perfect=0.0)
    return ErrorAnalysis(map(verdict, names, texts, truths.tolist(), guesses.tolist()), baseline)
