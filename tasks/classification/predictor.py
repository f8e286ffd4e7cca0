"""Predicting labels or values for texts."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import overload

import numpy as np

from core.errors import InputError
from core.parallel import in_parts
from data.batches.examples import TextEncoder
from inference.arguments import Text, as_texts, side_by_side
from inference.prediction_adapter import Fields, PredictionAdapter
from inference.predictor import Predictor
from tasks.classification.labels import REGRESSION, LabelSet, stored_label_set
from tasks.classification.metrics import values_of
from tasks.classification.own_data_outputs import pool_windows
from tasks.common.logits import sigmoid

_SCORES_AT_ONCE = 1_000_000
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": np.asarray,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
}


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest `label`, its probability as `score`, and every label's in `scores`.

    `labels` holds those that apply: one, or any number for a multi-label model. A regression has
    no labels, and its value is the `score`. If it has several values, `scores` holds them all.
    """

    label: str | None
    score: float
    scores: dict[str, float]
    labels: tuple[str, ...]


class TextClassifier(Predictor):
    """A model from run_classifier.py. Long texts are cut or windowed as they were in training."""

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model.metadata.labels or ()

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
        """A result for one string, or a list for a list of texts or of (first, second) pairs."""
        inputs: Sequence[Sequence[str]]
        if text_pairs is None:
            inputs = as_texts(texts)
        else:
            inputs = side_by_side(texts, text_pairs, ("texts", "text_pairs"))  # type: ignore[arg-type]
        if self._model.reads_pairs and any(len(each) < 2 for each in inputs):
            raise InputError(
                "this model reads pairs of texts. Pass predict(first, second), or a list of pairs."
            )
        label_set = stored_label_set(self._model.metadata)
        results: list[Classification] = []
        for logits in self._logits(inputs, "predict"):
            values = values_of(label_set.problem_type, logits)
            results += (self._result(label_set, row) for row in values)
        is_single = isinstance(texts, str) and isinstance(text_pairs, str | None)
        return results[0] if is_single else results

    def _logits(self, inputs: Sequence[Sequence[str]], activity: str) -> Iterator[np.ndarray]:
        long_text = self._model.setting("long_text", "head")
        encode = TextEncoder(self.tokenizer, self.max_seq_length, long_text)
        for part in in_parts(inputs):
            windows = [encode(each) for each in part]
            outputs = self._run(list(itertools.chain.from_iterable(windows)))
            yield pool_windows(outputs, list(map(len, windows)))
        encode.summarize(activity)

    def _relevance(self, query: str, passages: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Of two labels, the second says that a passage fits."""
        activation, name = self._model.metadata.rank_activation or "linear", self._model.stored.name
        if len(self.labels) > 2:
            raise InputError(f"{name} has {len(self.labels)} labels. Ranking needs one or two.")
        if activation not in _ACTIVATIONS:
            raise InputError(f"{name} ranks with {activation}, which bertkit does not run.")
        pairs = [(query, passage) for passage in passages]
        logits = np.concatenate(list(self._logits(pairs, "rank"))).astype(float)
        if len(self.labels) == 2:
            logits, activation = np.diff(logits), "sigmoid"
        return logits[:, 0], _ACTIVATIONS[activation](logits[:, 0])

    def _result(self, label_set: LabelSet, values: np.ndarray) -> Classification:
        scores = dict(zip(self.labels, values.tolist(), strict=False))
        if label_set.problem_type == REGRESSION:
            return Classification(None, float(values[0]), scores, ())
        best = self.labels[values.argmax()]
        applying = itertools.compress(self.labels, label_set.applying(values))
        labels = tuple(applying) if label_set.is_multi_label else (best,)
        return Classification(best, scores[best], scores, labels)


class ClassificationAdapter(PredictionAdapter):
    ranks = True

    def inputs_at_once(self) -> int:
        """Each result has a score for every label, and there may be very many."""
        return min(
            super().inputs_at_once(), 1 + _SCORES_AT_ONCE // (len(self.predictor.labels) or 1)
        )

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        # Not `asdict`, which would copy the score of every label.
        results = [dict(vars(each)) for each in self.predictor.predict(inputs)]
        if self.top_k:
            for result in results:
                best = collections.Counter(result["scores"]).most_common(self.top_k)
                result["scores"] = dict(best)
        return results

    def readable(self, result: Fields) -> list[str]:
        if result["label"] is None:
            named = [f"{value:.4g}  {name}" for name, value in result["scores"].items()]
            return named or [f"{result['score']:.4g}"]
        shown = result["scores"] if self.top_k else result["labels"]
        return [f"{result['scores'][label]:.3f}  {label}" for label in shown]
