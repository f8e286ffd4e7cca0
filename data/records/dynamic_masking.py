"""Dynamic masking: `Masker`'s rules, for many records at once.

A record's masks are a hash of the seed and its position in the stream, so they do not depend on
the records that it is taken with.
"""

import numpy as np

from data.records.masking import Masker
from data.records.record_format import Records


class DynamicMasker:
    def __init__(self, masker: Masker, seed: int, rate: float | None) -> None:
        """Masks a share `rate` of each record's tokens, or else as many as it had."""
        self._masker = masker
        self._key = _hashed(np.zeros(1, np.uint64), seed % 2**63)
        self._rate = rate
        self._replacements = np.array(masker.replacements, np.int32)
        self._continuations = np.array(list(masker.continuations), np.int32)

    def __call__(self, records: Records, positions: np.ndarray) -> Records:
        words, keys = records.words(), _hashed(self._key, positions)
        if self._rate is None:
            budgets = np.count_nonzero(records.weights[:, 1:], axis=1)
        else:
            budgets = np.maximum(1, np.rint(records.lengths * self._rate)).astype(int)
        is_chosen = self._choose(words, records.lengths, budgets, _hashed(keys, 0))

        rows, columns = np.nonzero(is_chosen)
        counts = is_chosen.sum(axis=1)
        slots = 1 + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        output_positions, targets, weights = (
            np.pad(old[:, :1], ((0, 0), (0, counts.max())))
            for old in (records.output_positions, records.targets, records.weights)
        )
        hidden = words[rows, columns]
        output_positions[rows, slots] = columns
        targets[rows, slots] = hidden
        weights[rows, slots] = 1
        words[rows, columns] = self._stand_ins(hidden, _hashed(_hashed(keys, 1)[rows], columns))
        return Records(
            words, records.segment_ids, records.lengths, output_positions, targets, weights
        )

    def _choose(
        self, words: np.ndarray, lengths: np.ndarray, budgets: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """Goes through each row's words in a random order, and takes those that still fit."""
        num_rows, length = words.shape
        may_hide = np.arange(length) < lengths[:, None]
        for special in self._masker.special:
            may_hide &= words != special
        begins = may_hide & ~np.isin(words, self._continuations)
        # Each word of the batch has a number, and a row has room for `length` + 1 of them.
        first_numbers = np.arange(num_rows)[:, None] * (length + 1)
        numbers = first_numbers + np.cumsum(begins, axis=1)
        order = first_numbers + np.argsort(_hashed(keys[:, None], np.arange(length + 1)), axis=1)
        sizes = np.bincount(numbers[may_hide], minlength=order.size)[order]

        is_taken, room = np.zeros(order.size, bool), budgets[:, None]
        while (sizes := sizes * (sizes <= room)).any():
            fitting = sizes * (np.cumsum(sizes, axis=1) <= room)
            is_taken[order[fitting > 0]] = True
            room, sizes = room - fitting.sum(axis=1, keepdims=True), sizes - fitting
        return is_taken[numbers] & may_hide

    def _stand_ins(self, words: np.ndarray, keys: np.ndarray) -> np.ndarray:
        masker = self._masker
        to_mask, to_keep, to_pick = (_hashed(keys, draw) >> 11 for draw in range(3))
        others = self._replacements[to_pick % len(self._replacements)]
        unmasked = np.where(to_keep < masker.kept_share_of_the_rest * 2**53, words, others)
        return np.where(to_mask < masker.masked_share * 2**53, masker.mask, unmasked)


def _hashed(keys: np.ndarray, indices: np.ndarray | int) -> np.ndarray:
    """Returns the draws with these indices of SplitMix64, started at `keys`."""
    bits = keys + (np.array(indices, np.uint64, ndmin=1) + 1) * 0x9E3779B97F4A7C15
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= multiplier
    return bits ^ (bits >> 31)
