"""Programs in processes of their own: fresh ones, and forks that have TensorFlow imported."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from core.process_settings import users_environment

ROOT = Path(__file__).parent.parent

# The server imports these once and runs no operation, so a fork can still choose its devices.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tensorflow", "keras", "training.job", "tests.processes"])
_started = []


class Fork:
    """As much of subprocess.Popen as the tests use. Standard error goes to `stdout` too."""

    def __init__(self, program, arguments, environment):
        reader, writer = _FORKS.Pipe(duplex=False)
        with reader, writer:
            job = program, arguments, environment, writer
            self._process = _FORKS.Process(target=_run_in_fork, args=job)
            self._process.start()
            self.stdout = os.fdopen(os.dup(reader.fileno()))

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self, timeout):
        with ThreadPoolExecutor(1) as reader, self.stdout:
            output = reader.submit(self.stdout.read)
            self._process.join(timeout)
            self.kill()
            return output.result(), None


def _run_in_fork(program, arguments, environment, output):
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    os.chdir(ROOT)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["-c", *arguments]
    exec(program, {"__name__": "__main__"})


def start_program(program, *arguments, env=None, fresh=False):
    """A fork saves seconds. A fresh process starts and ends as a user's does."""
    arguments = [str(argument) for argument in arguments]
    if fresh:
        process = subprocess.Popen(
            [sys.executable, "-c", program, *arguments],
            cwd=ROOT,
            env=users_environment() | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    else:
        process = Fork(program, arguments, os.environ | (env or {}))
    _started.append(process)
    return process


def kill_leftovers():
    """A test that fails may leave a process waiting for another."""
    while _started:
        _started.pop().kill()
