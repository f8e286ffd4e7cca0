"""SQuAD's official scores, in percent. Scripts without spaces count characters."""

import collections
import re
import statistics
import string
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from data.tokenization.words import CJK_RANGES, normalize
from tasks.common.calibration import NUM_FOLDS

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")
# Thai and Lao, Tibetan, Myanmar, Khmer and kana.
_UNSPACED = ((0xE00, 0xEFF), (0xF00, 0xFFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF))
_UNSPACED_CHARACTER = re.compile(
    "[" + "".join(f"{chr(low)}-{chr(high)}" for low, high in (*_UNSPACED, *CJK_RANGES)) + "]"
)
_NON_LATIN_LETTER = re.compile(r"[^\W\d\x00-\u036f\u1e00-\u1eff]")
# English data quotes a Chinese or Greek name now and then, and must keep its official scores.
_NON_LATIN_SHARE = 0.05

# By question id.
Answers = Mapping[str, Sequence[str]]
Predictions = Mapping[str, str]


def normalized_words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()


def _characters_and_words(text: str) -> list[str]:
    words = " ".join(normalized_words(normalize(text)))
    bare = "".join(char for char in words if not unicodedata.category(char).startswith("P"))
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", bare).split()


def splitter_for(answers: Answers) -> Callable[[str], list[str]]:
    firsts = [texts[0] for texts in answers.values() if texts]
    num_non_latin = sum(bool(_NON_LATIN_LETTER.search(text)) for text in firsts)
    is_latin = num_non_latin <= _NON_LATIN_SHARE * len(firsts)
    return normalized_words if is_latin else _characters_and_words


def _overlap_f1(words: list[str], gold: list[str]) -> float:
    shared = (collections.Counter(words) & collections.Counter(gold)).total()
    return 2 * shared / (len(words) + len(gold)) if shared else 0.0


def score_version_1(answers: Answers, predictions: Predictions) -> dict[str, float]:
    split = splitter_for(answers)
    exact, f1 = [], []
    for question, texts in answers.items():
        words, golds = split(predictions[question]), [split(text) for text in texts]
        exact.append(words in golds)
        f1.append(max(_overlap_f1(words, gold) for gold in golds))
    return {"exact_match": 100 * statistics.fmean(exact), "f1": 100 * statistics.fmean(f1)}


def score_version_2(
    answers: Answers, predictions: Predictions, null_odds: Mapping[str, float]
) -> dict[str, float]:
    groups = {
        "": list(answers),
        "HasAns_": [question for question in answers if answers[question]],
        "NoAns_": [question for question in answers if not answers[question]],
    }
    scores: dict[str, float] = {f"{name}total": len(ids) for name, ids in groups.items() if ids}
    for metric, values in _by_question(answers, predictions).items():
        for name, ids in groups.items():
            if ids:
                scores[name + metric] = 100 * statistics.fmean(values[question] for question in ids)
        best = _best_threshold(answers, predictions, null_odds, values)
        scores[f"best_{metric}"], scores[f"best_{metric}_thresh"] = best
    return scores | {"exact_match": scores["exact"]}


def cross_validated_best(
    answers: Answers, predictions: Predictions, null_odds: Mapping[str, float]
) -> dict[str, float]:
    """Repeats the official `best_` scores, each question under a threshold fitted on others."""
    scores, questions = {}, list(answers)
    for metric, values in _by_question(answers, predictions).items():
        points = 0.0
        for fold in range(NUM_FOLDS):
            others = {key: answers[key] for n, key in enumerate(questions) if n % NUM_FOLDS != fold}
            threshold = _best_threshold(others, predictions, null_odds, values)[1] if others else 0
            for key in questions[fold::NUM_FOLDS]:
                points += values[key] if null_odds[key] <= threshold else not answers[key]
        scores[f"best_{metric}_cross_validated"] = 100 * points / len(answers)
    return scores


def _by_question(answers: Answers, predictions: Predictions) -> dict[str, dict[str, float]]:
    """Returns each question's exact match and F1, where no answer may be the right one."""
    split = splitter_for(answers)
    exact, f1 = {}, {}
    for question, texts in answers.items():
        words, golds = split(predictions[question]), list(filter(None, map(split, texts))) or [[]]
        exact[question] = float(words in golds)
        f1[question] = max(_overlap_f1(words, g) if g else not words for g in golds)
    return {"exact": exact, "f1": f1}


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
