"""The `bertkit` command: finding a subcommand by its name."""

import difflib
import sys
from collections.abc import Mapping, Sequence

from commands.flags import HELP_FLAGS
from commands.running import Command
from core.errors import InputError


def find_command(commands: Mapping[str, Command], name: str) -> Command:
    """A hyphen and an underscore are the same, and a script may keep its `.py`."""
    names = {known.replace("-", "_"): known for known in commands}
    key = name.removesuffix(".py").replace("-", "_")
    if key in names:
        return commands[names[key]]
    close = difflib.get_close_matches(key, names, 1)
    hint = f"Did you mean {names[close[0]]}?" if close else f"Choose from {', '.join(commands)}."
    raise InputError(f"{name!r} is not a command. {hint}")


def dispatch(commands: Mapping[str, Command], arguments: Sequence[str], version: str) -> int:
    if not arguments or arguments[0] in HELP_FLAGS | {"help"}:
        print("usage: bertkit COMMAND [--flag=value ...]\n")
        for name, command in commands.items():
            summary, _, _ = (command.description or "").partition("\n")
            print(f"  {name:<24}{summary}")
        print("\n`bertkit COMMAND --help` lists its flags.")
        return 0
    if arguments[0] == "--version":
        print(f"bertkit {version}")
        return 0
    try:
        command = find_command(commands, arguments[0])
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return command.main(arguments[1:])
