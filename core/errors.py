"""How the library speaks to its user: one kind of error, and one log."""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator

# They steer a terminal, end a line or reorder it. A lone surrogate cannot be written at all.
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: object, keep: str = "") -> str:
    """Spells out the text's control characters, as in `\\x1b`, but for those to `keep`."""
    return CONTROL_CHARACTER.sub(
        lambda found: found[0] if found[0] in keep else ascii(found[0]).strip("'"), str(text)
    )


def _escape_message(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if (safe := escaped(message, keep="\n")) != message:
        record.msg, record.args = safe, ()
    return True


log = logging.getLogger("bertkit")
# On the logger and not on our handler, so that a program's own handlers are safe too.
log.addFilter(_escape_message)


@contextlib.contextmanager
def silently(below: int = logging.ERROR) -> Iterator[None]:
    """Hides the messages below a level, as when reading ahead of the run that will show them."""
    level = log.level
    log.setLevel(below)
    try:
        yield
    finally:
        log.setLevel(level)


class InputError(ValueError):
    """A fault that the user can correct. The message names the place, the cause and the way out.

    Example:
        >>> try:
        ...     bertkit.load("runs/missing")
        ... except bertkit.InputError as error:
        ...     print(error)
    """

    def __str__(self) -> str:
        return escaped(super().__str__(), keep="\n")


def cause_of(error: OSError) -> str:
    return error.strerror or str(error)


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Joins the items by commas, and shortens a long list."""
    names = [escaped(item) for item in items]
    if len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


class BadRows:
    """Stops at a bad row or, where the user chose so, skips and counts it."""

    def __init__(self, path: str, skip: bool | None) -> None:
        """Takes None for `skip` where every row needs an output, so that none may be skipped."""
        self._path = path
        self._skip = skip
        self._lines: list[int] = []

    def report(self, line: int, cause: str) -> None:
        if not self._skip:
            or_skip = "" if self._skip is None else ", or pass --skip_bad_rows"
            raise InputError(f"{self._path}, line {line}: {cause}\nCorrect it{or_skip}.")
        self._lines.append(line)

    def summarize(self) -> None:
        if lines := self._lines:
            log.warning(f"{self._path}: skipped {len(lines)} bad rows, on lines {listing(lines)}.")
