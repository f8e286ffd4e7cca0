"""Scores over several seeds, and tables in Markdown."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from core.errors import escaped, log
from core.files import write_lines


def mean_and_spread(scores: Sequence[float]) -> str:
    """The spread is the sample's standard deviation."""
    spread = f" ± {np.std(scores, ddof=1):.1f}" if len(scores) > 1 else ""
    return f"{np.mean(scores):.1f}{spread}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Padded, so that it reads on a terminal too. A column without entries is left out."""
    cells = [[escaped(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in zip(*columns, strict=True)]
    return [lines[0], f"|{'|'.join('-' * (width + 2) for width in widths)}|", *lines[1:]]


def publish(folder: str, summary: Sequence[str], details: Sequence[str]) -> None:
    """Prints the summary, and writes it with the details below it."""
    path = os.path.join(folder, "results.md")
    write_lines(path, map(escaped, [*summary, "", *details]))
    print(*map(escaped, summary), sep="\n")
    log.info("\nEvery run is listed in %s.", path)
