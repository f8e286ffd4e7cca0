"""Standard input and output, in UTF-8 whatever the locale."""

import io
import sys
from collections.abc import Iterator
from typing import cast

from core.errors import log
from core.text import TextFile


def piped_lines(pipe: TextFile, what: str) -> Iterator[list[str]]:
    """Yields standard input's lines, in groups, each as soon as it has arrived."""
    if sys.stdin.isatty():
        log.info("Type %s and press Enter. Ctrl-D ends.", what)
    return pipe.piped_lines(cast(io.BufferedReader, sys.stdin.buffer))


def print_as_utf8(text: str) -> None:
    sys.stdout.flush()
    if buffer := getattr(sys.stdout, "buffer", None):  # A notebook's output has none.
        buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()
