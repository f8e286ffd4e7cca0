"""The geometry of a line chart, for the page to draw as SVG."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reporting.run_record import Curve

# The plot within a picture of 400 by 240.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 380, 10, 200
_MAX_POINTS = 200
_MAX_DOTS = 30


class Line(NamedTuple):
    name: str
    points: list[tuple[float, float]]
    has_dots: bool


class Chart(NamedTuple):
    title: str
    x_name: str
    lines: list[Line]
    # Each tick's place and text.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(title: str, x_name: str, curves: Mapping[str, Curve]) -> Chart:
    arrays = {name: _thinned(np.array(curve, float)) for name, curve in curves.items() if curve}
    xs, ys = (_ticks(values) for values in np.concatenate(list(arrays.values())).T)

    def across(values: np.ndarray) -> list[float]:
        return np.interp(values, xs[[0, -1]], (_LEFT, _RIGHT)).round(1).tolist()

    def up(values: np.ndarray) -> list[float]:
        return np.interp(values, ys[[0, -1]], (_BOTTOM, _TOP)).round(1).tolist()

    lines = [
        Line(name, list(zip(across(x), up(y), strict=True)), len(x) <= _MAX_DOTS)
        for name, (x, y) in ((name, array.T) for name, array in arrays.items())
    ]
    x_ticks, y_ticks = (
        [(place, f"{value:,.7g}") for place, value in zip(placed(ticks), ticks, strict=True)]
        for ticks, placed in ((xs, across), (ys, up))
    )
    return Chart(title, x_name, lines, x_ticks, y_ticks)


def _thinned(points: np.ndarray) -> np.ndarray:
    parts = np.array_split(points, min(len(points), _MAX_POINTS))
    return np.array([part.mean(axis=0) for part in parts])


def _ticks(values: np.ndarray) -> np.ndarray:
    """Returns a few round numbers that span the values."""
    low, high = values.min(), values.max()
    rough = max((high - low) / 5, abs(high) / 500) or 0.1
    unit = 10 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10, 20) if unit * factor >= rough)
    first = math.floor(low / step)
    return step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)
