"""One run of an experiment: checked early, made in a process of its own, and made only once."""

import contextlib
import dataclasses
import functools
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from core import filesystem
from core.comma_lists import join_list
from core.errors import InputError, log
from core.files import (
    differences,
    expand_globs,
    fingerprint_of_file,
    fingerprint_of_items,
    make_folder,
    write_json,
)
from core.interrupts import Interrupted, deferred_signals
from core.invocation import Invocation
from core.json_text import read_json, read_optional_json
from core.lazy_import import IMPORT_ROOT
from core.process_settings import users_environment
from core.shared_options import TrainingOptions
from inference.evaluation import RESULTS_FILE, TEST_SCORES_FILE, read_results
from model_io.metadata import CONFIG_FILE, ModelMetadata
from tasks import task_commands
from training.run_folder import RunFolder

# These say where and how to compute, not what, so an experiment may go on with other values.
HARMLESS_FLAGS = {
    *("output_dir", "xla", "distribution_strategy", "use_tpu", "tpu_name", "tpu_zone", "master"),
    *("gcp_project", "iterations_per_loop", "save_checkpoints_steps", "predict_batch_size"),
    *("gradient_accumulation_steps", "recompute_activations", "eval_batch_size", "stop_at_step"),
}
_DATA_FLAGS = ("train_file", "eval_file", "predict_file", "input_file", "unlabelled_file")
# What the scripts read in --data_dir, which may also hold the runs themselves.
_DATA_NAMES = (
    *("train*.*", "dev*.*", "val*.*", "test*.*", "train", "dev", "test", "eng.*"),
    *("xnli.*", "multinli", "corpus.jsonl", "queries.jsonl", "qrels"),
)
# A run's flags, its data's fingerprint, and the seconds that all its attempts have taken.
_ATTEMPTS_FILE = "attempts.json"
_SECONDS_BETWEEN_POLLS = 0.1


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What is kept of a finished run."""

    flags: dict[str, Any]
    scores: dict[str, float]
    seconds: float
    task: str
    # The layers and the hidden size.
    size: list[int]
    # The run's settings, as in its bertkit.json.
    settings: dict[str, Any]

    @property
    def metric(self) -> str:
        """The main metric. SQuAD 2.0's is F1 at the threshold that is best on dev."""
        return "best_f1" if "best_f1" in self.scores else str(self.settings["main_metric"])

    def percent(self, metric: str | None = None) -> float:
        """Returns a score in percent, by default the main one. SQuAD's alone are not fractions."""
        unit = 1 if self.task == "SQuAD" else 100
        return unit * self.scores[metric or self.metric]


@dataclasses.dataclass(frozen=True)
class Run:
    script: str
    options: TrainingOptions

    @classmethod
    def of(cls, script: str, user_flags: Mapping[str, object], **overrides: object) -> Self:
        """Returns a checked training run. The keywords win over the user's flags."""
        options = Invocation(task_commands()[script], user_flags).options(
            do_train=True, **overrides
        )
        if options.dry_run:
            raise InputError(f"--dry_run estimates one run. Pass it to {script} itself.")
        return cls(script, options)

    @property
    def flags(self) -> dict[str, Any]:
        return {name: getattr(self.options, name) for name in sorted(self.options.given)}

    def stored_outcome(self) -> Outcome | None:
        """Returns the outcome if the run is finished. Refuses a folder of other flags or data."""
        earlier, now = self._earlier_attempts(), self.flags
        before = earlier.get("flags", now)
        # Leaving a flag out is not always the same as giving its default.
        if names := [name for name in differences(before, now) if name not in HARMLESS_FLAGS]:
            raise InputError(
                f"{self.options.output_dir} was run {_with_flag(names[0], before)}, not "
                f"{_with_flag(names[0], now)}. Choose another --output_dir."
            )
        if "data" in earlier and earlier["data"] != self._data_fingerprint():
            raise InputError(
                f"{self.options.output_dir} was run on data that has changed since. "
                "Choose another --output_dir."
            )
        path = self._outcome_file
        return Outcome(**read_json(path)) if filesystem.exists(path) else None

    def finish(self) -> Outcome:
        """Makes or resumes the run, unless it is finished."""
        if outcome := self.stored_outcome():
            return outcome
        folder, seconds = self.options.output_dir, self._attempt()
        scores: dict[str, float] = {}
        for name in (RESULTS_FILE, TEST_SCORES_FILE):
            if filesystem.exists(path := os.path.join(folder, name)):
                scores |= read_results(path)
        metadata, config = ModelMetadata.read(folder), read_json(os.path.join(folder, CONFIG_FILE))
        assert metadata and metadata.task and metadata.run
        size = [config["num_hidden_layers"], config["hidden_size"]]
        outcome = Outcome(
            self.flags, scores, seconds, metadata.task, size, metadata.run["settings"]
        )
        write_json(self._outcome_file, dataclasses.asdict(outcome))
        if self.script != "run_pretraining":
            RunFolder(folder).remove_checkpoints()
        return outcome

    def dry_run(self) -> None:
        """Reads all the input and takes a few steps. Nothing is written."""
        launch(Invocation(task_commands()[self.script], self.flags | {"dry_run": True}))

    def _attempt(self) -> float:
        """Returns the seconds of this attempt and of those before it."""
        folder, attempts = self.options.output_dir, self._earlier_attempts() or {"seconds": 0.0}
        attempts |= {"flags": self.flags, "data": self._data_fingerprint()}
        log.info("\n%s in %s", self.script, folder)
        make_folder(folder)
        write_json(path := os.path.join(folder, _ATTEMPTS_FILE), attempts)
        started = time.monotonic()
        try:
            launch(Invocation(task_commands()[self.script], self.flags))
        finally:
            attempts["seconds"] += time.monotonic() - started
            write_json(path, attempts)
        return float(attempts["seconds"])

    def _data_fingerprint(self) -> str:
        patterns = [self.flags[name] for name in _DATA_FLAGS if name in self.flags]
        if folder := self.flags.get("data_dir"):
            patterns += [join_list([os.path.join(folder, name)]) for name in _DATA_NAMES]
        return fingerprint_of_items(map(_fingerprints, patterns))

    def _earlier_attempts(self) -> dict[str, Any]:
        """Returns their flags and seconds. If they left no model, a flag can still be corrected."""
        folder = self.options.output_dir
        has_result = filesystem.exists(self._outcome_file) or RunFolder(folder).holds_model()
        return read_optional_json(folder, _ATTEMPTS_FILE) if has_result else {}

    @property
    def _outcome_file(self) -> str:
        stop = getattr(self.options, "stop_at_step", None)
        name = f"outcome-{stop}.json" if stop else "outcome.json"
        return os.path.join(self.options.output_dir, name)


def mean_or_worst(outcomes: Iterable[Outcome]) -> float:
    """Returns the mean score. NaN, the correlation of a constant prediction, counts as worst."""
    mean = statistics.fmean(each.percent() for each in outcomes)
    return -math.inf if math.isnan(mean) else mean


def check_folders(runs: Iterable[Run]) -> None:
    """Refuses, before any work, a folder that was begun with other flags or data."""
    _fingerprints.cache_clear()
    for each in runs:
        each.stored_outcome()


@functools.cache
def _fingerprints(patterns: str) -> list[str]:
    with contextlib.suppress(InputError):  # The run itself says what is missing.
        return list(map(fingerprint_of_file, expand_globs(patterns, "", enters_folders=True)))
    return []


def _with_flag(name: str, flags: dict[str, Any]) -> str:
    return f"with --{name}={flags[name]}" if name in flags else f"without --{name}"


def launch(call: Invocation) -> None:
    """Runs the command in a new process, since TensorFlow never frees what it has compiled."""
    start = f"import sys; sys.path[:0] = {[IMPORT_ROOT]}; import bertkit; sys.exit(bertkit.main())"
    # -P keeps a user's own data.py from hiding ours.
    line = [sys.executable, "-P", "-c", start, call.command.name, *call.argv()]
    with deferred_signals() as signals, subprocess.Popen(line, env=users_environment()) as process:
        while process.poll() is None and not signals:
            time.sleep(_SECONDS_BETWEEN_POLLS)
        # It saves a checkpoint first. On Windows this would kill it, and it gets Ctrl-C as we do.
        if signals and sys.platform != "win32":
            process.terminate()
    if signals:
        raise Interrupted(signals, "the finished runs")
    if (status := process.returncode) < 0:
        raise InputError(f"the run was ended by {signal.Signals(-status).name}.")
    if status:
        raise InputError("that run failed. Finished runs are kept, and the same command goes on.")
