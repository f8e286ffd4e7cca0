"""Scores with their intervals, side by side, and what two models' differences amount to."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from core.errors import escaped
from inference.intervals import Difference, Interval
from reporting.run_record import RunRecord
from reporting.score_names import ScoreName, is_listed
from reporting.text_tables import format_table


class Cell(NamedTuple):
    value: str = ""
    interval: str = ""


class ScoreRow(NamedTuple):
    title: str
    meaning: str
    # One for each run and, in a comparison, one for the difference.
    cells: list[Cell]


class Comparison(NamedTuple):
    differences: Mapping[str, Difference]
    # The verdict is about this score alone, since one of many would differ by luck.
    main_metric: str
    # The rows that were left out, since one of the models was trained on them.
    num_seen: int

    def verdict(self, first: RunRecord, second: RunRecord) -> str:
        """Says whether one model is better than the other by more than noise."""
        if found := self.differences.get(self.main_metric):
            name = first.name_of(self.main_metric)
            size = name.gap(abs(found.value)).lstrip("+") + (" points" if name.to_percent else "")
            chance = "p < 0.001" if found.p_value < 0.001 else f"p = {found.p_value:.2g}"
            better, worse = (second, first) if found.is_gain else (first, second)
            outcome, judgement = "Neither model is clearly better", "could be noise"
            if found.is_significant:
                outcome = f"{better.name} is better than {worse.name}"
                judgement = "is more than noise"
            verdict = f"{outcome}: the gap of {size} in {name.title} {judgement} ({chance})."
        else:
            verdict = "Too few rows have a score to tell whether either model is better."
        if self.num_seen:
            verdict += f" The gaps leave out {self.num_seen:,} rows that a model was trained on."
        return verdict


def score_cell(name: ScoreName, value: float, interval: Interval | None) -> Cell:
    ends = (name.shown(end, unit="") for end in interval or ())
    return Cell(name.shown(value), " to ".join(ends))


def score_rows(runs: Sequence[RunRecord], comparison: Comparison | None) -> list[ScoreRow]:
    """Returns a row for each score. Runs share a row only where it means the same for them."""
    width = len(runs) + bool(comparison)
    cells: dict[ScoreName, list[Cell]] = collections.defaultdict(lambda: [Cell()] * width)
    for column, run in enumerate(runs):
        names = {key: run.name_of(key) for key in run.scores if is_listed(key)}
        for key, name in sorted(names.items(), key=lambda each: each[1].order):
            cells[name][column] = score_cell(name, run.scores[key], run.intervals.get(key))
            if comparison and (found := comparison.differences.get(key)):
                ends = " to ".join(map(name.gap, found.interval))
                cells[name][-1] = Cell(name.gap(found.value), ends)
    rows, explained = [], set()
    for name in cells:
        meaning = "" if name.meaning in explained else name.meaning
        explained.add(meaning)
        rows.append(ScoreRow(name.title, meaning, cells[name]))
    return rows


def summary(runs: Sequence[RunRecord], comparison: Comparison | None) -> list[str]:
    """Returns the lines that `bertkit evaluate` prints."""
    header = ["Score (95% interval)", *(run.name for run in runs)]
    table = [[*header, "Gap"] if comparison else header]
    for title, _, cells in score_rows(runs, comparison):
        table.append([title, *(f"{value} ({ends})" if ends else value for value, ends in cells)])
    lines = format_table(table)
    return [*lines, "", escaped(comparison.verdict(*runs))] if comparison else lines
