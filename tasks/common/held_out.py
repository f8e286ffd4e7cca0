"""Keeping a part of the training data to score on, where there is no dev set."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from core.errors import InputError, log
from data.batches.order import shuffled

Item = TypeVar("Item")


def hold_out(
    items: Sequence[Item], fraction: float, group_of: Callable[[Item], Hashable]
) -> tuple[list[Item], list[Item]]:
    """Those to train on, and those to score on. A group stays on one side, whatever the seed."""
    groups = list(dict.fromkeys(map(group_of, items)))
    if len(groups) < 2:
        raise InputError("the training data is too small to hold any out. Pass --eval_fraction=0.")
    count = max(1, round(fraction * len(groups)))
    chosen = {groups[index] for index in shuffled(len(groups), 0)[:count]}
    kept, held = ([each for each in items if (group_of(each) in chosen) == h] for h in (0, 1))
    log.info(f"There is no dev set, so {len(held):,} of {len(items):,} are held out to score on.")
    return kept, held
