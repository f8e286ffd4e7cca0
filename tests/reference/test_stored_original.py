"""Against small outputs of google-research/bert that ship with the tests: original/make.sh."""

import json
from pathlib import Path

import numpy as np
import pytest

import bertkit
from inference.evaluation import read_results
from tests.support import read_features

STORED = Path(__file__).parent / "original"
TEXT = {"vocab_file": STORED / "vocab.txt", "max_seq_length": 32}
MODEL = TEXT | {"bert_config_file": STORED / "bert_config.json"}
PRETRAINED = MODEL | {"init_checkpoint": STORED / "pretrained/model.ckpt-3"}


def test_the_records_are_the_same(tmp_path):
    flags = {"input_file": STORED / "corpus.txt", "max_predictions_per_seq": 5, "dupe_factor": 2}
    bertkit.run("create_pretraining_data", **TEXT, **flags, output_file=tmp_path / "records")
    assert read_features(tmp_path / "records") == read_features(STORED / "records.tfrecord")


def test_pretraining_scores_are_the_same(tmp_path):
    flags = {"input_file": STORED / "records.tfrecord", "eval_batch_size": 4, "max_eval_steps": 2}
    found = bertkit.run("run_pretraining", **PRETRAINED, **flags, do_eval=True, output_dir=tmp_path)
    assert found == pytest.approx(read_results(STORED / "pretrained/eval_results.txt"), abs=1e-4)


def test_features_are_the_same(tmp_path):
    def read(path):
        lines = path.read_text("utf-8").splitlines()
        features = [feature for line in lines for feature in json.loads(line)["features"]]
        values = [[layer["values"] for layer in feature["layers"]] for feature in features]
        return [feature["token"] for feature in features], values

    flags = {"input_file": STORED / "texts.txt", "layers": "-1,-2"}
    bertkit.run("extract_features", **PRETRAINED, **flags, output_file=tmp_path / "features")
    (tokens, values), expected = read(tmp_path / "features"), read(STORED / "features.jsonl")
    assert tokens == expected[0]
    np.testing.assert_allclose(values, expected[1], atol=1e-4)


def test_class_probabilities_are_the_same(tmp_path):
    flags = {"init_checkpoint": STORED / "classifier/model.ckpt-100", "task_name": "MRPC"}
    bertkit.run(
        "run_classifier", **MODEL, **flags, data_dir=STORED, do_predict=True, output_dir=tmp_path
    )
    expected = np.loadtxt(STORED / "classifier/test_results.tsv")
    assert np.ptp(expected[:, 0]) > 1e-2
    np.testing.assert_allclose(np.loadtxt(tmp_path / "test_results.tsv"), expected, atol=1e-4)
