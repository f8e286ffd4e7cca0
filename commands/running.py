"""Running a command: flags, the work, and an exit status."""

import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from typing import Generic

from commands.console import import_tensorflow_quietly, showing_messages
from commands.flags import HELP_FLAGS, OptionsT, describe, parse
from core import stopwatch
from core.errors import InputError, log

_MEMORY_FLAGS = {
    "gradient_accumulation_steps": "raise",
    "recompute_activations": "pass",
    "eval_batch_size": "lower",
    "predict_batch_size": "lower",
    "batch_size": "lower",
    "max_seq_length": "lower",
}


@dataclasses.dataclass(frozen=True)
class Command(Generic[OptionsT]):
    """`run` imports what it needs when called, so that --help does not wait for TensorFlow."""

    description: str | None
    options_type: type[OptionsT]
    run: Callable[[OptionsT], dict[str, float] | None]

    def main(self, arguments: Sequence[str] | None = None) -> int:
        """Runs with these arguments, or the process's, and returns the exit status."""
        stopwatch.start()
        arguments = sys.argv[1:] if arguments is None else arguments
        if HELP_FLAGS.intersection(arguments):
            print(f"{(self.description or '').strip()}\n\nFlags:\n{describe(self.options_type)}")
            return 0
        with showing_messages():
            try:
                options = parse(self.options_type, arguments)
                import_tensorflow_quietly()
                self.execute(options)
            except InputError as error:
                log.error("%s", error)
                return 1
            except KeyboardInterrupt as interrupt:
                log.info("%s", str(interrupt) or "Stopped.")
                return getattr(interrupt, "exit_status", 130)
            except BrokenPipeError:  # Whoever read the output has had enough, as `head` does.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 141
        return 0

    def execute(self, options: OptionsT) -> dict[str, float]:
        """Does the work, and returns the scores if there are any."""
        from tensorflow import errors

        from core.text import stating_encoding

        try:
            with stating_encoding(getattr(options, "encoding", None)):
                return self.run(options) or {}
        except (MemoryError, errors.ResourceExhaustedError) as error:
            flags = self.options_type.specs()
            ways = [f"{verb} --{name}" for name, verb in _MEMORY_FLAGS.items() if name in flags]
            way_out = f" To need less, {', or '.join(ways)}." if ways else ""
            raise InputError(f"out of memory.{way_out}") from error
        except (errors.PermissionDeniedError, errors.UnimplementedError) as error:
            # A file that may not be read, or a path with a scheme that TensorFlow lacks.
            if error.op is not None or error.node_def is not None:
                raise
            raise InputError(error.message) from error
