"""95% intervals for any score, and a paired test of two models, by the grouped jackknife.

A score is computed again without each group of rows in turn, and the spread of those values gives
its standard error. Unlike the bootstrap, that takes dozens of passes and not a thousand.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import special

Result = TypeVar("Result")
Interval = tuple[float, float]

ALPHA = 0.05
_DEGREES_OF_FREEDOM = 50
# A smaller standard error is the rounding of equal values.
_NO_ERROR = 1e-12


class Spread(NamedTuple):
    """How a score moves as groups of rows are left out. The deviations' norm is its error."""

    deviations: np.ndarray
    degrees_of_freedom: int
    num_units: int

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.deviations))

    @property
    def critical_value(self) -> float:
        return float(special.stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2))


class Estimate(NamedTuple):
    value: float
    # The lowest and the highest possible. Only an error, such as a loss, has no highest.
    bounds: Interval
    spread: Spread

    def interval(self) -> Interval:
        """Returns an interval that stays within the bounds, and has a width at a perfect score."""
        (lowest, highest), spread = self.bounds, self.spread
        error, t = spread.standard_error, spread.critical_value
        if math.isinf(highest):
            factor = math.exp(t * error / self.value) if self.value else 1.0
            return self.value / factor, self.value * factor
        # Wilson's interval, for as many coin flips as would have this standard error.
        width = highest - lowest
        share = float(np.clip((self.value - lowest) / width, 0, 1))
        variance = share * (1 - share)
        flips = variance / (error / width) ** 2 if variance and error > _NO_ERROR else None
        pull = t**2 / (flips or spread.num_units)
        middle = (share + pull / 2) / (1 + pull)
        reach = math.sqrt(pull * variance + pull**2 / 4) / (1 + pull)
        return lowest + width * max(middle - reach, 0), lowest + width * min(middle + reach, 1)


class Difference(NamedTuple):
    """The second model's score minus the first's."""

    value: float
    interval: Interval
    p_value: float
    is_gain: bool

    @property
    def is_significant(self) -> bool:
        return self.p_value < ALPHA


def difference(first: Estimate, second: Estimate) -> Difference:
    """Tests two scores of the same rows. Rows that both models get right or wrong cancel out."""
    spread = first.spread._replace(deviations=second.spread.deviations - first.spread.deviations)
    value, error = second.value - first.value, max(spread.standard_error, _NO_ERROR)
    p_value = 2 * float(special.stdtr(spread.degrees_of_freedom, -abs(value) / error))
    # Even a win on every row is no rarer than that many heads in a row.
    p_value = max(p_value, 0.5 ** (spread.num_units - 1))
    reach = spread.critical_value * spread.standard_error
    is_gain = value < 0 if math.isinf(first.bounds[1]) else value > 0
    return Difference(value, (value - reach, value + reach), p_value, is_gain)


def jackknife(
    score: Callable[[Sequence[Result]], Mapping[str, float]],
    results: Sequence[Result],
    units: Sequence[int],
    block_size: int,
) -> dict[str, Spread]:
    """Returns the spread of each score that is defined whichever group is left out.

    Args:
        units: A hash for each result. Results that share one are not independent, and go together.
        block_size: More results are dealt into blocks of about this size, each with fewer groups.
            So the work is that of scoring 50 blocks, or all the results once if that is more.
    """
    distinct, ranks = np.unique(np.array(units, np.uint64), return_inverse=True)
    if len(distinct) < 2:
        return {}
    num_blocks = min(math.ceil(len(results) / block_size), _DEGREES_OF_FREEDOM, len(distinct) // 2)
    num_groups = min(math.ceil(_DEGREES_OF_FREEDOM / num_blocks) + 1, len(distinct) // num_blocks)
    blocks, groups = ranks % num_blocks, ranks // num_blocks % num_groups

    replicates = []
    for block in range(num_blocks):
        members = np.flatnonzero(blocks == block)
        for group in range(num_groups):
            kept = members[groups[members] != group]
            replicates.append(score([results[index] for index in kept.tolist()]))

    weights = np.bincount(blocks)[:, None] / len(results) * math.sqrt(1 - 1 / num_groups)
    spreads = {}
    for name in replicates[0]:
        values = np.reshape([each.get(name, math.nan) for each in replicates], (num_blocks, -1))
        if np.isfinite(values).all():
            deviations = weights * (values - values.mean(axis=1, keepdims=True))
            spreads[name] = Spread(deviations, num_blocks * (num_groups - 1), len(distinct))
    return spreads
