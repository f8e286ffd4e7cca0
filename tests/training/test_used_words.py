import numpy as np
import pytest
import tensorflow as tf

import bertkit
from core.shared_options import TrainingOptions
from data.batches.examples import FIRST_TOKEN, Example
from data.batches.order import ShuffledExamples
from devices import replicas
from inference.weights import creating_weights
from modeling.fine_tuning import BertForSequenceClassification
from tests.support import largest_difference
from training import used_words
from training.input_pipeline import InputPipeline
from training.optimizer import WarmupThenDecay
from training.step import TrainingStep

CONFIG = bertkit.BertConfig(200, 16, 1, 2, 16)


def trained_state(optimizer, xla):
    """The weights and moments after steps that each read other words, and the gradients' sizes."""
    rng = np.random.default_rng(0)
    texts = (rng.integers(100, 150, length, np.int32) for length in rng.integers(3, 9, 12))
    examples = [Example(ids, 0 * ids, FIRST_TOKEN, [ids[0] % 2]) for ids in texts]
    options = TrainingOptions(
        train_batch_size=4, gradient_accumulation_steps=2, optimizer=optimizer, xla=xla
    )
    devices = replicas.Devices(options)
    with creating_weights(devices, seed=0):
        model = BertForSequenceClassification(CONFIG, 2)
    pipeline = InputPipeline(ShuffledExamples(examples, 0), CONFIG, options, devices, 3)
    step = TrainingStep(model, devices, options, WarmupThenDecay(0.01, 4, 0), pipeline)
    step(list(pipeline.ahead(range(3))), 0)
    state = {name: each.numpy() for name, each in (model.named_weights() | step.slots()).items()}
    return state, sum(int(tf.size(each)) for each in step.gradients)


@pytest.mark.parametrize(
    ("optimizer", "xla", "is_spared"),
    [("bert_adam", "off", True), ("adamw", "on", True), ("lamb", "off", False)],
)
def test_updating_only_the_used_words_equals_updating_all(optimizer, xla, is_spared, monkeypatch):
    state, size = trained_state(optimizer, xla)
    monkeypatch.setattr(used_words, "_MAX_USED_SHARE", 0)
    expected, full_size = trained_state(optimizer, xla)
    assert (full_size - size >= 150 * 16) == is_spared
    assert largest_difference(state, expected) < 2e-6
