import numpy as np
import pytest

import bertkit
from core.shared_options import TrainingOptions
from data.batches.order import ShuffledExamples
from devices.replicas import Devices
from tests.data.test_packing import numbered
from training.input_pipeline import InputPipeline


@pytest.mark.parametrize(
    ("num_rows", "accumulation", "sizes"),
    [(20, 1, [2, 3, 2, 3]), (20, 4, [2, 3, 2, 3]), (3, 1, [1] * 10)],
    ids=["a mean of 2.5", "more groups than examples", "less than one"],
)
def test_steps_of_rows_that_share_examples_take_each_once_an_epoch(num_rows, accumulation, sizes):
    stream = ShuffledExamples(numbered(range(3, 13)), 0, examples_per_row=1 / 8)
    options = TrainingOptions(train_batch_size=num_rows, gradient_accumulation_steps=accumulation)
    config = bertkit.BertConfig.named("tiny")
    pipeline = InputPipeline(stream, config, options, Devices(options), len(sizes))
    lengths = []
    for [batch] in pipeline.ahead(range(len(sizes))):
        rows = batch["sequence_ids"].reshape(-1, batch["sequence_ids"].shape[-1])
        lengths.append([count for row in rows for count in np.bincount(row)[1:] if count])
    assert list(map(len, lengths)) == sizes
    assert sorted(length for step in lengths for length in step) == list(range(3, 13))
