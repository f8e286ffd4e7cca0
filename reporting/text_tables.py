"""Tables as aligned text and as Markdown."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from core.errors import escaped, log
from core.files import write_lines
from inference.error_analysis import ClassCounts

# Or one long cell would lengthen every line.
_MAX_COLUMN_WIDTH = 60
_MAX_CLASSES_LOGGED = 100


def mean_and_spread(scores: Sequence[float]) -> str:
    """Formats the mean and the sample's standard deviation."""
    spread = f" ± {np.std(scores, ddof=1):.1f}" if len(scores) > 1 else ""
    return f"{np.mean(scores):.1f}{spread}"


def format_table(rows: Iterable[Iterable[object]], separator: str = "  ") -> list[str]:
    """Returns a line for each row, with the cells padded into columns."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, each)), _MAX_COLUMN_WIDTH) for each in zip(*cells, strict=True)]
    return [separator.join(map(str.ljust, row, widths)).rstrip() for row in cells]


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Returns a table that reads on a terminal too. A column without entries is left out."""
    cells = [[escaped(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    padded = format_table((("", *row, "") for row in zip(*columns, strict=True)), " | ")
    first, *others = map(str.strip, padded)
    return [first, re.sub(r"\\\||[^|]", lambda found: "-" * len(found[0]), first), *others]


def write_class_table(path: str, heading: str, classes: Mapping[str, ClassCounts]) -> None:
    """Writes and logs precision, recall and F1 for each class, and for all of them."""
    rows = [
        (name, *(f"{score:.4f}" for score in counts.scores().values()), counts.support)
        for name, counts in [*classes.items(), ("all", ClassCounts.total(classes.values()))]
    ]
    lines = format_table([(heading, "precision", "recall", "f1", "count"), *rows])
    write_lines(path, lines)
    if len(classes) > _MAX_CLASSES_LOGGED:
        lines = [lines[0], f"({len(classes):,} classes)", lines[-1]]
    log.info("%s:\n  %s", path, "\n  ".join(lines))


def publish(folder: str, summary: Sequence[str], details: Sequence[str]) -> None:
    """Prints the summary, and writes it with the details below it."""
    path = os.path.join(folder, "results.md")
    write_lines(path, map(escaped, [*summary, "", *details]))
    print(*map(escaped, summary), sep="\n")
    log.info("\nEvery run is listed in %s.", path)
