"""What a task's folder declares, for the table in tasks/__init__.py."""

from typing import NamedTuple

from core.options import Command
from runtime.head import Head


class Task(NamedTuple):
    commands: tuple[Command, ...]
    head: Head | None = None
