"""Precision, recall and F1 over entities, as conlleval counts them."""

import collections
from collections.abc import Sequence

from tasks.common.class_counts import Tally
from tasks.tagging.chunks import find_chunks

Tags = Sequence[Sequence[str]]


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
