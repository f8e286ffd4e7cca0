"""Precision, recall and F1 over entities, as conlleval counts them."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

from tasks.tagging.chunks import find_chunks

Tags = Sequence[Sequence[str]]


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


def tally_by_type(gold: Tags, guessed: Tags, entities: bool) -> dict[str, Tally]:
    """An entity is right when its type and both its ends are. A plain tag stands for one word."""
    tallies: dict[str, Tally] = collections.defaultdict(Tally)
    for pair in zip(gold, guessed, strict=True):
        truth, guess = (set(find_chunks(tags) if entities else enumerate(tags)) for tags in pair)
        for item in truth | guess:
            tally = tallies[str(item[-1])]
            tally.gold += item in truth
            tally.guessed += item in guess
            tally.right += item in truth and item in guess
    return dict(sorted(tallies.items()))


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*map(dataclasses.astuple, tallies), strict=True)))


def table(tallies: dict[str, Tally], heading: str) -> list[str]:
    """A line for each type, and one for all of them."""
    width = max(map(len, [heading, *tallies]))
    lines = [f"{heading:<{width}}  precision  recall      f1   count"]
    for name, tally in [*tallies.items(), ("all", total(tallies.values()))]:
        precision, recall, f1 = tally.scores().values()
        lines.append(f"{name:<{width}}  {precision:9.4f}  {recall:6.4f}  {f1:6.4f}  {tally.gold:6}")
    return lines
