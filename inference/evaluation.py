"""The examples that a job scores and predicts, and what becomes of a model's outputs for them."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from core.errors import log
from core.files import write_lines
from core.parallel import in_parts
from core.text import read_lines
from data.batches.examples import Example
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis

RESULTS_FILE = "eval_results.txt"
TEST_SCORES_FILE = "test_scores.txt"

Scores = dict[str, float]


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Examples to run the model on, and what becomes of its outputs."""

    name: str
    examples: Sequence[Example]
    # Absent when the right answers are not known.
    score: Callable[[Outputs], Scores] | None = None
    # Writes files into the folder that it is given.
    write: Callable[[Outputs, str], None] | None = None
    # For outputs that may not fit in memory. It takes them as they are computed, `part_size` at
    # a time, and what it returns goes to `score` and `write` in their place.
    condense: Callable[[Iterable[np.ndarray]], Any] | None = None
    part_size: int = 1
    # For the report. Only the first dev split's are asked for.
    analysis: Callable[[Outputs], ErrorAnalysis] | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation:
    # A split may be in both.
    dev: Sequence[Split]
    test: Sequence[Split]
    dev_batch_tokens: int
    test_batch_tokens: int = 0
    # An ensemble averages probabilities over this axis of an example's outputs. With None, it
    # averages the outputs as they are.
    softmax_axis: int | None = None

    @property
    def test_only(self) -> list[Split]:
        return [split for split in self.test if split not in self.dev]

    def outputs(
        self, inference: Callable[..., Outputs], dev_only: bool = False, to_average: bool = False
    ) -> dict[Split, Outputs]:
        outputs = {}
        for split in self.dev if dev_only else [*self.dev, *self.test_only]:
            batch_tokens = self.test_batch_tokens if split in self.test else self.dev_batch_tokens
            if split.condense is None or to_average:
                outputs[split] = inference(split.examples, batch_tokens, split.name)
                continue
            parts = in_parts(split.examples, split.part_size)
            computed = (inference(part, batch_tokens, split.name) for part in parts)
            outputs[split] = split.condense(itertools.chain.from_iterable(computed))
        return outputs

    def average(self, members: Sequence[dict[Split, Outputs]]) -> dict[Split, Outputs]:
        """An ensemble's outputs, from those of its members."""
        if len(members) == 1:
            return members[0]
        return {
            split: list(map(self._mean, *(member[split] for member in members)))
            for split in members[0]
        }

    def report(
        self,
        outputs: Mapping[Split, Outputs],
        step: int,
        folder: str | None,
        before: Scores | None = None,
    ) -> Scores:
        """All the scores. They and the predictions are written if there is a `folder`."""
        scores = scores_of(self.dev, outputs)
        scores |= {f"{name}_before": value for name, value in (before or {}).items()}
        if "eval_loss" in scores:
            scores["loss"] = scores["eval_loss"]
        test_scores = scores_of(self.test_only, outputs)
        if folder is not None:
            # The scores are saved first, in case the rest fails, and shown last.
            summaries = [
                _write_results(folder, each | {"global_step": step}, name)
                for name, each in ((RESULTS_FILE, scores), (TEST_SCORES_FILE, test_scores))
                if each
            ]
            for split, split_outputs in outputs.items():
                if split.write:
                    split.write(split_outputs, folder)
            for summary in summaries:
                log.info("%s", summary)
        return scores | test_scores | {"global_step": step}

    def _mean(self, *arrays: np.ndarray) -> np.ndarray:
        if self.softmax_axis is None:
            return np.mean(arrays, axis=0)
        logarithms = [special.log_softmax(array, axis=self.softmax_axis) for array in arrays]
        return np.asarray(np.logaddexp.reduce(logarithms) - np.log(len(arrays)), np.float32)


def scores_of(splits: Sequence[Split], outputs: Mapping[Split, Outputs]) -> Scores:
    scores: Scores = {}
    for split in splits:
        if split.score:
            scores |= split.score(outputs[split])
    return scores


def shown(scores: Scores) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in sorted(scores.items()))


def _write_results(folder: str, scores: Mapping[str, float], name: str) -> str:
    """In the format of the original's eval_results.txt. Returns what to show of it."""
    lines = [
        f"{key} = {value if isinstance(value, int) else np.float32(value)!s}"
        for key, value in sorted(scores.items())
    ]
    path = os.path.join(folder, name)
    write_lines(path, lines)
    return "\n  ".join([f"{path}:", *lines])


def read_results(path: str | os.PathLike[str]) -> Scores:
    pairs = (line.split(" = ") for line in read_lines(os.fspath(path)))
    return {name: float(value) for name, value in pairs}
