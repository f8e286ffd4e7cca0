"""One run of an experiment: checked early, made in a process of its own, and made only once."""

import dataclasses
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from cli.console import users_environment
from core import filesystem
from core.errors import InputError, log
from core.files import make_folder, write_json
from core.flags import parse
from core.interrupts import Interrupted, deferred_signals
from core.json_text import read_json
from core.lazy_import import IMPORT_ROOT, PACKAGE_PREFIX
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
# A run's flags, and the seconds that all its attempts have taken.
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
        """For SQuAD 2.0 it is the F1 at the best threshold, which the paper tunes on dev."""
        return "best_f1" if "best_f1" in self.scores else str(self.settings["main_metric"])

    def percent(self, metric: str | None = None) -> float:
        """A score, by default the task's main one. SQuAD's alone are not fractions."""
        unit = 1 if self.task == "SQuAD" else 100
        return unit * self.scores[metric or self.metric]


@dataclasses.dataclass(frozen=True)
class Run:
    script: str
    options: TrainingOptions

    @classmethod
    def of(cls, script: str, arguments: Sequence[str], **flags: object) -> Self:
        """A training run. The keywords win over the arguments, and None unsets a flag."""
        explicit = [f"--{name}={'' if value is None else value}" for name, value in flags.items()]
        options = parse(task_commands()[script].options_type, [*arguments, "--do_train", *explicit])
        assert isinstance(options, TrainingOptions)
        if options.dry_run:
            raise InputError(f"--dry_run estimates one run. Pass it to {script} itself.")
        return cls(script, options)

    @property
    def flags(self) -> dict[str, Any]:
        return {name: getattr(self.options, name) for name in sorted(self.options.given)}

    def stored_outcome(self) -> Outcome | None:
        """The outcome if the run is finished. A folder that was begun otherwise is an error."""
        earlier, now = self._earlier_attempts(), self.flags
        before = earlier["flags"] if earlier else now
        # Leaving a flag out is not always the same as giving its default.
        for name in sorted({*before, *now} - HARMLESS_FLAGS):
            if before.get(name) != now.get(name):
                raise InputError(
                    f"{self.options.output_dir} was run {_as_typed(name, before)}, not "
                    f"{_as_typed(name, now)}. Choose another --output_dir."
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
            RunFolder(folder).remove_checkpoints()  # Each is three times the model's size.
        return outcome

    def rehearse(self) -> None:
        """Reads all the input and takes a few steps. Nothing is written."""
        self._launch("--dry_run")

    def _launch(self, *more: str) -> None:
        explicit = [f"--{name}={value}" for name, value in self.flags.items()]
        launch(self.script, [*explicit, *more])

    def _attempt(self) -> float:
        """Returns the seconds of this attempt and of those before it."""
        folder, earlier = self.options.output_dir, self._earlier_attempts()
        attempts: dict[str, Any] = (earlier or {"seconds": 0.0}) | {"flags": self.flags}
        log.info("\n%s in %s", self.script, folder)
        make_folder(folder)
        write_json(path := os.path.join(folder, _ATTEMPTS_FILE), attempts)
        started = time.monotonic()
        try:
            self._launch()
        finally:
            attempts["seconds"] += time.monotonic() - started
            write_json(path, attempts)
        return float(attempts["seconds"])

    def _earlier_attempts(self) -> dict[str, Any] | None:
        """Those that left nothing do not count, so that a mistaken flag can be put right."""
        folder = self.options.output_dir
        path = os.path.join(folder, _ATTEMPTS_FILE)
        counts = filesystem.exists(path) and (
            filesystem.exists(self._outcome_file) or RunFolder(folder).holds_model()
        )
        return dict(read_json(path)) if counts else None

    @property
    def _outcome_file(self) -> str:
        stop = getattr(self.options, "stop_at_step", None)
        return os.path.join(self.options.output_dir, f"outcome{f'-{stop}' if stop else ''}.json")


def _as_typed(name: str, flags: dict[str, Any]) -> str:
    return f"with --{name}={flags[name]}" if name in flags else f"without --{name}"


def launch(script: str, arguments: Sequence[str]) -> None:
    """In a new process, since TensorFlow keeps all that it has compiled until its own ends."""
    start = (
        f"import sys; sys.path.insert(0, {IMPORT_ROOT!r}); "
        f"from {PACKAGE_PREFIX}cli.dispatch import run_script; "
        f"sys.exit(run_script({script!r}))"
    )
    # -P keeps a user's own data.py from hiding ours.
    line = [sys.executable, "-P", "-c", start, *arguments]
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
