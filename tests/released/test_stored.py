"""What the release stored opens whole, and its interrupted runs resume."""

import os
import shutil

import numpy as np
import pytest

import bertkit
from tests.released import usage
from tests.released.frozen import OUTPUTS, STORED, SURFACE, breaks
from tests.support import largest_difference, read_features, read_weights


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def slow_except(quick, names):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", [*usage.RUNS, "hugging_face"])
def test_a_model_folder_predicts_what_it_did(name):
    assert breaks(OUTPUTS[name]["predictions"], usage.predictions(name), tolerance=1e-4) == []


@pytest.mark.parametrize("name", slow_except(["pretrained", "labels"], usage.INTERRUPTED_RUNS))
def test_an_interrupted_run_ends_as_it_did_in_the_release(name, caplog):
    folder = f"interrupted/{name}"
    scores = usage.run(name, folder)
    assert f"Resuming from {folder}/model.ckpt-3." in caplog.text
    assert "Continuing the run" not in caplog.text, "a setting of the run seems to have changed"
    assert largest_difference(read_weights(folder), read_weights(name)) < 1e-3
    assert breaks(OUTPUTS[name]["scores"], scores, tolerance=1e-3) == []
    of_training = ["checkpoint", "model.ckpt-6.index", "metrics.jsonl"]
    assert breaks(SURFACE["written"][name] + of_training, os.listdir(folder)) == []


@pytest.mark.parametrize("name", slow_except(["answers", "entities", "choices"], usage.RUNS))
def test_a_finished_run_is_recognised_and_scores_what_it_did(name, caplog):
    scores = usage.run(name, name)
    assert "nothing to train" in caplog.text
    assert breaks(OUTPUTS[name]["scores"], scores, tolerance=1e-4) == []
    assert breaks(SURFACE["written"][name], os.listdir(name)) == []


def test_an_index_finds_what_it_did_and_keeps_its_vectors(caplog):
    assert breaks(OUTPUTS["index"], usage.hits(), tolerance=1e-4) == []
    assert "Embedding 0 texts, and keeping the vectors of 12." in caplog.text


@pytest.mark.filterwarnings("ignore:Skipping variable loading")  # It was saved before any step.
def test_a_saved_keras_model_loads_with_its_optimizer():
    import keras

    assert bertkit.BertModel  # Naming it registers our classes with Keras.
    model = keras.saving.load_model("own.keras")
    np.testing.assert_allclose(model(usage.INPUT_IDS), OUTPUTS["own.keras"], atol=1e-4)
    assert keras.saving.get_registered_name(type(model.optimizer)) == "bertkit>BertAdam"


def test_the_same_corpus_and_seed_give_the_same_records():
    bertkit.run("create_pretraining_data", **usage.RECORD_FLAGS, output_file="again.tfrecord")
    records = read_features("again.tfrecord")
    assert sorted(records[0]) == SURFACE["record_features"]
    assert records == read_features("input/records.tfrecord")
