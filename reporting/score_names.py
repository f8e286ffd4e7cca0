"""What the report calls each score, and how it explains it to a reader who is no engineer."""

import re
from collections.abc import Set
from typing import NamedTuple

# Among a run's traits, beside its scores' names: its rows are tagged sentences.
TAGGED = "tagged"


class ScoreName(NamedTuple):
    title: str
    meaning: str = ""
    # What turns the score into a percentage. None for a score that is no share.
    to_percent: float | None = None
    # Its place in a table.
    order: tuple[int, ...] = ()

    def shown(self, value: float, unit: str = "%") -> str:
        if self.to_percent is None:
            return figure(value)
        return f"{value * self.to_percent:.1f}{unit}"

    def gap(self, value: float) -> str:
        """Formats a difference between two scores, with its sign."""
        if self.to_percent is None:
            return f"{value:+,.0f}" if abs(value) >= 100 else f"{value:+.2g}"
        return f"{value * self.to_percent:+.2f}"


def _share(title: str, meaning: str) -> ScoreName:
    return ScoreName(title, meaning, 100)


_AGREEMENT = "1 is perfect, and 0 is chance."
_LOSS = "How surprised it was by the right answers. Lower is better."
_OVERLAP = "How far an answer's words overlap the right answer's."
_EXACT = "The share of the answers that are exactly right."
_FITTED = "With the threshold for giving no answer that is best for"
# A score's name, the trait that a run needs for this to be its meaning, and that meaning.
_GLOSSARY = (
    ("f1", TAGGED, _share("Entity F1", "The main score: precision and recall in one figure.")),
    ("precision", "", _share("Entity precision", "Of the entities it marked, the share right.")),
    ("recall", "", _share("Entity recall", "Of the true entities, the share that it found.")),
    ("accuracy", TAGGED, _share("Word accuracy", "The share of the words with the right tag.")),
    ("micro_f1", "", _share("Micro F1", "Wrong and missed labels in one figure, over all rows.")),
    ("accuracy", "micro_f1", _share("All labels right", "The share of rows with no mistake.")),
    ("accuracy", "", _share("Accuracy", "The share of the rows that it got right.")),
    ("in_scope_accuracy", "", _share("Accuracy in scope", "No label counts as a wrong one.")),
    ("out_of_scope_recall", "", _share("Recall out of scope", "The share that got no label.")),
    ("share_answered", "", _share("Answered", "The share of all rows that got a label.")),
    ("min_confidence", "", ScoreName("Threshold", "Below this confidence it gives no label.")),
    ("best_min_confidence", "", ScoreName("Best threshold", "What these rows would choose.")),
    ("macro_f1", "", _share("Macro F1", "The mean of the classes' F1. Rare ones count as much.")),
    ("f1", "exact_match", ScoreName("Answer F1", _OVERLAP, 1)),
    ("exact_match", "", ScoreName("Exact match", _EXACT, 1)),
    ("HasAns_f1", "", ScoreName("Answer F1, where there is an answer", "", 1)),
    ("HasAns_exact", "", ScoreName("Exact match, where there is an answer", "", 1)),
    ("NoAns_exact", "", ScoreName("No answer given, where there is none", "", 1)),
    ("best_f1", "", ScoreName("Best F1", f"{_FITTED} these rows.", 1)),
    ("best_f1_cross_validated", "", ScoreName("Cross-validated F1", f"{_FITTED} other rows.", 1)),
    ("f1", "", _share("F1", "Precision and recall of the positive class in one figure.")),
    ("mcc", "", ScoreName("Matthews correlation", f"Agreement with the labels. {_AGREEMENT}")),
    ("spearman", "", ScoreName("Spearman correlation", f"How well it orders rows. {_AGREEMENT}")),
    ("pearson", "", ScoreName("Pearson correlation", f"How well it tracks values. {_AGREEMENT}")),
    ("rmse", "", ScoreName("RMSE", "The typical error, with large ones counting more.")),
    ("mae", "", ScoreName("Mean absolute error", "How far off it is on average.")),
    ("ndcg_at_10", "", _share("nDCG@10", "How near the top ten results are to the ideal ten.")),
    ("mrr_at_10", "", _share("MRR@10", "100% if a right result comes first, 50% if second.")),
    ("recall_at_10", "", _share("Recall@10", "The share of the right results in the top ten.")),
    ("recall_at_100", "", _share("Recall@100", "The same, in the top hundred.")),
    ("neighbour_accuracy", "", _share("Neighbour accuracy", "The nearest text has its label.")),
    ("masked_lm_accuracy", "", _share("Masked-word accuracy", "Hidden words that it guessed.")),
    ("lm_accuracy", "", _share("Next-word accuracy", "Next words that it guessed.")),
    ("next_sentence_accuracy", "", _share("Next-sentence accuracy", "Chance gets 50%.")),
    ("masked_lm_loss", "", ScoreName("Masked-word loss", _LOSS)),
    ("lm_loss", "", ScoreName("Next-word loss", _LOSS)),
    ("next_sentence_loss", "", ScoreName("Next-sentence loss", _LOSS)),
    ("loss", TAGGED, ScoreName("Loss per word", _LOSS)),
    ("loss", "micro_f1", ScoreName("Loss per label", _LOSS)),
    ("loss", "pearson", ScoreName("Mean squared error", "Lower is better.")),
    ("loss", "", ScoreName("Loss", _LOSS)),
    ("held_out_rows", "", ScoreName("Rows held out from training")),
)
# The caveats say these in words, and the others repeat a score or serve only to set a flag.
_UNLISTED = (
    *("rows_in_training", "rows_calibrated_on", "share_read", "exact", "NoAns_f1"),
    *("total", "HasAns_total", "NoAns_total", "best_exact", "best_exact_cross_validated"),
    *("best_exact_thresh", "best_f1_thresh", "rows_choosing_threshold"),
)
_QUALIFIERS = {
    "test_": "test set",
    "_unseen": "rows not in training",
    "_mismatched": "mismatched",
    "_before": "before training",
}
_PARTS = re.compile(r"(?:eval_|(test_))?(.*?)(_unseen)?(_mismatched)?(_before)?")


def split_name(key: str) -> tuple[str, list[str]]:
    """Returns the metric in a key such as `test_f1_unseen`, and the parts that qualify it."""
    found = _PARTS.fullmatch(key)
    assert found is not None
    prefix, metric, *suffixes = found.groups()
    return metric, list(filter(None, [prefix, *suffixes]))


def is_listed(key: str) -> bool:
    return split_name(key)[0] not in _UNLISTED


def score_name(key: str, traits: Set[str]) -> ScoreName:
    """Names a score of a run. Those of two runs have one title only if they mean the same."""
    metric, parts = split_name(key)
    place, name = len(_GLOSSARY), ScoreName(metric)
    for index, (known, trait, entry) in enumerate(_GLOSSARY):
        if known == metric and (not trait or trait in traits):
            place, name = index, entry
            break
    title = ", ".join([name.title, *(_QUALIFIERS[part] for part in parts)])
    return name._replace(title=title, order=("test_" in parts, place, len(parts)))


def figure(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
