"""Against outputs of google-research/bert itself, on TensorFlow 1.15."""

import json

import numpy as np
import pytest

import bertkit
from inference.evaluation import read_results
from tests.support import read_features, write


@pytest.fixture(scope="module")
def tiny_files(released_tiny):
    """The flags that name BERT-Tiny in a command line of 2018."""
    return {
        "vocab_file": released_tiny / "vocab.txt",
        "bert_config_file": released_tiny / "bert_config.json",
        "init_checkpoint": released_tiny / "bert_model.ckpt",
    }


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


@pytest.mark.parametrize("casing", ["uncased", pytest.param("cased", marks=pytest.mark.slow)])
def test_the_tokenizer_agrees_on_every_case(shared, released_tiny, hub, casing):
    model = released_tiny if casing == "uncased" else hub("google-bert/bert-base-cased")
    tokenizer = bertkit.load_tokenizer(model)
    cases = read_json_lines(shared / "reference/tokenizer.jsonl")
    assert [tokenizer.tokenize(case["text"]) for case in cases] == [case[casing] for case in cases]


@pytest.mark.parametrize("name", ["sample", "sample_whole_word"])
def test_the_records_are_the_same_and_in_the_same_order(shared, tiny_files, tmp_path, name):
    folder = shared / "reference/pretraining"
    bertkit.run(
        "create_pretraining_data",
        input_file=folder / "sample_text.txt",
        output_file=tmp_path / "records",
        vocab_file=tiny_files["vocab_file"],
        dupe_factor=5,
        do_whole_word_mask=name != "sample",
    )
    assert read_features(tmp_path / "records") == read_features(folder / f"{name}.tfrecord")


def test_pretraining_scores_are_the_same(shared, tiny_files, tmp_path):
    folder = shared / "reference/pretraining"
    flags = {"do_eval": True, "eval_batch_size": 60, "max_eval_steps": 1, "output_dir": tmp_path}
    bertkit.run("run_pretraining", **tiny_files, **flags, input_file=folder / "sample.tfrecord")
    expected = read_results(folder / "sample_eval_results.txt")
    assert read_results(tmp_path / "eval_results.txt") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("xla", ["off", pytest.param("on", marks=pytest.mark.slow)])
def test_the_loss_after_ten_steps_is_the_same(shared, tiny_files, tmp_path, xla):
    folder = shared / "reference/pretraining"
    bertkit.run(
        "run_pretraining",
        **tiny_files | {"bert_config_file": folder / "no_dropout_config.json"},
        **dict.fromkeys(("train_batch_size", "eval_batch_size", "max_eval_steps"), 1),
        input_file=folder / "one_example.tfrecord",
        do_train=True,
        do_eval=True,
        num_train_steps=10,
        num_warmup_steps=3,
        learning_rate=2e-5,
        xla=xla,
        output_dir=tmp_path,
    )
    expected = read_results(folder / "ten_steps_eval_results.txt") | {"rows_in_training": 1}
    assert read_results(tmp_path / "eval_results.txt") == pytest.approx(expected, abs=1e-3)


def assert_same_features(shared, name, output_file, **flags):
    folder = shared / "reference/features"
    bertkit.run(
        "extract_features", **flags, input_file=folder / "input.txt", output_file=output_file
    )
    ours, theirs = read_json_lines(output_file), read_json_lines(folder / name)
    values = [
        [layer.pop("values") for line in lines for f in line["features"] for layer in f["layers"]]
        for lines in (ours, theirs)
    ]
    assert ours == theirs
    np.testing.assert_allclose(*values, atol=1e-4)


def test_features_are_the_same(shared, tiny_files, tmp_path):
    assert_same_features(shared, "tiny.jsonl", tmp_path / "out", **tiny_files, layers="-1,-2")


@pytest.mark.slow
def test_features_of_base_are_the_same_with_the_tanh_gelu(shared, hub, tmp_path):
    flags = {"init_checkpoint": hub("google-bert/bert-base-uncased"), "layers": -1}
    flags["bert_config_file"] = write(tmp_path / "config.json", '{"gelu_form": "tanh"}')
    assert_same_features(shared, "base.jsonl", tmp_path / "out", **flags)


def test_a_classifier_that_it_fine_tuned_gives_its_results(shared, tiny_files, tmp_path):
    folder = shared / "reference/mrpc"
    bertkit.run(
        "run_classifier",
        **tiny_files | {"init_checkpoint": folder / "model.ckpt-343"},
        task_name="MRPC",
        data_dir=shared / "data/glue/MRPC",
        do_eval=True,
        do_predict=True,
        output_dir=tmp_path,
    )
    ours, theirs = (np.loadtxt(each / "test_results.tsv") for each in (tmp_path, folder))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    ours, theirs = (read_results(each / "eval_results.txt") for each in (tmp_path, folder))
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-4)


def test_a_squad_model_that_it_fine_tuned_gives_its_answers(shared, tiny_files, tmp_path):
    folder = shared / "reference/squad"
    bertkit.run(
        "run_squad",
        **tiny_files | {"init_checkpoint": folder / "model.ckpt-742"},
        predict_file=shared / "data/squad/dev-v1.1.sample.json",
        do_predict=True,
        max_seq_length=192,
        doc_stride=64,
        output_dir=tmp_path,
    )
    ours, theirs = (json.loads((f / "predictions.json").read_text()) for f in (tmp_path, folder))
    assert list(ours) == list(theirs)
    assert np.mean([ours[key] == theirs[key] for key in theirs]) >= 0.99
