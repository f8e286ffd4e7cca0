"""The `bertkit` command and the scripts: flags in, and an exit status out."""

import contextlib
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from typing import cast

from cli.commands import all_commands, find_command
from cli.console import import_tensorflow_quietly, showing_messages, showing_unless_logged
from core import filesystem, stopwatch
from core.errors import InputError, cause_of, log
from core.flags import HELP_FLAGS, OptionsT, describe, from_keywords, parse
from core.invocation import Flags, execute, working
from core.lazy_import import import_by_name
from core.options import Command, Options
from core.process_settings import configure_process, import_tensorflow, leaving_the_tpu_alone

# From Python, these flags may hold a table in memory.
_TABLE_FLAGS = ("train_file", "eval_file", "predict_file", "unlabelled_file", "data_dir", "corpus")
# So may the arguments and the --input_file of these commands.
_TABLE_COMMANDS = (
    *("train", "distill", "evaluate", "check-labels"),
    *("pretrain", "prepare-corpus", "build-vocab"),
)


class _Exit(SystemExit):
    """Ends a script, and gives `bertkit.main` its result."""

    code: int


def command_line(options_type: type[OptionsT]) -> contextlib.AbstractContextManager[OptionsT]:
    """Yields a script's parsed flags, and exits with the status of the block that runs it.

    Import the run inside the block: --help and a wrong flag are then answered without TensorFlow.
    """
    [command] = (each for each in all_commands().values() if each.options_type is options_type)
    return cast(contextlib.AbstractContextManager[OptionsT], _running(command, sys.argv[1:]))


def dispatch(arguments: Sequence[str], version: str) -> int:
    """Runs the command that the first argument names, and returns the exit status."""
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
    """Runs the command, and returns the exit status."""
    try:
        with _running(command, arguments) as options:
            import_by_name(command.function)(options)
    except _Exit as stop:
        return stop.code
    return 0


@contextlib.contextmanager
def _running(command: Command, arguments: Sequence[str]) -> Iterator[Options]:
    stopwatch.start()
    if HELP_FLAGS.intersection(arguments):
        description = inspect.getdoc(command.options_type)
        raise _Exit(_show(f"{description}\n\nFlags:\n{describe(command.options_type)}"))
    with showing_messages(), leaving_the_tpu_alone(command.starts_runs):
        try:
            options = parse(command.options_type, arguments)
            if _needs_tensorflow(command, options) or any(map(filesystem.is_remote, arguments)):
                import_tensorflow_quietly()
            with working(command, options):
                yield options
            status = _show("", end="")  # What is still buffered can fail too.
        except InputError as error:
            log.error("%s", error)
            status = 1
        except KeyboardInterrupt as interrupt:
            log.info("%s", str(interrupt) or "Stopped.")
            status = getattr(interrupt, "exit_status", 130)
        except BrokenPipeError:
            status = _stop_writing()
    if status:
        raise _Exit(status)


def run_with_keywords(name: str, arguments: Sequence[object], flags: Flags) -> dict[str, float]:
    """Runs a command for `bertkit.run`, and returns its scores."""
    from data.tables.in_memory import temporary_files

    configure_process()
    stopwatch.start()
    command = find_command(name)
    with temporary_files() as saved:
        tables = {*_TABLE_FLAGS}
        if command.name in (*_TABLE_COMMANDS, "predict"):
            tables.add("input_file")
        flags |= {flag: saved(flag, flags[flag]) for flag in tables & flags.keys()}
        if command.name in _TABLE_COMMANDS:
            arguments = [saved(f"table{n}", each) for n, each in enumerate(arguments, 1)]
        options = from_keywords(command.options_type, flags, arguments)
        if _needs_tensorflow(command, options):
            with leaving_the_tpu_alone(command.starts_runs):
                import_tensorflow()
        with showing_unless_logged():
            return execute(command, options)


def _needs_tensorflow(command: Command, options: Options) -> bool:
    if models := list(filter(None, map(options.explicit, command.model_flags))):
        from model_io.exported import is_export

        return any(filesystem.is_remote(name) or not is_export(name) for name in models)
    return command.needs_tensorflow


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
    """Discards further output, whose reader has had enough, as `head` does."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
