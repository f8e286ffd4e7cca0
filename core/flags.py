"""Turning an options class into absl flags, and a command line into options."""

import dataclasses
import os
import pathlib
import textwrap
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from absl import flags
from absl import logging as absl_logging  # noqa: F401  It defines --verbosity and the like.

from core.arguments import wrong_argument
from core.comma_lists import join_list
from core.errors import InputError
from core.options import Options, PassesFlagsOn, TakesArguments

OptionsT = TypeVar("OptionsT", bound=Options)

HELP_FLAGS = frozenset(("-h", "-?", "-help", "--help", "--helpshort", "--helpfull"))

# The original's scripts take these too.
_LOGGING_FLAGS = flags.FLAGS.get_flags_for_module("absl.logging")
# recipes/ lies here, in a clone and in the installed package.
_ROOT = pathlib.Path(__file__).parents[1]
_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_flags(options_type: type[Options]) -> flags.FlagValues:
    """Returns absl's definitions of the command's flags, and of those that it passes on."""
    values = flags.FlagValues()
    for field, kind in _flag_fields(options_type):
        _DEFINERS[kind](field.name, field.default, field.metadata["spec"].help, flag_values=values)
    for receiver in options_type.receivers if issubclass(options_type, PassesFlagsOn) else ():
        for field, kind in _flag_fields(receiver):
            if field.name not in values:
                _DEFINERS[bool if kind is bool else str](field.name, None, "", flag_values=values)
    for flag in _LOGGING_FLAGS:
        values[flag.name] = flag
    return values


def _flag_fields(options_type: type[Options]) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
    for field in dataclasses.fields(options_type):
        if field.metadata:
            kind, *_ = typing.get_args(field.type) or (field.type,)
            yield field, kind


def read_flags(options_type: type[Options], arguments: Sequence[str]) -> dict[str, Any]:
    """Returns the flags that are given, and under "arguments" any words that belong to none."""
    values = define_flags(options_type)
    try:
        _, *strays = values(["", *_with_recipes_found(arguments)])
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}\n--help lists the flags.") from error
    # absl reads `--do_train false` as on, and the original then trains.
    if strays and not issubclass(options_type, TakesArguments):
        raise InputError(
            f"{strays[0]!r} belongs to no flag. Write --flag=value, also for true and false, "
            "and quote patterns such as 'shard-*'."
        )
    present = (name for name in values if values[name].present)
    given = {name: values[name].value for name in present if values[name] not in _LOGGING_FLAGS}
    return given | {"arguments": tuple(strays)} if strays else given


def parse(options_type: type[OptionsT], arguments: Sequence[str]) -> OptionsT:
    """Returns the checked options that a command line gives."""
    if not issubclass(options_type, PassesFlagsOn):
        return options_type.of(**read_flags(options_type, arguments))
    given = read_flags(options_type, [argument for argument in arguments if argument != "--"])
    own = {*options_type.specs(), "arguments"}
    others = {name: given.pop(name) for name in list(given) if name not in own}
    return options_type.of(**given, other_flags=others)


def find_flag_file(path: str) -> str:
    """Returns the path or, where there is no such file, that of our own recipe of that name."""
    ours = _ROOT / path
    is_ours = not os.path.exists(path) and ours.parent == _ROOT / "recipes" and ours.is_file()
    return str(ours) if is_ours else os.path.expanduser(path)


def _with_recipes_found(arguments: Sequence[str]) -> Iterator[str]:
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("--flagfile="):
            yield f"--flagfile={find_flag_file(argument.removeprefix('--flagfile='))}"
        else:
            yield find_flag_file(argument) if before == "--flagfile" else argument


def from_keywords(
    options_type: type[OptionsT], keywords: Mapping[str, object], arguments: Sequence[object] = ()
) -> OptionsT:
    """Returns the checked options that Python's arguments give, read as the flags would be."""
    for argument in arguments:
        if argument is None or _holds_several(argument):
            raise wrong_argument("each argument", "a string or a path", argument)
    return parse(options_type, [*as_arguments(options_type, keywords), "--", *map(str, arguments)])


def as_arguments(options_type: type[Options], values: Mapping[str, object]) -> list[str]:
    """Spells the values as flags. None leaves one out, and a list is a comma list."""
    switches = {field.name for field, kind in _flag_fields(options_type) if kind is bool}
    paths = {name for name, spec in options_type.specs().items() if spec.is_path}
    arguments = []
    for name, value in values.items():
        if value is True and name in switches:
            arguments.append(f"--{name}")
        elif value is not None:
            arguments.append(f"--{name}={_spelled(value, name, name in paths)}")
    return arguments


def _spelled(value: object, name: str, is_path: bool) -> str:
    if isinstance(value, list | tuple):
        return join_list(_spelled(item, name, is_path) for item in value)
    # Their printed forms would pass for a name: a folder "True", or a label "{'a'".
    if _holds_several(value) or (is_path and isinstance(value, bool)):
        wanted = "a string or a path" if is_path else "one value or a list"
        raise wrong_argument(name, wanted, value)
    return f"{value}"


def _holds_several(value: object) -> bool:
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return isinstance(value, Collection) and not is_scalar


def describe(options_type: type[Options]) -> str:
    """Lists the flags for --help: the command's own first, then those that it shares."""
    values = define_flags(options_type)
    specs = options_type.specs()
    declared = (vars(owner).get("__annotations__", {}) for owner in options_type.__mro__)
    entries = []
    for name in dict.fromkeys(name for names in declared for name in names if name in specs):
        spec, flag = specs[name], values[name]
        choices = f" One of {', '.join(spec.choices)}." if spec.choices else ""
        default = "" if flag.default is None else f" (default: {flag.default_as_str})"
        spelling = f"[no]{name}" if flag.boolean else name
        entries.append(f"  --{spelling}:{' (required)' if spec.required else default}")
        entries += [f"      {line}" for line in textwrap.wrap(spec.help + choices, 88)]
    return "\n".join([*entries, "  --flagfile:", "      Read more flags from a file, one a line."])
