"""Turning an options class into absl flags, and a command line into options."""

import dataclasses
import textwrap
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from absl import flags
from absl import logging as absl_logging  # noqa: F401  It defines --verbosity and the like.

from core.argument_types import wrong_argument
from core.comma_lists import join_list
from core.errors import InputError
from core.options import Options, PassesFlagsOn, TakesArguments

OptionsT = TypeVar("OptionsT", bound=Options)

HELP_FLAGS = frozenset(("-h", "-?", "-help", "--help", "--helpshort", "--helpfull"))

_DEFINERS = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_flags(options_type: type[Options]) -> flags.FlagValues:
    values = flags.FlagValues()
    specs = options_type.specs()
    for field in dataclasses.fields(options_type):
        if field.name in specs:
            kind, *_ = typing.get_args(field.type) or (field.type,)
            define: typing.Any = _DEFINERS[kind]
            define(field.name, field.default, specs[field.name].help, flag_values=values)
    # The original's scripts take absl's logging flags too.
    for flag in flags.FLAGS.get_flags_for_module("absl.logging"):
        values[flag.name] = flag
    return values


def parse(options_type: type[OptionsT], arguments: Sequence[str]) -> OptionsT:
    values = define_flags(options_type)
    passes_on = issubclass(options_type, PassesFlagsOn)
    try:
        _, *strays = values(["", *arguments], known_only=passes_on)
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}\n--help lists the flags.") from error
    if passes_on:
        strays = [stray for stray in strays if stray != "--"]
    # absl reads `--do_train false` as on, and the original then trains.
    if strays and not issubclass(options_type, TakesArguments):
        raise InputError(
            f"{strays[0]!r} belongs to no flag. Write --flag=value, also for true and false, "
            "and quote patterns such as 'shard-*'."
        )
    given = {name: values[name].value for name in options_type.specs() if values[name].present}
    if strays:
        given["arguments"] = tuple(strays)
    return options_type.of(**given)


def from_keywords(
    options_type: type[OptionsT], keywords: Mapping[str, object], arguments: Sequence[object] = ()
) -> OptionsT:
    """Python's keyword arguments, read as the flags would be. A list is a comma list."""
    paths = {name for name, spec in options_type.specs().items() if spec.is_path}
    explicit = [
        f"--{name}={_as_typed(value, name, name in paths)}"
        for name, value in keywords.items()
        if value is not None
    ]
    for argument in arguments:
        if argument is None or _holds_several(argument):
            raise wrong_argument("each argument", "a string or a path", argument)
    return parse(options_type, [*explicit, "--", *map(str, arguments)])


def _as_typed(value: object, name: str, is_path: bool) -> str:
    if isinstance(value, list | tuple):
        return join_list(_as_typed(item, name, is_path) for item in value)
    # Their printed forms would pass for a name: a folder "True", or a label "{'a'".
    if _holds_several(value) or (is_path and isinstance(value, bool)):
        wanted = "a string or a path" if is_path else "one value or a list"
        raise wrong_argument(name, wanted, value)
    return f"{value}"


def _holds_several(value: object) -> bool:
    is_scalar = isinstance(value, str) or getattr(value, "ndim", None) == 0
    return isinstance(value, Collection) and not is_scalar


def describe(options_type: type[Options]) -> str:
    """The flags for --help: the command's own first, then those that it shares."""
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
        entries += textwrap.wrap(
            spec.help + choices, 94, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    return "\n".join([*entries, "  --flagfile:", "      Read more flags from a file, one a line."])
