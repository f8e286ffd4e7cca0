"""Scores with their intervals, and the differences between two models, in words and as a table."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from core.errors import escaped
from inference.intervals import Difference, Interval
from reporting.run_record import RunRecord
from reporting.text_tables import format_table


class Comparison(NamedTuple):
    differences: Mapping[str, Difference]
    # The verdict is about this score alone, since one of many would differ by luck.
    main_metric: str
    # The rows that were left out, since one of the models was trained on them.
    num_seen: int

    def verdict(self, first: str, second: str) -> str:
        """Says whether one model is better than the other by more than noise."""
        found = self.differences.get(self.main_metric)
        if found is None:
            verdict = "Too few rows have a score to tell whether either model is better."
        elif found.is_significant:
            better, worse = (second, first) if found.is_gain else (first, second)
            verdict = (
                f"{better} is better than {worse}: the gap of {abs(found.value):.2g} in "
                f"{self.main_metric} is more than noise ({_chance(found)})."
            )
        else:
            verdict = (
                f"Neither model is clearly better: the gap of {abs(found.value):.2g} in "
                f"{self.main_metric} could be noise ({_chance(found)})."
            )
        if self.num_seen:
            verdict += f" This leaves out {self.num_seen:,} rows that a model was trained on."
        return verdict


def summary(runs: Sequence[RunRecord], comparison: Comparison | None) -> list[str]:
    """Returns the lines that `bertkit evaluate` prints."""
    header = ["Score (95% interval)", *(run.name for run in runs)]
    rows = [header + (["Difference", ""] if comparison else [])]
    for name in dict.fromkeys(name for run in runs for name in run.scores):
        row = [name, *(_cell(run.scores.get(name), run.intervals.get(name)) for run in runs)]
        if comparison:
            found = comparison.differences.get(name)
            row += [_cell(found.value, found.interval), _chance(found)] if found else ["", ""]
        rows.append(row)
    lines = format_table(rows)
    if comparison:
        lines += ["", escaped(comparison.verdict(runs[0].name, runs[1].name))]
    return lines


def _cell(value: float | None, interval: Interval | None) -> str:
    if value is None:
        return ""
    return f"{value:.4g} ({interval[0]:.3g} to {interval[1]:.3g})" if interval else f"{value:.7g}"


def _chance(found: Difference) -> str:
    return "p < 0.001" if found.p_value < 0.001 else f"p = {found.p_value:.2g}"
