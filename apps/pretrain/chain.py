"""Running commands one after another, each once, against a clock that survives interruptions.

Every command's scores and time are kept. So a second start goes through the finished commands
without running them, takes the same decisions from their results, and goes on from there.
"""

import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from core import filesystem, stopwatch
from core.errors import log
from core.files import differences, write_json
from core.invocation import Invocation
from core.json_text import read_json
from model_io.checkpoints import STATE_FILE

_STATE_FILE = "pretrain.json"
# The shares of the run at which it stops to count.
_RECOUNTS = (0.45, 0.8)
# A shorter run would spend too much of its time on starting again.
_MIN_STARTS_IN_A_LONG_RUN = 30
_MIN_STEPS = 10


class Finished(NamedTuple):
    scores: dict[str, float]
    seconds: float


class Chain:
    """Runs a job's commands. `changed` names what an earlier start of the `job` had otherwise."""

    def __init__(self, folder: str, job: dict[str, str], as_in_0_1: dict[str, str]) -> None:
        self.seconds = 0.0
        self._count = 0
        self._folder = folder
        self._path = os.path.join(folder, _STATE_FILE)
        self.is_new = not filesystem.exists(self._path)
        self._state: dict[str, Any] = {"job": job, "finished": {}, "begun": {}}
        if not self.is_new:
            self._state = read_json(self._path)
        self.changed = set(differences(self._state["job"], job, as_in_0_1))
        self._state["job"] = job
        # What passed before the first command counts as part of it.
        self._last_end = time.time() - stopwatch.seconds()

    def run(self, call: Invocation) -> Finished:
        # The folder may be named otherwise next time, so commands are known by their place.
        key = str(self._count)
        self._count += 1
        if key in self._state["finished"]:
            log.info("\nDone before: %s", call)
        else:
            self._state["finished"][key] = self._execute(key, call)
            self.save()
        finished = Finished(*self._state["finished"][key])
        self.seconds += finished.seconds
        return finished

    def forget_the_rest(self) -> None:
        """Has the commands from here on run again, though an earlier start finished them."""
        finished = self._state["finished"].items()
        self._state["finished"] = {key: each for key, each in finished if int(key) < self._count}
        self._state["begun"] = {}

    def _execute(self, key: str, call: Invocation) -> Finished:
        # Backdated by what earlier tries achieved, so the time is that of an unbroken command.
        begun = self._last_end - self._seconds_kept(key)
        self._state["begun"] = {key: {"start": begun, "resumed": self._last_end}}
        self.save()
        stopwatch.start()
        scores = call.run()
        self._last_end = time.time()
        return Finished(scores, self._last_end - begun)

    def _seconds_kept(self, key: str) -> float:
        """Returns an interrupted command's time up to its last checkpoint. The rest is redone."""
        earlier = self._state["begun"].get(key)
        if earlier is None:
            return 0.0
        path = os.path.join(self._folder, STATE_FILE)
        saved = filesystem.size_and_time(path)[1] / 1e9 if filesystem.exists(path) else 0.0
        return max(saved, earlier["resumed"]) - earlier["start"]

    def save(self) -> None:
        write_json(self._path, self._state)


class Speed(NamedTuple):
    start_seconds: float
    step_seconds: float

    def steps_in(self, seconds: float, num_starts: int) -> int:
        stepping = seconds - num_starts * self.start_seconds
        return max(_MIN_STEPS, int(stepping / self.step_seconds))


def train_for(
    seconds: float, speed: Speed, max_steps: int, train: Callable[[int, int | None], Finished]
) -> tuple[Finished, int]:
    """Trains for so many seconds. The speed drifts, so the steps left are counted again.

    `train(total, stop)` goes on up to a stop, or to the end. Returns its result and the steps.
    """
    is_long = seconds > _MIN_STARTS_IN_A_LONG_RUN * speed.start_seconds
    shares = _RECOUNTS if is_long else ()
    done = 0
    for number, share in enumerate(shares):
        total = min(max_steps, done + speed.steps_in(seconds, len(shares) + 1 - number))
        stop = round(share * total)
        if stop > done and total < max_steps:
            part = train(total, stop)
            stepping = max(part.seconds - speed.start_seconds, part.seconds / 2)
            speed = speed._replace(step_seconds=stepping / (stop - done))
            seconds, done = seconds - part.seconds, stop
    total = min(max_steps, done + speed.steps_in(seconds, 1))
    return train(total, None), total
