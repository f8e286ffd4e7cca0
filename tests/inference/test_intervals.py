"""The intervals' coverage and the paired test's false alarms, on made-up numbers."""

import math

import numpy as np
import pytest
from scipy import stats

from inference.intervals import Estimate, difference, jackknife

SHARE, ERROR, CORRELATION = (0, 1), (0, math.inf), (-1, 1)
# A rate of 5% is then measured to within 1.4 points, 19 times in 20.
NUM_TRIALS = 1000
slow = pytest.mark.slow


def estimate(score, rows, bounds=SHARE, block_size=10_000, units=None):
    indices = range(len(rows))
    spreads = jackknife(lambda kept: {"": score(rows[kept])}, indices, units or indices, block_size)
    return Estimate(score(rows), bounds, spreads[""])


def mean(rows):
    return rows.sum() / len(rows)


def macro_f1(rows):
    truths, predictions = rows.T
    hits = np.bincount(truths[truths == predictions], minlength=rows.max() + 1)
    sizes = np.bincount(rows.ravel())
    return mean(2 * hits[sizes > 0] / sizes[sizes > 0])


def pearson(rows):
    x, y = (rows - rows.mean(axis=0)).T
    return x @ y / math.sqrt((x @ x) * (y @ y))


def coins(share):
    return lambda rng, count: rng.random(count) < share


def classes(rng, count):
    """Truths and predictions in ten classes of unequal size."""
    shares = 1 / np.arange(1, 11)
    truths, guesses = rng.choice(10, (2, count), p=shares / shares.sum())
    return np.column_stack([truths, np.where(rng.random(count) < 0.8, truths, guesses)])


def values(rng, count):
    return rng.multivariate_normal([0, 0], [[1, 0.85], [0.85, 1]], count)


def losses(rng, count):
    return np.logaddexp(0, -rng.normal(4, 3, count))


@pytest.mark.parametrize(
    ("score", "draw", "count", "settings"),
    [
        (mean, coins(0.95), 30, {}),
        pytest.param(mean, coins(0.99), 300, {}, marks=slow),
        pytest.param(mean, coins(0.9), 500, {"block_size": 100}, marks=slow),
        pytest.param(mean, coins(0.9), 1000, {"block_size": 10}, marks=slow),
        pytest.param(macro_f1, classes, 300, {}, marks=slow),
        pytest.param(pearson, values, 100, {"bounds": CORRELATION}, marks=slow),
        pytest.param(mean, losses, 400, {"bounds": ERROR}, marks=slow),
    ],
)
def test_about_95_of_100_intervals_hold_the_true_score(score, draw, count, settings):
    rng = np.random.default_rng(0)
    truth = score(draw(rng, 500_000))
    found = (estimate(score, draw(rng, count), **settings).interval() for _ in range(NUM_TRIALS))
    assert 0.92 <= np.mean([low <= truth <= high for low, high in found]) <= 0.98


def two_models(rng, count, only_first, only_second):
    """Whether each is right. Each alone is right on a share of the rows."""
    kinds = rng.choice(3, count, p=[only_first, only_second, 1 - only_first - only_second])
    both = (kinds == 2) & (rng.random(count) < 0.8)
    return both | (kinds == 0), both | (kinds == 1)


@pytest.mark.parametrize(
    ("count", "share", "block_size"),
    [
        (20, 0.1, 1000),
        pytest.param(400, 0.01, 1000, marks=slow),
        pytest.param(1000, 0.05, 20, marks=slow),
    ],
)
def test_equally_good_models_differ_about_5_times_in_100(count, share, block_size):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(NUM_TRIALS):
        pair = two_models(rng, count, share, share)
        found = difference(*(estimate(mean, each, block_size=block_size) for each in pair))
        alarms.append(found.is_significant)
    assert 0.02 <= np.mean(alarms) <= 0.065


def test_pairing_finds_a_gain_that_the_two_intervals_hide():
    pair = two_models(np.random.default_rng(0), 1000, 0, 0.02)
    first, second = (estimate(mean, each) for each in pair)
    assert second.interval()[0] < first.interval()[1]
    found = difference(first, second)
    assert found.is_significant and found.is_gain and found.interval[0] > 0
    assert not difference(second, first).is_gain


def test_a_lower_error_is_the_gain():
    errors = losses(np.random.default_rng(0), 100)
    assert difference(estimate(mean, errors, ERROR), estimate(mean, errors / 2, ERROR)).is_gain


def test_three_wins_in_three_rows_prove_nothing():
    assert difference(estimate(mean, np.zeros(3)), estimate(mean, np.ones(3))).p_value == 0.25


@pytest.mark.parametrize("num_right", [0, 35, 50])
def test_an_accuracy_has_about_wilsons_interval_even_if_perfect(num_right):
    expected = stats.binomtest(num_right, 50).proportion_ci(method="wilson")
    assert estimate(mean, np.arange(50) < num_right).interval() == pytest.approx(expected, abs=0.01)


def test_copies_of_the_rows_do_not_narrow_the_interval():
    rows = coins(0.8)(np.random.default_rng(0), 200)
    copied = estimate(mean, np.tile(rows, 5), units=[*range(200)] * 5)
    assert copied.interval() == pytest.approx(estimate(mean, rows).interval())


def test_a_million_rows_are_scored_once():
    sizes, rows = [], range(1_000_000)
    jackknife(lambda kept: sizes.append(len(kept)) or {}, rows, rows, block_size=10_000)
    assert sum(sizes) == len(rows)


def test_there_is_no_interval_of_one_row_or_of_an_undefined_score():
    assert jackknife(lambda _: {"accuracy": 1.0}, [0], [0], 10) == {}
    assert jackknife(lambda _: {"pearson": math.nan}, range(9), range(9), 10) == {}
