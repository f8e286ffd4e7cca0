"""The confusion matrix as a picture."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from core.files import write_bytes

_MOST_LABELS_WITH_COUNTS = 25
_LONGEST_NAME = 28


def draw_confusion(
    path: str, labels: Sequence[str], targets: np.ndarray, guesses: np.ndarray
) -> None:
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (targets, guesses), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = min(3.5 + 0.4 * len(labels), 24)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, label="share of the true label's rows")
    names = _drawable(labels)
    style: dict[str, Any] = {"parse_math": False, "fontsize": min(10, 900 / len(labels))}
    axes.set_xticks(range(len(labels)), names, rotation=45, ha="right", **style)
    axes.set_yticks(range(len(labels)), names, **style)
    axes.set(xlabel="predicted label", ylabel="true label")
    if len(labels) <= _MOST_LABELS_WITH_COUNTS:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_bytes(path, [picture.getvalue()])


def _drawable(labels: Sequence[str]) -> list[str]:
    """A label in a script that the font lacks is shown by its place in the report."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    return [
        label[:_LONGEST_NAME] if all(ord(char) in glyphs for char in label) else f"label {place}"
        for place, label in enumerate(labels, start=1)
    ]
