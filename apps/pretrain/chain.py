"""Running commands one after another, each once, against a clock that survives interruptions.

Every command's scores and time are kept. So a second start goes through the finished commands
without running them, takes the same decisions from their results, and goes on from there.
"""

import os
import shlex
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from cli.commands import find_command
from cli.dispatch import execute
from core import filesystem, stopwatch
from core.errors import log
from core.files import write_json
from core.flags import parse
from core.json_text import read_json
from model_io.checkpoints import STATE_FILE

_STATE_FILE = "pretrain.json"


class Finished(NamedTuple):
    scores: dict[str, float]
    seconds: float


class Chain:
    def __init__(self, folder: str, job: dict[str, str]) -> None:
        """`job` holds what was asked, and `changed` names what an earlier start had otherwise."""
        self.seconds = 0.0
        self._count = 0
        self._folder = folder
        self._path = os.path.join(folder, _STATE_FILE)
        self.is_new = not filesystem.exists(self._path)
        self._state: dict[str, Any] = {"job": job, "finished": {}, "begun": {}}
        if not self.is_new:
            self._state = read_json(self._path)
        self.changed = {name for name, _ in self._state["job"].items() ^ job.items()}
        self._state["job"] = job
        # What passed before the first command counts as part of it.
        self._last_end = time.time() - stopwatch.seconds()

    def run(self, name: str, arguments: Sequence[str]) -> Finished:
        line = shlex.join(["bertkit", name, *arguments])
        # The folder may be named otherwise next time, so commands are known by their place.
        key = str(self._count)
        self._count += 1
        if key in self._state["finished"]:
            log.info("\nDone before: %s", line)
        else:
            log.info("\n$ %s", line)
            self._state["finished"][key] = self._execute(key, name, arguments)
            self._save()
        finished = Finished(*self._state["finished"][key])
        self.seconds += finished.seconds
        return finished

    def forget_the_rest(self) -> None:
        """The commands from here on run again, though an earlier start finished them."""
        finished = self._state["finished"].items()
        self._state["finished"] = {key: each for key, each in finished if int(key) < self._count}
        self._state["begun"] = {}

    def _execute(self, key: str, name: str, arguments: Sequence[str]) -> Finished:
        command = find_command(name)
        options = parse(command.options_type, arguments)
        # Backdated by what earlier tries achieved, so the time is that of an unbroken command.
        begun = self._last_end - self._seconds_kept(key)
        self._state["begun"] = {key: {"start": begun, "resumed": self._last_end}}
        self._save()
        stopwatch.start()
        scores = execute(command, options)
        self._last_end = time.time()
        return Finished(scores, self._last_end - begun)

    def _seconds_kept(self, key: str) -> float:
        """An interrupted command counts up to its last checkpoint, since the rest is done again."""
        earlier = self._state["begun"].get(key)
        if earlier is None:
            return 0.0
        path = os.path.join(self._folder, STATE_FILE)
        saved = filesystem.size_and_time(path)[1] / 1e9 if filesystem.exists(path) else 0.0
        return max(saved, earlier["resumed"]) - earlier["start"]

    def _save(self) -> None:
        write_json(self._path, self._state)
