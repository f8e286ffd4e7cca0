import collections
import json
import random

import numpy as np
import pytest

import bertkit
from data.batches.examples import Example
from data.records.masking import Masker
from data.records.objectives import next_words
from runtime.evaluation import read_results
from tests.support import TOKENS, read_features, read_weights, refusal, write_config

SENTENCE = "the anna saw new york"


def entities(folder):
    return [(each.label, each.text) for each in bertkit.load(folder).predict(SENTENCE)]


@pytest.mark.parametrize(
    ("direction", "pairs"),
    [("ltr", [(0, 30), (1, 31), (2, 5)]), ("rtl", [(1, 4), (2, 30), (3, 31)])],
)
def test_a_language_model_predicts_each_neighbour_in_the_unmasked_text(direction, pairs):
    record = Example(
        np.array([4, 30, 6, 5]), np.zeros(4), np.array([0, 2, 0]), [1, 31, 0], np.array([1, 1, 0])
    )
    example = next_words(record, direction)
    assert example.token_ids.tolist() == [4, 30, 31, 5]
    assert list(zip(example.reads, example.targets, strict=True))[1:] == pairs
    assert example.weights.tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("shares", [(100, 0, 0), (80, 0, 20), (0, 20, 80), (0, 100, 0)])
def test_the_mask_shares_are_as_asked(tokenizer, shares):
    masked, _ = Masker(tokenizer.vocabulary, False, shares)([20] * 4000, 4000, random.Random(0))
    counts = collections.Counter({6: 0, 20: 1}.get(token, 2) for token in masked)
    assert [counts[kind] / 40 for kind in range(3)] == pytest.approx(shares, abs=2.5)


def test_the_mask_shares_reach_records_and_dynamic_masks(toys, pretraining_flags, tmp_path):
    flags = {"input_file": toys / "corpus.txt", "vocab_file": toys / "vocab.txt", "dupe_factor": 1}
    path = tmp_path / "records"
    bertkit.run("create_pretraining_data", **flags, mask_shares="0,100,0", output_file=path)
    assert not any(TOKENS.index("[MASK]") in each["input_ids"] for each in read_features(path))
    assert "add up" in refusal("create_pretraining_data", **flags, mask_shares=80, output_file=path)

    flags = pretraining_flags | {"num_train_steps": 2}
    assert "--dynamic" in refusal(
        "run_pretraining", **flags, mask_shares="0,0,100", output_dir=path
    )
    for name, shares in (("a", "80,10,10"), ("b", "0/0/100")):
        more = {"dynamic_masking": True, "mask_shares": shares, "output_dir": tmp_path / name}
        bertkit.run("run_pretraining", **flags, **more)
    a, b = (read_weights(tmp_path / name)["cls/predictions/transform/dense/bias"] for name in "ab")
    assert not np.array_equal(a, b)


def test_the_direction_is_saved_and_holds_in_fine_tuning(one_way, task_flags, toys, tmp_path):
    assert read_results(one_way("ltr") / "eval_results.txt").keys() > {"lm_loss", "lm_accuracy"}
    flags = task_flags["run_classifier"] | {"init_checkpoint": one_way("ltr")}
    scores = bertkit.run("run_classifier", **flags, output_dir=tmp_path / "run")
    assert scores["eval_accuracy"] > 0.9
    model = bertkit.load(tmp_path / "run")
    assert (model.config.direction, model.predict("a cat is bad").label) == ("ltr", "negative")
    assert np.ptp(model.embed(["a cat", "a dog"], "cls"), axis=0).any()

    both = write_config(tmp_path / "both.json", direction="both")
    message = refusal("run_classifier", **flags, bert_config_file=both, output_dir=tmp_path / "x")
    assert "has direction both" in message
    export = {"model": tmp_path / "run", "output_dir": tmp_path / "export"}
    assert "one direction" in refusal("export", **export, format="huggingface")
    bertkit.run("export", **export, format="onnx")


def test_a_language_model_stays_one(one_way, toys, tmp_path):
    flags = {"input_file": toys / "train.tfrecord", "init_checkpoint": one_way("rtl")}
    flags |= {"do_eval": True, "max_eval_steps": 2, "output_dir": tmp_path}
    stored = read_results(one_way("rtl") / "eval_results.txt")
    assert bertkit.run("run_pretraining", **flags) == pytest.approx(stored)
    assert "direction is rtl" in refusal("run_pretraining", **flags, objective="mlm")
    with pytest.raises(bertkit.InputError, match="no masked-LM head"):
        bertkit.load(one_way("rtl")).fill_mask("the [MASK]")


@pytest.mark.parametrize(
    ("script", "metric", "least", "xla"),
    [("run_ner", "eval_f1", 0.9, "on"), ("run_squad", "f1", 90, "off")],
)
def test_a_bilstm_learns_and_is_stored(task_flags, tmp_path, script, metric, least, xla):
    flags = task_flags[script] | {"num_train_epochs": 8, "xla": xla, "output_dir": tmp_path}
    scores = bertkit.run(script, **flags, bilstm_layers=1, bilstm_size=24)
    assert scores[metric] > least
    assert any("/bilstm/layer_0/" in name for name in read_weights(tmp_path))
    again = bertkit.run(script, **flags | {"do_train": False, "xla": "off"})
    assert again == pytest.approx(scores, abs=1e-4)
    assert "its head has" in refusal(script, **flags, bilstm_layers=2)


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
    card = json.loads((elmo["output_dir"] / "bertkit.json").read_text())
    assert card["head_settings"]["feature_layers"] == [0, 1, 2]
    assert entities(elmo["output_dir"]) == [("PER", "anna"), ("LOC", "new york")]


def test_a_joined_run_is_scored_by_naming_its_two_models_again(elmo):
    stored = read_results(elmo["output_dir"] / "eval_results.txt")["eval_f1"]
    flags = elmo | {"do_train": False}
    assert bertkit.run("run_ner", **flags)["eval_f1"] == pytest.approx(stored)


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

    assert "only 2 layers" in message(feature_layers="-4")
    assert "not a list" in message(feature_layers="last")
    assert "needs --feature_layers" in message(feature_mix="concat")
    pair = [pretrained, one_way("ltr")]
    assert "both and ltr" in message(feature_layers="-1", init_checkpoint=pair)
    assert "several models" in message(init_checkpoint=pair)
