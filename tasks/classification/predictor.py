"""Predicting labels or values for texts."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import overload

import numpy as np

from core.arguments import Text, as_texts, side_by_side
from core.errors import InputError
from core.parallel import in_parts
from data.batches.examples import TextEncoder, check_length
from inference.backend import run_pooled
from inference.prediction_adapter import Fields, PredictionAdapter
from inference.predictor import Hit, Predictor
from tasks.classification.labels import REGRESSION, LabelSet, stored_label_set
from tasks.classification.metrics import (
    abstains,
    confidence,
    pool_windows,
    predicted_labels,
    values_of,
)
from tasks.common.logits import sigmoid

_SCORES_AT_ONCE = 1_000_000
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.asarray,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
}


@dataclasses.dataclass(frozen=True)
class Classification:
    """What a `TextClassifier` predicts for a text or a pair.

    Args:
        label: The likeliest label. None for a regression, and where the model abstained.
        score: The likeliest label's probability, or a regression's value.
        scores: Every label's probability. A regression of several values has them here.
        labels: The labels that apply: one, or any number for a multi-label model.
        confidence: The probability that exactly those labels are right, as in the report.
        truncated: Whether the text was too long for this model, so that part of it went unread.
        abstained: Whether the confidence is below `min_confidence`, so that no label is given.

    Example:
        result = model.predict("My parcel is late.")
        print(result.label, result.score)
    """

    label: str | None
    score: float
    scores: dict[str, float]
    labels: tuple[str, ...]
    confidence: float | None = None
    truncated: bool = False
    abstained: bool = False


class TextClassifier(Predictor):
    """A model from run_classifier.py. Long texts are read whole, or cut, as in training.

    Example:
        model = bertkit.load("runs/tickets")
        results = model.predict(["My parcel is late.", "I need a refund."])
    """

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels, in the order of the model's outputs."""
        return self._model.metadata.labels or ()

    @property
    def min_confidence(self) -> float:
        """The confidence below which it gives no label. With 0 it never abstains."""
        return self._model.metadata.min_confidence or 0.0

    @property
    def long_text(self) -> str:
        """What becomes of a text past `max_seq_length`, as --long_text names it."""
        return self._model.settings.get("long_text", "head")

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, texts: str, text_pairs: str | None = None
    ) -> Classification: ...

    @overload
    def predict(
        self, texts: Iterable[Text], text_pairs: Iterable[str] | None = None
    ) -> list[Classification]: ...

    def predict(
        self, texts: str | Iterable[Text], text_pairs: str | Iterable[str] | None = None
    ) -> Classification | list[Classification]:
        """Returns a `Classification` for one text or pair, or a list of them for a list.

        Args:
            texts: A string, or a list of strings or of (first, second) pairs.
            text_pairs: The second text of each pair. One string goes with every first text.

        Example:
            model.predict("A man is sleeping.", "A man is awake.").label
        """
        inputs: Sequence[Sequence[str]]
        if text_pairs is None:
            inputs = as_texts(texts)
        else:
            inputs = side_by_side(texts, text_pairs, ("texts", "text_pairs"))  # type: ignore[arg-type]
        if self._model.reads_pairs and any(len(each) < 2 for each in inputs):
            raise InputError(
                "this model reads pairs of texts. Pass predict(first, second), or a list of pairs."
            )
        if not inputs:
            return []
        label_set = stored_label_set(self._model.metadata)
        logits, truncated = self.read(inputs)
        rows = zip(values_of(label_set.problem_type, logits), truncated, strict=True)
        results = [self._result(label_set, *row) for row in rows]
        is_single = isinstance(texts, str) and isinstance(text_pairs, str | None)
        return results[0] if is_single else results

    def read(
        self, inputs: Sequence[Sequence[str]], source: str = "predict"
    ) -> tuple[np.ndarray, list[bool]]:
        """Returns logits [inputs, outputs], and which inputs were cut. For use inside bertkit."""
        encode = TextEncoder(self._normalizing, self.max_seq_length, self.long_text)
        parts, truncated = [], []
        for part in in_parts(inputs):
            groups = [encode(each) for each in part]
            outputs = run_pooled(self._run, list(itertools.chain.from_iterable(groups)))
            parts.append(pool_windows(outputs, list(map(len, groups))))
            truncated += [group[0].num_cut > 0 for group in groups]
        encode.summarize(source)
        return np.concatenate(parts), truncated

    def matches(self, query: str, texts: list[str]) -> list[Hit]:
        """Returns a hit for each text, with the logit or log-odds of its best passage."""
        if len(self.labels) > 2:
            name = self._model.stored.name
            raise InputError(f"{name} has {len(self.labels)} labels. Ranking needs one or two.")
        self._require_readable(query, texts)
        if self.long_text == "windows":  # It has learned to be right on average, not at its best.
            scores = _relevance(self.read([(query, text) for text in texts], "rank")[0]).tolist()
            return [Hit(n, scores[n], text, end=len(text)) for n, text in enumerate(texts)]
        encode = TextEncoder(self._normalizing, self.max_seq_length, "passages")
        hits: list[Hit] = []
        for part in in_parts(texts):
            groups = [encode((query, text)) for text in part]
            for text, group, outputs in zip(part, groups, self._run_groups(groups), strict=True):
                relevance = _relevance(np.concatenate(outputs))
                best, truncated = int(relevance.argmax()), group[0].num_cut > 0
                place = encode.place(query, text, best) if group[1:] else (0, len(text))
                hits.append(Hit(len(hits), float(relevance[best]), text, {}, *place, truncated))
        return hits

    def _rank_scores(self, relevance: np.ndarray) -> np.ndarray:
        if len(self.labels) == 2:
            return sigmoid(relevance)
        activation, name = self._model.metadata.rank_activation or "linear", self._model.stored.name
        if activation not in _ACTIVATIONS:
            raise InputError(f"{name} ranks with {activation}, which bertkit does not run.")
        return _ACTIVATIONS[activation](relevance)

    def _result(self, label_set: LabelSet, values: np.ndarray, truncated: bool) -> Classification:
        scores = dict(zip(self.labels, values.tolist(), strict=False))
        if label_set.problem_type == REGRESSION:
            return Classification(None, float(values[0]), scores, (), truncated=truncated)
        best = self.labels[values.argmax()]
        labels = tuple(self.labels[index] for index in predicted_labels(label_set, values))
        whole = confidence(label_set, values)
        if abstains(label_set, values):
            return Classification(None, scores[best], scores, (), whole, truncated, abstained=True)
        return Classification(best, scores[best], scores, labels, whole, truncated)


def _relevance(logits: np.ndarray) -> np.ndarray:
    """Returns each row's one logit or, with two labels, the log-odds of the second."""
    logits = logits.astype(float)
    return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits[:, 0]


class ClassificationAdapter(PredictionAdapter):
    ranks = True

    def check(self, texts: list[str]) -> None:
        super().check(texts)
        if self.predictor.long_text == "whole":
            for text in texts:
                check_length(text)

    def inputs_at_once(self) -> int:
        """Returns fewer for a model of many labels, since a result has a score for each."""
        num_labels = len(self.predictor.labels) or 1
        return min(super().inputs_at_once(), 1 + _SCORES_AT_ONCE // num_labels)

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        # Not `asdict`, which would copy the score of every label.
        results = [dict(vars(each)) for each in self.predictor.predict(inputs)]
        for result in results:
            if not self.predictor.min_confidence:
                del result["abstained"]
            if self.top_k:
                best = collections.Counter(result["scores"]).most_common(self.top_k)
                result["scores"] = dict(best)
        return results

    def readable(self, result: Fields) -> list[str]:
        if result["confidence"] is None:
            named = [f"{value:.4g}  {name}" for name, value in result["scores"].items()]
            return named or [f"{result['score']:.4g}"]
        shown = result["scores"] if self.top_k else result["labels"]
        lines = [f"{result['scores'][label]:.3f}  {label}" for label in shown]
        if result.get("abstained"):
            below = f"{result['confidence']:.4f} is below {self.predictor.min_confidence:g}"
            return [f"(no label: the confidence of {below})", *lines]
        return lines
