"""Precision, recall and F1 from counts, and their table."""

import dataclasses
from collections.abc import Iterable

from core.errors import escaped

# Or one long name would lengthen every line.
_WIDEST_COLUMN = 60


@dataclasses.dataclass
class Tally:
    gold: int = 0
    guessed: int = 0
    right: int = 0

    def scores(self) -> dict[str, float]:
        return {
            "precision": self.right / max(self.guessed, 1),
            "recall": self.right / max(self.gold, 1),
            "f1": 2 * self.right / max(self.gold + self.guessed, 1),
        }


def total(tallies: Iterable[Tally]) -> Tally:
    whole = Tally()
    for each in tallies:
        whole.gold += each.gold
        whole.guessed += each.guessed
        whole.right += each.right
    return whole


def table(tallies: dict[str, Tally], heading: str) -> list[str]:
    """A line for each type, and one for all of them."""
    rows = [(escaped(name), tally) for name, tally in tallies.items()]
    width = min(max([len(heading), *(len(name) for name, _ in rows)]), _WIDEST_COLUMN)
    lines = [f"{heading:<{width}}  precision  recall      f1   count"]
    for name, tally in [*rows, ("all", total(tallies.values()))]:
        precision, recall, f1 = tally.scores().values()
        lines.append(f"{name:<{width}}  {precision:9.4f}  {recall:6.4f}  {f1:6.4f}  {tally.gold:6}")
    return lines
