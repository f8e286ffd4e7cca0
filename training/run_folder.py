"""A run's `output_dir`: who may write to it, its checkpoints, and the model it ends with."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from core import filesystem, permissions
from core.errors import log
from core.files import locked, make_folder
from model_io import checkpoints
from model_io.checkpoints import Checkpoint, load_weights
from model_io.metadata import WEIGHTS_PREFIX, ModelMetadata
from model_io.model_spec import ModelSpec
from modeling.types import Variable
from training.run_state import RunState

_CHECKPOINTS_KEPT = 5
_CHECKPOINT_NAME = re.compile(r"model\.ckpt-(\d+)")


class RunFolder:
    def __init__(self, path: str) -> None:
        self.path = path
        self._writing: Future[None] | None = None

    def prefix(self, step: int) -> str:
        return os.path.join(self.path, f"model.ckpt-{step}")

    def saved_steps(self) -> list[int]:
        names = map(os.path.basename, checkpoints.prefixes_in(self.path))
        return sorted(int(match[1]) for match in map(_CHECKPOINT_NAME.fullmatch, names) if match)

    def claimed(self, is_chief: bool) -> contextlib.AbstractContextManager[None]:
        """The chief creates the folder, and keeps other runs out while in this context."""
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
        """At its end every checkpoint is written."""
        try:
            yield
        finally:
            self._wait_for_writing()

    def save(
        self, variables: Mapping[str, Variable], state: RunState, spare_best: bool, meanwhile: bool
    ) -> None:
        """With `meanwhile`, it returns once the values are copied, and a thread writes them."""
        self._wait_for_writing()
        if not meanwhile:
            self._write(variables, state, spare_best)
            return
        thread = ThreadPoolExecutor(1)
        copies = checkpoints.copied_to_host(variables), dataclasses.replace(state)
        self._writing = thread.submit(self._write, *copies, spare_best)
        thread.shutdown(wait=False)

    def _wait_for_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    @permissions.restricted_by(None)
    def _write(self, variables: Mapping[str, Variable], state: RunState, spare_best: bool) -> None:
        checkpoints.save(self.prefix(state.step), {**variables, **state.tensors()})
        # Any later checkpoint is one that could not be restored.
        steps = [step for step in self.saved_steps() if step <= state.step]
        kept = set(steps[-_CHECKPOINTS_KEPT:])
        if spare_best:
            kept.add(state.best_step)
        checkpoints.write_state(self.path, [self.prefix(step) for step in steps if step in kept])
        for step in set(steps) - kept:
            checkpoints.remove(self.prefix(step))

    @permissions.restricted_by(None)
    def finish(self, weights: Mapping[str, Variable], metadata: ModelMetadata, step: int) -> None:
        """Leaves a model laid out like the original's releases. The card, written last, says so."""
        tensors = {**weights, "global_step": np.array(step)}
        checkpoints.save(os.path.join(self.path, WEIGHTS_PREFIX), tensors)
        dataclasses.replace(metadata, global_step=step).write(self.path)

    def remove_checkpoints(self) -> None:
        """Leaves the finished model alone. The run can then not be continued."""
        for step in self.saved_steps():
            checkpoints.remove(self.prefix(step))
        if filesystem.exists(state_file := os.path.join(self.path, checkpoints.STATE_FILE)):
            filesystem.remove(state_file)

    def holds_model(self) -> bool:
        has_safetensors = filesystem.exists(os.path.join(self.path, "model.safetensors"))
        return has_safetensors or bool(checkpoints.prefixes_in(self.path))
