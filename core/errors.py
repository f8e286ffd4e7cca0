"""How the library speaks to its user: one kind of error, and one log."""

import logging
from collections.abc import Iterable

log = logging.getLogger("bertkit")


class InputError(ValueError):
    """A fault the user can mend. The message names the place, the cause and the way out."""


def cause_of(error: OSError) -> str:
    return error.strerror or str(error)


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The items joined by commas, shortened when there are many."""
    names = [str(item) for item in items]
    if len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


class BadRows:
    """Stops at a bad row or, where the user chose so, skips and counts it."""

    def __init__(self, path: str, skip: bool | None) -> None:
        """`skip` is None for a file whose rows all need an output."""
        self._path = path
        self._skip = skip
        self._lines: list[int] = []

    def report(self, line: int, cause: str) -> None:
        if not self._skip:
            way_out = (
                "Correct it." if self._skip is None else "Correct it, or pass --skip_bad_rows."
            )
            raise InputError(f"{self._path}, line {line}: {cause}\n{way_out}")
        self._lines.append(line)

    def summarize(self) -> None:
        if lines := self._lines:
            log.warning(
                "%s: skipped %d bad rows, on lines %s.", self._path, len(lines), listing(lines)
            )
