"""The `bertkit` command and the scripts: flags in, and an exit status out."""

import contextlib
import inspect
import os
import sys
from collections.abc import Sequence

from cli.commands import all_commands, find_command
from cli.console import import_tensorflow_quietly, leaving_the_tpu_alone, showing_messages
from core import filesystem, permissions, stopwatch
from core.errors import InputError, cause_of, log
from core.flags import HELP_FLAGS, describe, parse
from core.lazy_import import import_by_name
from core.options import Command, Options

_MEMORY_FLAGS = {
    "gradient_accumulation_steps": "raise",
    "recompute_activations": "pass",
    "eval_batch_size": "lower",
    "predict_batch_size": "lower",
    "batch_size": "lower",
    "max_seq_length": "lower",
}


def run_script(name: str) -> int:
    return run_command(find_command(name), sys.argv[1:])


def dispatch(arguments: Sequence[str], version: str) -> int:
    if not arguments or arguments[0] in HELP_FLAGS | {"help"}:
        lines = ["usage: bertkit COMMAND [--flag=value ...]", ""]
        for name, command in all_commands().items():
            summary, _, _ = (command.options_type.__doc__ or "").partition("\n")
            lines.append(f"  {name:<24}{summary}")
        return _show("\n".join([*lines, "", "`bertkit COMMAND --help` lists its flags."]))
    if arguments[0] == "--version":
        return _show(f"bertkit {version}")
    try:
        command = find_command(arguments[0])
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return run_command(command, arguments[1:])


def run_command(command: Command, arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    stopwatch.start()
    if HELP_FLAGS.intersection(arguments):
        description = inspect.getdoc(command.options_type)
        return _show(f"{description}\n\nFlags:\n{describe(command.options_type)}")
    with showing_messages(), _tpu_access(command):
        try:
            options = parse(command.options_type, arguments)
            if _needs_tensorflow(command, options) or any(map(filesystem.is_remote, arguments)):
                import_tensorflow_quietly()
            execute(command, options)
            return _show("", end="")  # What is still buffered can fail too.
        except InputError as error:
            log.error("%s", error)
            return 1
        except KeyboardInterrupt as interrupt:
            log.info("%s", str(interrupt) or "Stopped.")
            return getattr(interrupt, "exit_status", 130)
        except BrokenPipeError:
            return _stop_writing()


def execute(command: Command, options: Options) -> dict[str, float]:
    """Does the work, and returns the scores if there are any."""
    try:
        with _tpu_access(command), permissions.restricted_by(set()):
            return import_by_name(command.function)(options) or {}
    except BrokenPipeError:
        raise
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{place}{cause_of(error)}") from error
    except Exception as error:
        kind = type(error).__name__  # By name, since TensorFlow may not be loaded.
        if isinstance(error, MemoryError) or kind == "ResourceExhaustedError":
            raise InputError(f"out of memory.{_ways_to_need_less(options)}") from error
        raise


def _needs_tensorflow(command: Command, options: Options) -> bool:
    if models := list(filter(None, map(options.explicit, command.model_flags))):
        from model_io.exported import is_export

        return any(filesystem.is_remote(name) or not is_export(name) for name in models)
    return command.needs_tensorflow


def _tpu_access(command: Command) -> contextlib.AbstractContextManager[None]:
    return leaving_the_tpu_alone() if command.starts_runs else contextlib.nullcontext()


def _show(text: str, end: str = "\n") -> int:
    """Prints the text, and returns the exit status."""
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        return _stop_writing()
    except OSError as error:
        print(f"error: cannot write the output: {cause_of(error)}", file=sys.stderr)
        _stop_writing()
        return 1
    return 0


def _stop_writing() -> int:
    """Whoever read the output has had enough, as `head` does."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141


def _ways_to_need_less(options: Options) -> str:
    ways = [f"{verb} --{name}" for name, verb in _MEMORY_FLAGS.items() if hasattr(options, name)]
    return f" To need less, {', or '.join(ways)}." if ways else ""
