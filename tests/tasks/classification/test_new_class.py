"""Starting from last week's classifier, when the labels have changed."""

import numpy as np
import pytest

import bertkit
from model_io.mean_layer import with_mean_layer
from model_io.metadata import ModelMetadata
from model_io.stored_model import open_model
from tasks.classification import HEAD
from tasks.classification.linear_probe import FittedHead, rescaled_to
from tasks.common.held_out import hold_out
from tasks.common.start_models import shared_outputs
from tasks.common.task_data import TaskData
from tests.support import read_weights, reviews, write_table
from tests.tasks import fakes

RED = [(text.replace("good", "red"), "colour") for text, _ in reviews(40, 2)[::2]]


@pytest.mark.parametrize(
    ("labels", "settings", "expected"),
    [
        ("cab", {}, {0: 2, 1: 0, 2: 1}),
        ("xCya", {}, {1: 2, 3: 0}),
        ("cb", {}, {0: 2, 1: 1}),
        ("ax", {}, {}),
        ("abcx", {"multi_label": True}, {}),
    ],
)
def test_outputs_are_shared_by_their_labels_names(labels, settings, expected):
    model = fakes.stored_model(HEAD, ModelMetadata(labels=tuple("abc")))
    task = TaskData("", len(labels), tuple(labels), "", {}, None, [], [], head_settings=settings)
    assert shared_outputs(model, HEAD, task) == expected


def test_a_new_class_gets_the_stored_scale_and_offset():
    rng = np.random.default_rng(0)
    whole = FittedHead(rng.normal(size=(4, 6)), rng.normal(size=4))
    stored = FittedHead(whole.kernel * [[1], [0], [1], [1]], whole.bias * [1, 0, 1, 1])
    fitted = FittedHead(whole.kernel / 3 + rng.normal(size=6), whole.bias / 3 - 5)
    found = rescaled_to(stored, fitted, np.array([0, 2, 3]))
    np.testing.assert_allclose(found.kernel, whole.kernel)
    np.testing.assert_allclose(found.bias, whole.bias)


def test_rows_that_the_start_model_knows_are_held_out_last_and_found_again():
    def held(seen):
        return hold_out(range(100), 0.1, int, lambda row: (row,), seen=set(seen))[1]

    assert min(held(range(80))) >= 80 > min(held([]))
    assert set(held(range(95))) > set(range(95, 100))
    for start in (range(80), range(95)):
        learned = set(start) | (set(range(100)) - set(held(start)))
        assert held(learned) == held(start)


def test_train_keeps_the_known_labels_rows_and_fits_the_new_one(trained, tmp_path, caplog):
    start, folder = trained("run_classifier"), tmp_path / "run"
    file = write_table(tmp_path / "a.csv", [("text", "label"), *reviews(40), *RED])
    model = bertkit.train(file, init_checkpoint=start, learning_rate=0, output_dir=folder)
    assert model.labels == ("colour", "negative", "positive")
    assert "New: colour." in caplog.text and "--fit_head" in caplog.text
    before, after = read_weights(start), read_weights(folder)
    for name in ("output_weights", "output_bias"):
        np.testing.assert_array_equal(after[name][1:], before[name])
    new, old = (model.predict([text for text, _ in rows]) for rows in (RED, reviews(40)))
    assert [each.label for each in old] == [label for _, label in reviews(40)]
    # The toy's frozen vectors hardly tell red from good, but a random row would win no text.
    assert sum(each.label == "colour" for each in new) > len(RED) / 4


@pytest.mark.slow
def test_a_second_week_adds_no_mean_layer_and_is_scored_on_new_rows(task_flags, tmp_path):
    flags = task_flags["run_classifier"] | {"eval_file": None, "do_predict": False}
    flags |= {"pooling": "mean", "num_train_epochs": 1}
    first, second = tmp_path / "first", tmp_path / "second"
    bertkit.run("run_classifier", **flags, output_dir=first)
    assert with_mean_layer(open_model(str(first))).spec.config.num_hidden_layers == 2
    rows = [("text", "label"), *reviews(320), *reviews(60, 5), *RED]
    flags |= {"train_file": write_table(tmp_path / "a.csv", rows), "output_dir": second}
    scores = bertkit.run("run_classifier", **flags | {"init_checkpoint": first})
    assert "eval_rows_in_training" not in scores
    again = bertkit.run("run_classifier", **flags | {"init_checkpoint": None, "do_train": False})
    assert again["eval_loss"] == pytest.approx(scores["eval_loss"])
