"""SQuAD's official scores, in percent."""

import collections
import re
import statistics
import string
from collections.abc import Mapping, Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")

# By question id.
Answers = Mapping[str, Sequence[str]]
Predictions = Mapping[str, str]


def _words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _overlap_f1(guess: list[str], gold: list[str]) -> float:
    shared = (collections.Counter(guess) & collections.Counter(gold)).total()
    return 2 * shared / (len(guess) + len(gold)) if shared else 0.0


def score_version_1(answers: Answers, predictions: Predictions) -> dict[str, float]:
    exact, f1 = [], []
    for question, texts in answers.items():
        guess, golds = _words(predictions[question]), [_words(text) for text in texts]
        exact.append(guess in golds)
        f1.append(max(_overlap_f1(guess, gold) for gold in golds))
    return {"exact_match": 100 * statistics.fmean(exact), "f1": 100 * statistics.fmean(f1)}


def score_version_2(
    answers: Answers, predictions: Predictions, null_odds: Mapping[str, float]
) -> dict[str, float]:
    by_metric: dict[str, dict[str, float]] = {"exact": {}, "f1": {}}
    for question, texts in answers.items():
        guess, golds = _words(predictions[question]), list(filter(None, map(_words, texts))) or [[]]
        by_metric["exact"][question] = float(guess in golds)
        by_metric["f1"][question] = max(_overlap_f1(guess, g) if g else not guess for g in golds)

    groups = {
        "": list(answers),
        "HasAns_": [question for question in answers if answers[question]],
        "NoAns_": [question for question in answers if not answers[question]],
    }
    scores: dict[str, float] = {f"{name}total": len(ids) for name, ids in groups.items() if ids}
    for metric, values in by_metric.items():
        for name, ids in groups.items():
            if ids:
                scores[name + metric] = 100 * statistics.fmean(values[question] for question in ids)
        best = _best_threshold(answers, predictions, null_odds, values)
        scores[f"best_{metric}"], scores[f"best_{metric}_thresh"] = best
    return scores | {"exact_match": scores["exact"]}


def _best_threshold(
    answers: Answers,
    predictions: Predictions,
    null_odds: Mapping[str, float],
    values: Mapping[str, float],
) -> tuple[float, float]:
    """Starts from abstaining on all, and answers one more at a time, the surest first."""
    points = float(sum(not texts for texts in answers.values()))
    best, threshold = points, 0.0
    for question in sorted(answers, key=null_odds.__getitem__):
        points += values[question] if answers[question] else -bool(predictions[question])
        if points > best:
            best, threshold = points, null_odds[question]
    return 100 * best / len(answers), threshold
