"""The training loop, for every task."""

import concurrent.futures
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping

from data.errors import InputError, log
from data.order import ExampleStream
from data.packing import Batch
from model_io.blueprint import Blueprint
from model_io.checkpoints import Checkpoint
from model_io.model_card import ModelCard
from model_io.source import load_weights
from modeling.task_models import TaskModel
from options.common import TrainingOptions
from training.devices import Devices
from training.feeding import Feeder
from training.interrupts import Interrupted, deferred_signals
from training.metrics_log import MetricsLog
from training.optimizer import WarmupThenDecay
from training.progress import Progress, duration
from training.run_folder import RunFolder
from training.run_state import RunState
from training.step import StepResult, TrainingStep

_STEPS_IN_A_LOG_ENTRY = 10


@dataclasses.dataclass(frozen=True)
class Validation:
    """Scoring held-out data during training. A higher `metric` is better."""

    score: Callable[[], Mapping[str, float]]
    steps: Callable[[int], bool]
    metric: str | None = None
    keep_best: bool = False
    patience: int = 0


@dataclasses.dataclass(frozen=True)
class Plan:
    """What a run learns from and for how long, and how its model is described on disk."""

    stream: ExampleStream
    num_steps: int
    schedule: WarmupThenDecay
    blueprint: Blueprint
    card: ModelCard
    validation: Validation | None = None


class Trainer:
    def __init__(
        self, model: TaskModel, devices: Devices, options: TrainingOptions, plan: Plan
    ) -> None:
        self._model = model
        self._options = options
        self._plan = plan
        self._keep_best = bool(plan.validation and plan.validation.keep_best)
        self._folder = RunFolder(options.output_dir)
        self._feeder = Feeder(plan.stream, model.config, options, devices, plan.num_steps)
        self._step = TrainingStep(
            model, devices, plan.schedule, options.random_seed, self._feeder.compiles
        )
        self._variables = model.named_weights() | self._step.slots()
        self._state: RunState = self._folder.restore(self._variables)
        self._saved_step = self._state.step
        self._folder.begin(plan.blueprint, plan.card)
        self.metrics = MetricsLog(options.output_dir, self._state.step)

    def train(self) -> int:
        """Trains to the end and leaves the model folder. Returns the step of its weights."""
        state, plan = self._state, self._plan
        if state.step:
            log.info("Resuming from %s.", self._folder.prefix(state.step))
        log.info(
            "Training on %s examples: %s steps of %d%s.",
            *(f"{len(plan.stream):,}", f"{plan.num_steps:,}", self._options.train_batch_size),
            ", compiled with XLA" if self._feeder.compiles else "",
        )
        self._run_steps()
        self._save()
        step = state.step
        if self._keep_best and state.best_step not in (0, step):
            step = state.best_step
            best = Checkpoint(self._folder.prefix(step))
            load_weights(best, self._model.named_weights(), best.prefix)
            log.info("Keeping the weights of step %d, which scored best.", step)
        self._folder.finish(self._model.named_weights(), plan.card, step)
        log.info("The model is in %s.", self._folder.path)
        return step

    def _run_steps(self) -> None:
        state = self._state
        speed = _Speed()
        recent: list[StepResult] = []
        progress = Progress("Training", self._plan.num_steps, "steps", state.step)
        with progress, deferred_signals() as signals:
            for shares, num_tokens in self._batches():
                if self._has_run_out_of_patience():
                    log.info("Stopping early: no better score since step %d.", state.best_step)
                    break
                started = time.monotonic()
                recent.append(self._learn(shares))
                speed.add(num_tokens, time.monotonic() - started)
                loss = statistics.fmean(result.loss for result in recent)
                progress.update(state.step, f"loss {loss:.4f}, {speed.recent():,.0f} tokens/s")
                if state.step % _STEPS_IN_A_LOG_ENTRY == 0 or state.step == self._plan.num_steps:
                    figures = {**recent[-1]._asdict(), "loss": loss}
                    self.metrics.write(state.step, {**figures, "tokens_per_second": speed.recent()})
                    recent = []
                self._validate()
                if signals or state.step % self._options.save_checkpoints_steps == 0:
                    self._save()
                if signals:
                    raise Interrupted(signals[0], self._folder.prefix(state.step))
        if speed.seconds:
            rate = f"{speed.tokens / speed.seconds:,.0f}"
            log.info(
                "Trained to step %d in %s, at %s tokens/s.",
                state.step,
                duration(speed.seconds),
                rate,
            )

    def _batches(self) -> Iterator[tuple[list[Batch], int]]:
        """Each step's input, packed while the step before it runs."""
        steps = range(self._state.step, self._plan.num_steps)
        with concurrent.futures.ThreadPoolExecutor(1) as packer:
            upcoming = packer.submit(self._feeder, steps.start)
            for step in steps:
                ready, upcoming = upcoming, packer.submit(self._feeder, step + 1)
                yield ready.result()

    def _learn(self, shares: list[Batch]) -> StepResult:
        state = self._state
        is_scaled = self._model.compute_dtype == "float16"
        while True:
            result = self._step(shares, state.step, state.loss_scale if is_scaled else 1.0)
            overflowed = not math.isfinite(result.gradient_norm + result.loss)
            if overflowed and not (is_scaled and state.loss_scale > 1):
                raise InputError(
                    f"the loss or its gradient is not finite at step {state.step + 1}. Lower "
                    "--learning_rate, or use --precision=float32. Earlier checkpoints are untouched."
                )
            if is_scaled:
                state.note_overflow(overflowed)
            if not overflowed:  # Else the same batch goes again, at a lower scale.
                state.step += 1
                return result

    def _validate(self) -> None:
        validation, state = self._plan.validation, self._state
        if validation is None:
            return
        # The caller scores the finished model, so the last step's score matters only as a rival.
        is_due = (
            self._keep_best if state.step == self._plan.num_steps else validation.steps(state.step)
        )
        if not is_due:
            return
        scores = validation.score()
        self.metrics.write(state.step, scores)
        shown = ", ".join(f"{name} {value:.4g}" for name, value in sorted(scores.items()))
        log.info("Step %d: %s", state.step, shown)
        if validation.metric and state.note_score(scores[validation.metric]) and self._keep_best:
            self._save()

    def _has_run_out_of_patience(self) -> bool:
        patience = self._plan.validation.patience if self._plan.validation else 0
        return 0 < patience <= self._state.scores_since_best

    def _save(self) -> None:
        if self._state.step != self._saved_step:
            self._folder.save(self._variables, self._state, spare_best=self._keep_best)
            self._saved_step = self._state.step


class _Speed:
    """Real tokens a second, over the time spent in steps."""

    def __init__(self) -> None:
        self.tokens = 0
        self.seconds = 0.0
        self._latest: list[tuple[int, float]] = []

    def add(self, tokens: int, seconds: float) -> None:
        self.tokens += tokens
        self.seconds += seconds
        self._latest = [*self._latest[1 - _STEPS_IN_A_LOG_ENTRY :], (tokens, seconds)]

    def recent(self) -> float:
        tokens, seconds = map(sum, zip(*self._latest, strict=True))
        return float(tokens / seconds)
