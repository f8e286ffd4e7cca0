import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from bertkit import BertConfig, BertModel
from data.batches.examples import FIRST_TOKEN, Example
from data.batches.packing import BatchShape, MaxSizes, fill_batch
from modeling.ablations import BiLSTM
from modeling.fine_tuning import BertForSequenceClassification, BertForTokenClassification
from modeling.flops import layer_flops
from modeling.task_model import FeatureExtractor
from tests.support import DEEP_CONFIG

TOY = BertConfig.from_dict(DEEP_CONFIG)
IDS = np.arange(10, 17)


def reading(direction):
    return dataclasses.replace(TOY, direction=direction)


def outputs(model, ids, output_positions=None):
    """For a sequence that is packed between two others."""
    parts = ([20, 21, 22], ids, [23, 24])
    examples = [
        Example(
            np.array(p),
            np.zeros(len(p)),
            np.arange(len(p)) if output_positions is None else output_positions,
        )
        for p in parts
    ]
    batch = fill_batch([examples], BatchShape(1, 16, 3, MaxSizes.of(examples).output_positions, 1))
    return model({name: tf.constant(array) for name, array in batch.items()}).numpy()[1]


def changed_at(position):
    return np.where(np.arange(len(IDS)) == position, 99, IDS)


@pytest.mark.parametrize(
    ("direction", "seen"),
    [("ltr", np.tri(7)), ("rtl", np.tri(7).T), ("both", np.ones((7, 7)))],
)
def test_no_position_sees_its_future(direction, seen):
    model = FeatureExtractor(reading(direction), [-1])
    before = outputs(model, IDS)
    moved = [(outputs(model, changed_at(key)) != before).any(axis=(1, 2)) for key in range(7)]
    np.testing.assert_array_equal(np.transpose(moved), seen)


@pytest.mark.parametrize(("direction", "read"), [("ltr", slice(4)), ("rtl", slice(-4, None))])
def test_no_position_knows_how_long_its_future_is(direction, read):
    model = FeatureExtractor(reading(direction), [-1])
    np.testing.assert_allclose(outputs(model, IDS)[read], outputs(model, IDS[read])[:4], atol=1e-5)


@pytest.mark.parametrize("direction", ["ltr", "rtl"])
def test_a_classifier_reads_the_token_that_has_seen_the_whole_text(direction):
    model = BertForSequenceClassification(reading(direction), 2)
    before = outputs(model, IDS, FIRST_TOKEN)
    assert all((outputs(model, changed_at(n), FIRST_TOKEN) != before).any() for n in range(7))


def test_left_to_right_the_pooled_output_is_of_the_last_real_token():
    model = BertModel(reading("ltr"))
    found = model({"input_ids": np.array([IDS]), "input_mask": np.array([[1] * 4 + [0] * 3])})
    expected = model.encoder.pooler(found["sequence_output"][:, 3])
    np.testing.assert_allclose(found["pooled_output"], expected, atol=1e-6)


def test_the_packed_bilstm_equals_kerass_on_each_sequence_alone():
    ours = BiLSTM(5, 3)
    theirs = keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True))
    theirs.build((None, None, 5))
    weights = ours.kernel.numpy(), ours.recurrent.numpy(), ours.bias.numpy().reshape(2, -1)
    np.testing.assert_array_equal(weights[2][0], theirs.get_weights()[2])
    theirs.set_weights([each[direction] for direction in (0, 1) for each in weights])
    hidden = np.random.default_rng(0).normal(size=(2, 6, 5)).astype(np.float32)
    found = ours(hidden, np.array([[1, 1, 3, 3, 3, 0], [1, 1, 1, 1, 1, 1]])).numpy()
    for row, part in ((0, slice(2)), (0, slice(2, 5)), (1, slice(6))):
        np.testing.assert_allclose(found[row, part], theirs(hidden[None, row, part])[0], atol=1e-6)


@pytest.mark.parametrize("mix", ["concat", "weighted_sum"])
def test_features_are_the_chosen_layers(mix):
    model = BertForTokenClassification(TOY, 2, feature_layers=[0, 2], feature_mix=mix)
    layers = [tf.fill((1, 32), value) for value in (1.0, 10.0, 100.0)]
    expected = [1] * 32 + [100] * 32 if mix == "concat" else [50.5] * 32
    assert model.ablation.features(layers, {}).numpy()[0].tolist() == expected
    assert not any(name.startswith("bert/") for name in model.learned_weights())


def test_operations_are_two_for_each_weight_and_attention_besides():
    dense_weights, attention_products = 7_077_888, 2 * 128 * 128 * 768
    expected = 2 * (128 * dense_weights + attention_products)
    assert layer_flops(BertConfig.named("base"), 128) == expected
    whole, half = (BertForSequenceClassification(TOY, 2, frozen_layers=n) for n in (None, 1))
    assert half.training_flops([9], 1) / whole.training_flops([9], 1) == 4 / 6
