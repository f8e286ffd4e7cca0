"""The confusion matrix as a picture."""

import collections
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from core.files import write_bytes

_MAX_LABELS_WITH_COUNTS = 25
_MAX_NAME_LENGTH = 28
_MAX_LABELS_DRAWN = 100
_MAX_CONFUSED_DRAWN = 24

# The count of each pair of a true and a predicted label, by their indices.
Confusion = Mapping[tuple[int, int], int]


def confusion_to_draw(labels: Sequence[str], confusion: Confusion) -> tuple[list[str], np.ndarray]:
    """Returns names and counts. Of very many labels, all but the most confused are joined."""
    if len(labels) <= _MAX_LABELS_DRAWN:
        shown, others = list(range(len(labels))), []
    else:
        mistakes: collections.Counter[int] = collections.Counter()
        for (target, found), count in confusion.items():
            mistakes.update(dict.fromkeys((target, found), 0 if target == found else count))
        shown = sorted(index for index, _ in mistakes.most_common(_MAX_CONFUSED_DRAWN))
        others = [f"({len(labels) - len(shown):,} others)"]
    names = _drawable(labels, shown) + others
    places = {index: place for place, index in enumerate(shown)}
    counts = np.zeros((len(names), len(names)), int)
    for (target, found), count in confusion.items():
        counts[places.get(target, -1), places.get(found, -1)] += count
    return names, counts


def draw_confusion(path: str, labels: Sequence[str], confusion: Confusion) -> None:
    names, counts = confusion_to_draw(labels, confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side = min(3.5 + 0.4 * len(names), 24)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, label="share of the true label's rows")
    style: dict[str, Any] = {"parse_math": False, "fontsize": min(10, 900 / len(names))}
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", **style)
    axes.set_yticks(range(len(names)), names, **style)
    axes.set(xlabel="predicted label", ylabel="true label")
    if len(names) < len(labels):
        axes.set_title("The labels that were confused most")
    if len(names) <= _MAX_LABELS_WITH_COUNTS:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    write_bytes(path, [picture.getvalue()])


def _drawable(labels: Sequence[str], shown: Sequence[int]) -> list[str]:
    """Returns the labels' names, or their places in the report where the font lacks a glyph."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    names = ((index + 1, labels[index][:_MAX_NAME_LENGTH]) for index in shown)
    return [
        name if all(ord(char) in glyphs for char in name) else f"label {place}"
        for place, name in names
    ]
