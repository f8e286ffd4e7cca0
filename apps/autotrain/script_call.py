"""A training script's command line, from what was chosen and what the user typed."""

import contextlib
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence

from cli.commands import find_command
from cli.dispatch import execute
from core.errors import InputError, log
from core.flags import define_flags, parse
from core.lazy_import import import_by_name
from data.tokenization.tokenizer import Tokenizer
from inference.evaluation import Scores
from model_io.metadata import ModelMetadata
from tasks.common.options import FineTuningOptions
from tasks.common.task_data import TaskData

Flags = dict[str, object]


def values_of(arguments: Sequence[str]) -> dict[str, str]:
    """Those of the form --name=value, before it is known which script takes them."""
    parts = (argument.removeprefix("--").partition("=") for argument in arguments)
    return {name: value for name, _, value in parts if value}


class ScriptCall:
    def __init__(self, script: str, explicit: Sequence[str]) -> None:
        self.script, self._typed = script, explicit
        self._command = find_command(script)
        self.chosen: Flags = {}
        known = define_flags(self._command.options_type)
        names = [argument.removeprefix("--").partition("=")[0] for argument in explicit]
        self._names = {name if name in known else name.removeprefix("no") for name in names}
        if unknown := sorted(self._names - set(known)):
            raise InputError(
                f"--{unknown[0]} is not a flag of {script}, which learns from this file. "
                "See --task, and that script's --help."
            )

    def is_typed(self, name: str) -> bool:
        return name in self._names

    def untyped(self, flags: Flags) -> Flags:
        return {name: value for name, value in flags.items() if name not in self._names}

    def options(self, **more: object) -> FineTuningOptions:
        """The keywords win even over typed flags."""
        options = parse(self._command.options_type, self._arguments() + _as_arguments(more))
        assert isinstance(options, FineTuningOptions)
        return options

    def read_task(self, tokenizer: Tokenizer, **more: object) -> TaskData:
        """The data as the script will read it. That run says what there is to say of it."""
        read = import_by_name(self._command.function.replace(":run", ":read_task"))
        with silently():
            return read(self.options(**more), tokenizer, ModelMetadata())

    def run(self) -> Scores:
        log.info("\n$ %s", shlex.join(["bertkit", self.script, *self._arguments()]))
        return execute(self._command, self.options())

    def _arguments(self) -> list[str]:
        return [*_as_arguments(self.untyped(self.chosen)), *self._typed]


def _as_arguments(flags: Mapping[str, object]) -> list[str]:
    given = {name: value for name, value in flags.items() if value is not None}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


@contextlib.contextmanager
def silently() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
