"""A run's `output_dir`: who may write to it, its checkpoints, and the model it ends with."""

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np

from core import filesystem, permissions
from core.errors import log
from core.files import locked, make_folder
from model_io import checkpoints
from model_io.checkpoints import Checkpoint, Weights, load_weights
from model_io.metadata import WEIGHTS_PREFIX, ModelMetadata
from model_io.model_spec import ModelSpec
from modeling.types import Variable

_CHECKPOINTS_KEPT = 5
_CHECKPOINT_NAME = re.compile(r"model\.ckpt-(\d+)")
_STEPS_BEFORE_DOUBLING = 1000
# A new head may score this by chance. If it then falls to 0, patience is not yet spent.
_MAX_BY_CHANCE = 0.05


@dataclasses.dataclass
class RunState:
    """What a run remembers from step to step, besides its weights and the optimizer's moments."""

    step: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    scores_since_best: int = 0
    # In float16 the loss is multiplied by this, or small gradients would round to zero.
    loss_scale: float = 2.0**15
    steps_at_scale: int = 0

    @classmethod
    def read(cls, checkpoint: Weights) -> Self:
        """Reads the state from a checkpoint. The original's hold the step alone."""
        names = {field.name: _stored_name(field.name) for field in dataclasses.fields(cls)}
        stored = {field: name for field, name in names.items() if name in checkpoint.shapes}
        return cls(**{field: checkpoint.read(name).item() for field, name in stored.items()})

    def tensors(self) -> dict[str, np.ndarray]:
        return {_stored_name(name): np.array(value) for name, value in vars(self).items()}

    def note_score(self, score: float) -> bool:
        """Records this step's dev score, and returns whether it is the best so far."""
        # An F1 stays at 0 for a while as the loss falls, so until it rises the latest is best.
        is_best = score > self.best_score or score == self.best_score == 0
        if is_best:
            self.best_step, self.best_score, self.scores_since_best = self.step, float(score), 0
        elif score != 0 or self.best_score > _MAX_BY_CHANCE:
            self.scores_since_best += 1
        return is_best

    def forget_scores(self) -> None:
        self.best_step, self.best_score, self.scores_since_best = 0, -math.inf, 0

    def note_overflow(self, overflowed: bool) -> None:
        """Keeps the loss scale about as high as float16 allows."""
        self.steps_at_scale += 1
        if overflowed or self.steps_at_scale == _STEPS_BEFORE_DOUBLING:
            self.loss_scale *= 0.5 if overflowed else 2.0
            self.steps_at_scale = 0


def _stored_name(field: str) -> str:
    return "global_step" if field == "step" else f"run_state/{field}"


class RunFolder:
    """A run's `output_dir`, with its checkpoints named as the original's are."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._writing: Future[None] | None = None

    def prefix(self, step: int) -> str:
        return os.path.join(self.path, f"model.ckpt-{step}")

    def saved_steps(self) -> list[int]:
        names = map(os.path.basename, checkpoints.prefixes_in(self.path))
        return sorted(int(match[1]) for match in map(_CHECKPOINT_NAME.fullmatch, names) if match)

    def claimed(self, is_chief: bool) -> contextlib.AbstractContextManager[None]:
        """Creates and locks the folder. Of several workers, only the chief does."""
        if not is_chief:
            return contextlib.nullcontext()
        make_folder(self.path)
        return locked(self.path)

    @permissions.restricted_by(None)
    def begin(self, spec: ModelSpec, metadata: ModelMetadata) -> None:
        """Describes the run, so that each of its checkpoints names itself."""
        checkpoints.remove_partial_files(self.path)
        spec.write(self.path, metadata)

    def restore(self, weights: Mapping[str, Variable], slots: Mapping[str, Variable]) -> RunState:
        """Loads the newest checkpoint that is whole. With none, the run is at step 0."""
        steps = self.saved_steps()
        for step in reversed(steps):
            try:
                checkpoint = Checkpoint(self.prefix(step))
                # A weight that was frozen until now has no moments yet.
                kept = {name: slot for name, slot in slots.items() if name in checkpoint.shapes}
                load_weights(checkpoint, {**weights, **kept}, checkpoint.prefix)
                return RunState.read(checkpoint)
            except checkpoints.DamagedCheckpointError as error:
                if step == steps[0]:
                    raise
                log.warning("%s\nFalling back on the checkpoint before it.", error)
        return RunState()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Waits, at its end, until every checkpoint is written."""
        try:
            yield
        finally:
            self._wait_for_writing()

    def save(
        self,
        variables: Mapping[str, Variable],
        state: RunState,
        keep_best: bool,
        in_background: bool,
    ) -> None:
        """Writes a checkpoint. With `in_background`, a thread writes a copy of the values."""
        self._wait_for_writing()
        if not in_background:
            self._write(variables, state, keep_best)
            return
        thread = ThreadPoolExecutor(1)
        copies = checkpoints.copied_to_host(variables), dataclasses.replace(state)
        self._writing = thread.submit(self._write, *copies, keep_best)
        thread.shutdown(wait=False)

    def _wait_for_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    @permissions.restricted_by(None)
    def _write(self, variables: Mapping[str, Variable], state: RunState, keep_best: bool) -> None:
        checkpoints.save(self.prefix(state.step), {**variables, **state.tensors()})
        # Any later checkpoint is one that could not be restored.
        steps = [step for step in self.saved_steps() if step <= state.step]
        kept = set(steps[-_CHECKPOINTS_KEPT:])
        if keep_best:
            kept.add(state.best_step)
        checkpoints.write_state(self.path, [self.prefix(step) for step in steps if step in kept])
        for step in set(steps) - kept:
            checkpoints.remove(self.prefix(step))

    def finish(self, weights: Mapping[str, Variable], metadata: ModelMetadata, step: int) -> None:
        """Leaves a model laid out like the original's releases. Its metadata comes last."""
        tensors = {**weights, "global_step": np.array(step)}
        checkpoints.save(os.path.join(self.path, WEIGHTS_PREFIX), tensors)
        self.write_metadata(dataclasses.replace(metadata, global_step=step))

    @permissions.restricted_by(None)
    def write_metadata(self, metadata: ModelMetadata) -> None:
        metadata.write(self.path)

    def remove_checkpoints(self) -> None:
        """Removes the checkpoints, each thrice the model's size. The run can then not go on."""
        with contextlib.suppress(FileNotFoundError):  # Several workers may be at it.
            for step in self.saved_steps():
                checkpoints.remove(self.prefix(step))
            if filesystem.exists(state_file := os.path.join(self.path, checkpoints.STATE_FILE)):
                filesystem.remove(state_file)

    def holds_model(self) -> bool:
        has_safetensors = filesystem.exists(os.path.join(self.path, "model.safetensors"))
        return has_safetensors or bool(checkpoints.prefixes_in(self.path))
