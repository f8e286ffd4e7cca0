"""Tagging from a frozen encoder's layers, as in the paper's section 5.3."""

import json

import numpy as np
import pytest

import bertkit
from inference.evaluation import read_results
from tests.support import CONFIG, read_weights, refusal

DEPTH = CONFIG["num_hidden_layers"]
SENTENCE = "the anna saw new york"


def entities(folder):
    return [(each.label, each.text) for each in bertkit.load(folder).predict(SENTENCE)]


@pytest.fixture(scope="module")
def elmo(one_way, task_flags, tmp_path_factory):
    flags = task_flags["run_ner"] | {"feature_layers": "0,all", "feature_mix": "weighted_sum"}
    flags |= {"init_checkpoint": [one_way("rtl"), one_way("ltr")], "learning_rate": 3e-3}
    flags |= {"num_train_epochs": 4, "output_dir": tmp_path_factory.mktemp("elmo")}
    bertkit.run("run_ner", **flags)
    return flags


def test_two_directions_are_frozen_joined_and_stored_whole(elmo, one_way):
    weights = read_weights(elmo["output_dir"])
    for direction, scope in (("ltr", "bert/"), ("rtl", "cls/tagging/features/rtl_encoder/")):
        for name, start in read_weights(one_way(direction)).items():
            if name.startswith("bert/"):
                np.testing.assert_array_equal(weights[name.replace("bert/", scope)], start)
    assert np.ptp(weights["cls/tagging/features/layer_logits"]) > 0
    metadata = json.loads((elmo["output_dir"] / "bertkit.json").read_text())
    assert metadata["head_settings"]["feature_layers"] == list(range(DEPTH + 1))
    assert entities(elmo["output_dir"]) == [("PER", "anna"), ("LOC", "new york")]


@pytest.mark.slow
def test_a_joined_run_is_scored_by_naming_its_two_models_again(elmo):
    stored = read_results(elmo["output_dir"] / "eval_results.txt")["eval_f1"]
    flags = elmo | {"do_train": False}
    assert bertkit.run("run_ner", **flags)["eval_f1"] == pytest.approx(stored)


@pytest.mark.slow
def test_training_on_from_a_joined_run_keeps_both_directions_and_the_bilstm(elmo, tmp_path):
    flags = elmo | {"init_checkpoint": elmo["output_dir"], "output_dir": tmp_path}
    bertkit.run("run_ner", **flags | {"learning_rate": 0, "num_train_epochs": 0.2})
    before, after = read_weights(elmo["output_dir"]), read_weights(tmp_path)
    assert after.keys() == before.keys()
    for name in before.keys() - {"global_step"}:
        np.testing.assert_array_equal(after[name], before[name])


@pytest.mark.slow
@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_such_a_model_exports(elmo, tmp_path, format):
    bertkit.run("export", model=elmo["output_dir"], format=format, output_dir=tmp_path)
    assert any(tmp_path.iterdir())


def test_mistakes_in_feature_based_tagging_are_named(task_flags, pretrained, one_way, tmp_path):
    def message(**flags):
        return refusal("run_ner", **task_flags["run_ner"] | flags, output_dir=tmp_path)

    assert f"only {DEPTH} layers" in message(feature_layers="-4")
    assert "not a list" in message(feature_layers="last")
    assert "needs --feature_layers" in message(feature_mix="concat")
    pair = [pretrained, one_way("ltr")]
    assert "both and ltr" in message(feature_layers="-1", init_checkpoint=pair)
    assert "several models" in message(init_checkpoint=pair)
