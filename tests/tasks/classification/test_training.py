"""What only a real run shows of a classifier: that each kind of target is learned and stored."""

import json

import pytest

import bertkit
from tests.support import QUICK, reviews, write, write_table


@pytest.fixture
def train(pretrained, tmp_path):
    def on(rows, **flags):
        path = write_table(tmp_path / "train.csv", rows)
        files = {"train_file": path, "init_checkpoint": pretrained, "output_dir": tmp_path / "run"}
        return bertkit.run("run_classifier", **QUICK | files | flags)

    return on


def test_several_labels_a_text_are_learned_with_a_part_held_out(train, tmp_path):
    rows = [
        (f"red red {text} red red", f"{label}|colour") if index % 4 < 2 else (text, label)
        for index, (text, label) in enumerate(reviews(400))
    ]
    scores = train([("text", "labels"), *rows], class_weights="balanced")
    assert scores["eval_macro_f1"] > 0.9 and 38 <= scores["held_out_rows"] <= 42
    result = bertkit.load(tmp_path / "run").predict("red red a bad cat red red")
    assert result.labels == ("colour", "negative")


def test_prices_are_learned_and_keep_their_units_in_a_hugging_face_folder(train, tmp_path):
    rows = [(text, 9000.5 if label == "positive" else 1000.5) for text, label in reviews(320)]
    assert train([("text", "label"), *rows])["eval_rmse"] < 1000
    bertkit.run("export", model=tmp_path / "run", format="huggingface", output_dir=tmp_path / "hf")
    ours, theirs = (bertkit.load(tmp_path / each).predict("a good cat") for each in ("run", "hf"))
    assert ours.label is None and 8000 < ours.score < 10_000
    assert theirs.score == pytest.approx(ours.score, rel=1e-5)


@pytest.mark.slow
def test_the_end_of_a_long_text_is_learned_from_windows(train, tmp_path):
    rows = [("the cat " * 10 + text, label) for text, label in reviews(320)]
    scores = train([("text", "label"), *rows], long_text="windows", max_seq_length=20)
    assert scores["eval_accuracy"] > 0.9
    results = bertkit.load(tmp_path / "run").predict([text for text, _ in rows[:2]])
    assert [result.label for result in results] == ["positive", "negative"]


@pytest.mark.slow
def test_pairs_are_learned_and_predicted_under_their_columns_names(train, tmp_path):
    rows = [("the fox", text, label) for text, label in reviews(320)]
    assert train([("premise", "hypothesis", "label"), *rows])["eval_accuracy"] > 0.9
    path = write(tmp_path / "new.jsonl", '{"premise": "the fox", "hypothesis": "a good cat"}')
    bertkit.run("predict", model=tmp_path / "run", input_file=path, output_file=tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text())["label"] == "positive"
