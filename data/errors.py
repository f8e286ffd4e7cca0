"""How the library speaks to its user: one kind of error, and one log."""

import logging
from collections.abc import Iterable

log = logging.getLogger("bertkit")


class InputError(ValueError):
    """A fault the user can mend. The message names the place, the cause and the way out."""


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The items joined by commas, shortened when there are many."""
    names = [str(item) for item in items]
    if len(names) <= limit:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"
