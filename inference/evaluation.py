"""The rows that a job scores and predicts, and the scores and files made of a model's outputs."""

import abc
import dataclasses
import functools
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, Generic, TypeVar

import numpy as np
from scipy import special

from core.errors import log
from core.files import fingerprint_of_items, write_lines
from core.parallel import in_parts
from core.text import read_lines
from data.batches.examples import Example
from inference.backend import Outputs, run_pooled
from inference.error_analysis import ErrorAnalysis
from inference.intervals import Estimate, Interval, jackknife
from model_io.metadata import ModelMetadata

RESULTS_FILE = "eval_results.txt"
TEST_SCORES_FILE = "test_scores.txt"

Scores = dict[str, float]
Estimates = dict[str, Estimate]
# Computes examples' outputs, given the tokens of a batch and a name for the progress bar.
Runner = Callable[[Sequence[Example], int, str], Outputs]
# Hashes of a row's input, the first of its text alone. Rows that share one are duplicates.
Keys = tuple[int, ...]
Result = TypeVar("Result")
Value = TypeVar("Value")

_ERRORS = ("loss", "rmse", "mae")
_CORRELATIONS = ("spearman", "pearson", "mcc")


class Split(abc.ABC, Generic[Result]):
    """A dev or test set. A task's subclass says what the model's outputs mean for each row.

    The `pattern`, such as "eval_{}", names its scores. The `keys` are each result's.
    """

    # Outputs that may not fit in memory are computed for so many examples at a time.
    part_size = sys.maxsize
    # Whether its rows were taken from the training file.
    is_held_out = False
    # Those of its scores that measure no quality. They have no interval, and no second figure.
    facts: tuple[str, ...] = ()
    # The jackknife scores so many results at a time. They must be enough for a typical score.
    block_size = 1000

    def __init__(
        self, name: str, examples: Sequence[Example], pattern: str, keys: Sequence[Keys] = ()
    ) -> None:
        self.name, self.examples, self.pattern, self.keys = name, examples, pattern, keys

    @abc.abstractmethod
    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[Result]:
        """Returns a result for each row, from the outputs of the model with this metadata."""

    @abc.abstractmethod
    def score(self, results: Sequence[Result]) -> Scores:
        """Scores some of the results. Without known answers, there are no scores."""

    def is_scored(self, result: Result) -> bool:
        """Tells whether the row has a known answer, in a task where only some may."""
        return True

    def bounds(self, name: str) -> Interval | None:
        """Returns a score's lowest and highest possible values, or None if it has no interval."""
        if name in self.facts:
            return None
        if name.endswith(_ERRORS):
            return 0.0, math.inf
        return (-1.0 if name in _CORRELATIONS else 0.0), 1.0

    @functools.cached_property
    def units(self) -> list[int]:
        """A hash for each result, shared by those that are not independent, such as duplicates."""
        return [keys[0] for keys in self.keys]

    def estimates(self, results: Sequence[Result], is_wanted: Sequence[bool]) -> Estimates:
        """Returns the wanted rows' scores with their spread."""
        rows = [n for n, wanted in enumerate(is_wanted) if wanted and self.is_scored(results[n])]
        kept = [results[n] for n in rows]
        spreads = jackknife(self.score, kept, [self.units[n] for n in rows], self.block_size)
        scores = self.score(kept) if spreads else {}
        return {
            name: Estimate(scores[name], bounds, spread)
            for name, spread in spreads.items()
            if (bounds := self.bounds(name))
        }

    def write(self, results: Sequence[Result], folder: str) -> None:
        """Writes predictions into the folder."""

    def analyze(self, results: Sequence[Result]) -> ErrorAnalysis | None:
        """Describes the results for the report. Only the first dev split is asked."""
        return None

    def labelled_logits(
        self, run: Callable[[Sequence[Example]], Outputs]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns logits and their targets, for a task that has --calibrate."""
        raise NotImplementedError

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint_of_items(sorted(keys[0] for keys in self.keys))

    def was_dev_set(self, metadata: ModelMetadata) -> bool:
        """Tells whether the model's run had these rows for its dev set."""
        run = metadata.run or {}
        return bool(run["dev"] == self.fingerprint if "dev" in run else self.is_held_out)

    def calibrated(self, metadata: ModelMetadata) -> bool:
        """Tells whether the model's probabilities and thresholds were fitted on these rows."""
        settings = metadata.run["settings"] if metadata.run else {}
        return bool(metadata.labels and settings.get("calibrate")) and self.was_dev_set(metadata)

    def named(self, scores: Mapping[str, Value]) -> dict[str, Value]:
        return {self.pattern.format(name): value for name, value in scores.items()}


Results = Mapping[Split[Any], list[Any]]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    # A split may be in both.
    dev: Sequence[Split[Any]]
    test: Sequence[Split[Any]] = ()
    dev_batch_tokens: int = 0
    test_batch_tokens: int = 0
    # An ensemble averages probabilities over this axis of an example's outputs. With None, it
    # averages the outputs as they are.
    softmax_axis: int | None = None
    # The keys of the rows that the model was trained on.
    training_keys: Set[int] = frozenset()

    @property
    def test_only(self) -> list[Split[Any]]:
        return [split for split in self.test if split not in self.dev]

    def outputs(self, run: Runner) -> dict[Split[Any], Iterator[np.ndarray]]:
        """Returns each split's outputs, which are computed as they are read."""
        return {split: self._outputs(split, run) for split in [*self.dev, *self.test_only]}

    def results(self, run: Runner, metadata: ModelMetadata) -> Results:
        return {split: split.results(each, metadata) for split, each in self.outputs(run).items()}

    def ensemble_results(self, members: Sequence[Mapping[Split[Any], Outputs]]) -> Results:
        """Averages the members' outputs. No member's thresholds apply to the average."""
        return {
            split: split.results(
                map(self._mean, *(member[split] for member in members)), ModelMetadata()
            )
            for split in members[0]
        }

    def dev_scores(self, run: Runner, metadata: ModelMetadata) -> Scores:
        scores: Scores = {}
        for split in self.dev:
            scores |= split.named(split.score(split.results(self._outputs(split, run), metadata)))
        return scores

    def report(
        self, results: Results, metadata: ModelMetadata, step: int, folder: str | None
    ) -> Scores:
        """Returns all the scores. They and the predictions are written if there is a `folder`."""
        scores = self._reported(self.dev, results, metadata)
        if self.dev and metadata.run and self.dev[0].was_dev_set(metadata):
            before = metadata.run.get("scores_before", {})
            scores |= {f"{name}_before": value for name, value in before.items()}
        if "eval_loss" in scores:
            scores["loss"] = scores["eval_loss"]
        test_scores = self._reported(self.test_only, results, metadata)
        if folder is not None:
            # The scores are saved first, in case the rest fails, and shown last.
            summaries = [
                _write_results(folder, each | {"global_step": step}, name)
                for name, each in ((RESULTS_FILE, scores), (TEST_SCORES_FILE, test_scores))
                if each
            ]
            for split, split_results in results.items():
                split.write(split_results, folder)
            for summary in summaries:
                log.info("%s", summary)
        return scores | test_scores | {"global_step": step}

    def estimates(self, results: Results) -> Estimates:
        """Returns the scores of `report` that have an interval, under the same names."""
        estimates: Estimates = {}
        for split, own in results.items():
            is_unseen = self.unseen(split)
            found = split.estimates(own, [True] * len(is_unseen))
            if not all(is_unseen):
                without = split.estimates(own, is_unseen)
                found |= {f"{name}_unseen": each for name, each in without.items()}
            estimates |= split.named(found)
        return estimates

    def unseen(self, split: Split[Any]) -> list[bool]:
        """Tells for each row whether it is new to the model."""
        return list(map(self.training_keys.isdisjoint, split.keys))

    def _reported(
        self, splits: Sequence[Split[Any]], results: Results, metadata: ModelMetadata
    ) -> Scores:
        """Returns the splits' scores, with the figures that say how far to trust them."""
        reported: Scores = {}
        for split in splits:
            if not (scores := split.score(results[split])):
                continue
            is_unseen = self.unseen(split)
            if not all(is_unseen):
                unseen = list(itertools.compress(results[split], is_unseen))
                without = split.score(unseen) if unseen else {}
                names = (name for name in without if name not in split.facts)
                scores |= {f"{name}_unseen": without[name] for name in names}
                scores["rows_in_training"] = is_unseen.count(False)
            if split.calibrated(metadata):
                scores["rows_calibrated_on"] = len(split.keys)
            if num_cut := sum(example.num_cut for example in split.examples):
                scores["share_read"] = 1 - num_cut / (num_cut + sum(map(len, split.examples)))
            reported |= split.named(scores)
            if split.is_held_out:
                reported["held_out_rows"] = len(split.keys)
        return reported

    def _outputs(self, split: Split[Any], run: Runner) -> Iterator[np.ndarray]:
        batch_tokens = self.test_batch_tokens if split in self.test else self.dev_batch_tokens
        for part in in_parts(split.examples, split.part_size):
            yield from run_pooled(lambda each: run(each, batch_tokens, split.name), part)

    def _mean(self, *arrays: np.ndarray) -> np.ndarray:
        if self.softmax_axis is None:
            return np.mean(arrays, axis=0)
        logarithms = [special.log_softmax(array, axis=self.softmax_axis) for array in arrays]
        return np.asarray(np.logaddexp.reduce(logarithms) - np.log(len(arrays)), np.float32)


def shown(scores: Scores) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in sorted(scores.items()))


def _write_results(folder: str, scores: Mapping[str, float], name: str) -> str:
    """Writes scores in the format of the original's eval_results.txt. Returns what to show."""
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
