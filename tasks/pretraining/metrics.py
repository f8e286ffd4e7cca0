"""The scores of pre-training, from each target's loss and whether it was guessed."""

from collections.abc import Sequence

import numpy as np

from data.batches.examples import Example
from inference.backend import Outputs
from inference.evaluation import Scores
from tasks.pretraining.options import ONE_WAY_OBJECTIVES


def pretraining_scores(
    examples: Sequence[Example], batch_size: int, objective: str, outputs: Outputs
) -> Scores:
    """`loss` is the mean over batches, as the original reports it. The others are over targets."""
    terms = {"lm" if objective in ONE_WAY_OBJECTIVES else "masked_lm": slice(1, None)}
    if objective == "mlm_nsp":
        terms["next_sentence"] = slice(1)
    batch_starts = range(0, len(examples), batch_size)
    scores = {"loss": 0.0}
    for name, output_positions in terms.items():
        weights = [np.asarray(example.weights, float)[output_positions] for example in examples]
        sums = np.array(
            [each @ output[output_positions] for each, output in zip(weights, outputs, strict=True)]
        )
        counts = np.array([each.sum() for each in weights])
        loss, accuracy = sums.sum(axis=0) / max(counts.sum(), 1e-5)
        scores |= {f"{name}_loss": loss, f"{name}_accuracy": accuracy}
        by_batch = np.add.reduceat(sums[:, 0], batch_starts)
        scores["loss"] += np.mean(by_batch / np.add.reduceat(counts, batch_starts).clip(1e-5))
    return {name: float(value) for name, value in scores.items()}
