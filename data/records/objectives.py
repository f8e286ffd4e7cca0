"""Turning stored records into a language model's examples."""

import numpy as np

from data.records.record_format import Records


def next_words(records: Records, direction: str) -> Records:
    """Makes each token predict the next, or the last if "rtl", without masks (section 5.1)."""
    words = records.words()
    later = np.arange(words.shape[1], dtype=np.int32)
    # As in a record, the first output position is left to next-sentence prediction.
    is_real = (later > 0) & (later < records.lengths[:, None])
    output_positions, predicted = (later - 1, later) if direction == "ltr" else (later, later - 1)
    targets, weights = words[:, predicted] * is_real, is_real.astype(np.float32)
    return Records(
        words, records.segment_ids, records.lengths, output_positions * is_real, targets, weights
    )
