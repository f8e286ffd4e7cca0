"""The `bertkit` command and the scripts: from a command line to the command that it names."""

import sys
from collections.abc import Sequence

from commands.flags import HELP_FLAGS
from commands.running import run_command, show
from commands.table import all_commands, find_command
from core.errors import InputError


def run_script(name: str) -> int:
    return run_command(find_command(name), sys.argv[1:])


def dispatch(arguments: Sequence[str], version: str) -> int:
    if not arguments or arguments[0] in HELP_FLAGS | {"help"}:
        lines = ["usage: bertkit COMMAND [--flag=value ...]", ""]
        for name, command in all_commands().items():
            summary, _, _ = (command.options_type.__doc__ or "").partition("\n")
            lines.append(f"  {name:<24}{summary}")
        return show("\n".join([*lines, "", "`bertkit COMMAND --help` lists its flags."]))
    if arguments[0] == "--version":
        return show(f"bertkit {version}")
    try:
        command = find_command(arguments[0])
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return run_command(command, arguments[1:])
