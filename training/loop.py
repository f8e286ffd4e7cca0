"""The training loop, for every task."""

import itertools
import math
import time
from collections.abc import Callable, Iterator

from core.errors import InputError, log
from core.interrupts import Interrupted, deferred_signals
from core.progress import Progress
from core.shared_options import TrainingOptions
from devices.replicas import Devices
from inference.evaluation import Scores, shown
from model_io.checkpoints import Checkpoint, load_weights
from modeling.task_model import TaskModel
from training.input_pipeline import InputPipeline, PerReplicaBatches
from training.metrics_log import Meter, MetricsLog
from training.plan import Plan
from training.run_folder import RunFolder, RunState
from training.step import StepResult, TrainingStep

# A GPU is waited for once in so many steps.
_STEPS_PER_GPU_CALL = 10


def max_steps_per_call(model: TaskModel, devices: Devices, options: TrainingOptions) -> int:
    """Returns how many steps the devices are handed before they are waited for."""
    if devices.needs_static_shapes:
        return options.iterations_per_loop
    # In float16 each step's loss scale depends on the step before.
    is_queued = devices.kind == "GPU" and model.compute_dtype != "float16"
    return _STEPS_PER_GPU_CALL if is_queued else 1


class Trainer:
    """Runs a plan's steps, dev scores and checkpoints. Of several workers, the chief writes."""

    def __init__(
        self,
        model: TaskModel,
        devices: Devices,
        options: TrainingOptions,
        plan: Plan,
        score_dev: Callable[[], Scores],
    ) -> None:
        self._score_dev = score_dev
        self._model = model
        self._devices = devices
        self._options = options
        self._plan = plan
        self._keep_best = bool(plan.validation and plan.validation.keep_best)
        self._folder = RunFolder(options.output_dir)
        self._pipeline = InputPipeline(plan.stream, model.config, options, devices, plan.num_steps)
        self._step = TrainingStep(model, devices, options, plan.schedule, self._pipeline)
        self._state: RunState = self._folder.restore(model.named_weights(), self._step.slots())
        self._saved_step = self._state.step
        if self._keep_best and self._state.best_step not in self._folder.saved_steps():
            self._state.forget_scores()  # They are from before --keep_best, and have no weights.
        if not devices.all_have(self._state.step):
            raise InputError(
                f"the workers find different checkpoints in {self._folder.path}. "
                "--output_dir must be one folder that all of them can read."
            )
        self.metrics = MetricsLog(options.output_dir, self._state.step, devices.is_chief)

    def train(self) -> int:
        """Trains to the end, and leaves the model with the weights to keep. Returns their step."""
        state, plan = self._state, self._plan
        if state.step:
            log.info("Resuming from %s.", self._folder.prefix(state.step))
        steps = f"{plan.num_steps:,} steps of {self._options.train_batch_size}"
        how = ", compiled with XLA" if self._pipeline.compiles else ""
        log.info(f"Training on {len(plan.stream):,} examples: {steps}{how}.")
        self._run_steps()
        step = state.step
        if self._keep_best and state.best_step not in (0, step):
            step = state.best_step
            best = Checkpoint(self._folder.prefix(step))
            load_weights(best, self._model.named_weights(), best.prefix)
            log.info("Keeping the weights of step %d, which scored best.", step)
        return step

    def _run_steps(self) -> None:
        state = self._state
        meter = Meter(self.metrics, self._plan.num_steps)
        progress = Progress("Training", self._plan.num_steps, "steps", state.step)
        must_stop = False
        max_size = max_steps_per_call(self._model, self._devices, self._options)
        packed = self._pipeline.ahead(range(state.step, self._plan.num_steps), max_size)
        with progress, deferred_signals() as signals, self._folder.saving():
            for size in self._call_sizes(max_size):
                if self._has_run_out_of_patience():
                    log.info("Stopping early: no better score since step %d.", state.best_step)
                    break
                steps = list(itertools.islice(packed, size))
                started = time.monotonic()
                results = self._learn(steps, bool(signals))
                num_tokens = sum(map(self._pipeline.num_tokens, steps))
                meter.add(state.step, results, num_tokens, time.monotonic() - started)
                progress.update(state.step, meter.status)
                self._validate()
                # Workers must all stop at one step, so they heed only what the step has summed.
                is_alone = not self._devices.has_workers
                must_stop = bool(results[-1].signals or (signals and is_alone))
                if must_stop:
                    break
                if state.step % self._options.save_checkpoints_steps == 0:
                    self._save()
            self._save()
        self._devices.wait_for_all()  # Until the chief has written, no worker may leave.
        if must_stop or (signals and not self._devices.has_workers):
            raise Interrupted(signals, self._folder.prefix(state.step))
        meter.summarize(state.step)

    def _call_sizes(self, max_size: int) -> Iterator[int]:
        """Yields the steps in each call to the devices, which ends where a save or score is due.

        Calls start short and double, so that the devices do not wait for the first to be packed.
        """
        options, validation = self._options, self._plan.validation
        first = start = self._state.step
        for end in range(first + 1, self._plan.num_steps + 1):
            is_due = end % options.save_checkpoints_steps == 0 or end == self._plan.num_steps
            is_full = end - start >= min(max_size, start - first)
            if is_due or is_full or (validation and validation.is_due(end)):
                yield end - start
                start = end

    def _learn(self, steps: list[PerReplicaBatches], has_signal: bool) -> list[StepResult]:
        state = self._state
        is_scaled = self._model.compute_dtype == "float16"
        while True:
            scale = state.loss_scale if is_scaled else 1.0
            results = self._step(steps, state.step, scale, has_signal)
            is_finite = [math.isfinite(result.gradient_norm + result.loss) for result in results]
            if not all(is_finite) and scale <= 1:
                raise InputError(
                    "the loss or its gradient is not finite at step "
                    f"{state.step + is_finite.index(False) + 1}. Lower --learning_rate, or use "
                    "--precision=float32. Earlier checkpoints are untouched."
                )
            if is_scaled:
                state.note_overflow(not all(is_finite))
            if all(is_finite):  # Else the same batch goes again, at a lower scale.
                state.step += len(results)
                return results

    def _validate(self) -> None:
        validation, state = self._plan.validation, self._state
        if validation is None:
            return
        # The caller scores the finished model, so the last step's score matters only as a rival.
        is_last = state.step == self._plan.num_steps
        if not (self._keep_best if is_last else validation.is_due(state.step)):
            return
        scores = self._score_dev()
        scores.pop("loss", None)  # In the log, that is the training loss.
        self.metrics.write(state.step, scores)
        log.info("Step %d: %s", state.step, shown(scores))
        if validation.metric and state.note_score(scores[validation.metric]) and self._keep_best:
            self._save()

    def _has_run_out_of_patience(self) -> bool:
        patience = self._plan.validation.patience if self._plan.validation else 0
        return 0 < patience <= self._state.scores_since_best

    def _save(self) -> None:
        self.metrics.flush()  # A resumed run would not log these steps again.
        if self._state.step == self._saved_step:
            return
        if self._devices.is_chief:
            variables = self._model.named_weights() | self._step.slots()
            # On a CPU, a background write would cost a second copy of everything, and a core.
            in_background = self._devices.kind != "CPU"
            self._folder.save(variables, self._state, self._keep_best, in_background)
        self._devices.wait_for_all()
        self._saved_step = self._state.step
