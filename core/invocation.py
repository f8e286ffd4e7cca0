"""Running a command: for the command line, for Python, and for another command."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, Self

from core import permissions
from core.errors import InputError, cause_of, log
from core.flags import as_arguments, parse
from core.lazy_import import import_by_name
from core.options import Command, Options
from core.process_settings import leaving_the_tpu_alone

Flags = dict[str, object]

_MEMORY_FLAGS = {
    "gradient_accumulation_steps": "raise",
    "recompute_activations": "pass",
    "eval_batch_size": "lower",
    "predict_batch_size": "lower",
    "batch_size": "lower",
    "max_seq_length": "lower",
}


@dataclasses.dataclass
class Invocation:
    """A command that another one runs. The user's flags win over the caller's defaults.

    A value of None leaves its flag out, and a list stands for a comma list.
    """

    command: Command
    user_flags: Mapping[str, object]
    defaults: Flags = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := sorted(self.user_flags.keys() - self.command.options_type.specs().keys()):
            name = self.command.name
            raise InputError(
                f"--{unknown[0]} is not a flag of {name}.\n`bertkit {name} --help` lists them."
            )

    def __str__(self) -> str:
        return shlex.join(["bertkit", self.command.name, *self.argv()])

    def with_defaults(self, flags: Flags) -> Self:
        return dataclasses.replace(self, defaults=self.defaults | flags)

    def argv(self, **overrides: object) -> list[str]:
        """Returns the command's arguments. The keywords win even over the user's flags."""
        flags = {**self.defaults, **self.user_flags, **overrides}
        return as_arguments(self.command.options_type, flags)

    def options(self, **overrides: object) -> Any:
        """Returns `argv` parsed and checked, as the command's own class of options."""
        return parse(self.command.options_type, self.argv(**overrides))

    def run(self) -> dict[str, float]:
        """Prints the command line, and runs it in this process."""
        log.info("\n$ %s", self)
        return execute(self.command, self.options())


def execute(command: Command, options: Options) -> dict[str, float]:
    """Runs the command, and returns its scores if it has any."""
    with working(command, options):
        return import_by_name(command.function)(options) or {}


@contextlib.contextmanager
def working(command: Command, options: Options) -> Iterator[None]:
    """Surrounds a command's work. A failure of the disk or the memory becomes an InputError."""
    try:
        with leaving_the_tpu_alone(command.starts_runs), permissions.restricted_by(set()):
            yield
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{place}{cause_of(error)}") from error
    except Exception as error:
        kind = type(error).__name__  # By name, since TensorFlow may not be loaded.
        if isinstance(error, MemoryError) or kind == "ResourceExhaustedError":
            specs = options.specs()
            ways = [f"{verb} --{name}" for name, verb in _MEMORY_FLAGS.items() if name in specs]
            way_out = f" To need less, {', or '.join(ways)}." if ways else ""
            raise InputError(f"out of memory.{way_out}") from error
        raise
