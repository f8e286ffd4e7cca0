"""The scores of pre-training, from each target's loss and whether it was predicted."""

from collections.abc import Iterator, Sequence

import numpy as np

from data.batches.examples import Example
from inference.evaluation import Scores, Split
from model_io.metadata import ModelMetadata
from tasks.pretraining.options import ONE_WAY_OBJECTIVES


class RecordSplit(Split[np.ndarray]):
    """Held-out records. A result has a row for each target: its loss, and 1 if it was right."""

    is_training_data = False

    def __init__(self, examples: Sequence[Example], batch_size: int, objective: str) -> None:
        super().__init__("Scoring", examples, "{}")
        self._batch_starts = range(0, len(examples), batch_size)
        self._terms = {"lm" if objective in ONE_WAY_OBJECTIVES else "masked_lm": slice(1, None)}
        if objective == "mlm_nsp":
            self._terms["next_sentence"] = slice(1)

    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[np.ndarray]:
        return list(outputs)

    def score(self, results: Sequence[np.ndarray]) -> Scores:
        """Averages over targets. Only `loss` is a mean over batches, as the original's is."""
        scores = {"loss": 0.0}
        for name, places in self._terms.items():
            weights = [np.asarray(example.weights, float)[places] for example in self.examples]
            sums = np.array([w @ each[places] for w, each in zip(weights, results, strict=True)])
            counts = np.array([each.sum() for each in weights])
            loss, accuracy = sums.sum(axis=0) / max(counts.sum(), 1e-5)
            scores |= {f"{name}_loss": loss, f"{name}_accuracy": accuracy}
            losses, sizes = np.add.reduceat([sums[:, 0], counts], self._batch_starts, axis=1)
            scores["loss"] += np.mean(losses / sizes.clip(1e-5))
        if self.is_training_data:
            scores["rows_in_training"] = len(results)
        return {name: float(value) for name, value in scores.items()}
