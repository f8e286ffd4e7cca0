"""A user's own table, on made-up logits: what is read from it, scored and written."""

import csv
import io
import json

import numpy as np
import pytest

from core.errors import InputError
from data.batches.sparse import SparseVector
from model_io.metadata import ModelMetadata
from tasks.classification import HEAD
from tasks.classification.class_weights import label_weights, target_weights
from tasks.classification.labels import LabelSet
from tasks.classification.options import ClassifierOptions
from tasks.classification.own_data import read_task
from tests.support import reviews, write, write_table
from tests.tasks import fakes

LABELS = ("negative", "positive")
CARD = ModelMetadata(labels=LABELS)
HEADER = ("text", "label")


def sentiment(pieces, _):
    """Says the right label with a probability of 0.8."""
    return np.log(4) * np.array(["bad" in pieces, "good" in pieces])


def colour_and_sentiment(pieces, _):
    return [3 if word in pieces else -2 for word in ("red", "bad", "good")]


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(ClassifierOptions, read_task, tmp_path / "run")


@pytest.fixture
def table(tmp_path):
    return lambda rows, name="table.csv", **dialect: write_table(tmp_path / name, rows, **dialect)


def predictions(run, **dialect):
    return list(csv.reader(io.StringIO(run.written("predictions.csv")), **dialect))


def test_a_table_is_reported_by_class(run, table):
    path = table([HEADER, *reviews(7), ("a bad cat", "positive")])
    scores = run.report(run.read(train_file=path, eval_file=path), sentiment)
    assert scores["eval_accuracy"] == 7 / 8
    assert scores["eval_macro_f1"] == pytest.approx((6 / 7 + 8 / 9) / 2)
    assert [line.split() for line in run.written("eval_report.txt").splitlines()[1:]] == [
        ["negative", "0.7500", "1.0000", "0.8571", "3"],
        ["positive", "1.0000", "0.8000", "0.8889", "5"],
        ["all", "0.8750", "0.8750", "0.8750", "8"],
    ]
    assert (run.folder / "confusion_matrix.png").read_bytes().startswith(b"\x89PNG")


def test_predictions_keep_the_users_rows_and_columns(run, table):
    rows = [
        ["id", " TEXT", "Confidence"],
        ["7", "a good\ncat", "=1+1"],
        ["8", "", "é"],
        ["9", "a bad dog", ""],
    ]
    run.report(run.read(CARD, predict_file=table(rows), do_predict=True), sentiment)
    assert predictions(run) == [
        ["id", "TEXT", "input_Confidence", "predicted_label", "confidence"],
        ["7", "a good\ncat", "'=1+1", "positive", "0.8000"],
        ["8", "", "é", "", ""],
        ["9", "a bad dog", "", "negative", "0.8000"],
    ]
    assert [len(line.split()) for line in run.written("test_results.tsv").splitlines()] == [2, 0, 2]
    with pytest.raises(InputError, match="would be overwritten"):
        run.read(CARD, predict_file=run.folder / "predictions.csv", do_predict=True)
    corrected = {"eval_file": run.folder / "predictions.csv", "label_column": "predicted_label"}
    with pytest.raises(InputError, match="would be overwritten"):
        run.read(CARD, predict_file=table(rows), do_predict=True, do_eval=True, **corrected)


@pytest.mark.parametrize(("cell", "accuracy"), [("positive", 0.5), ("", 1), ("?", None)])
def test_a_file_to_predict_is_scored_as_far_as_it_has_labels(run, table, cell, accuracy):
    path = table([HEADER, ("good", "positive"), ("bad", cell)])
    scores = run.report(run.read(CARD, predict_file=path, do_predict=True), sentiment)
    assert scores.get("test_accuracy") == accuracy
    assert [row[2] for row in predictions(run)[1:]] == ["positive", "negative"]


def test_several_labels_a_text_are_scored_and_written_with_their_separator(run, table):
    rows = [HEADER, ("red bad", "colour;negative"), ("good", "positive"), ("bad", "negative")]
    files = dict.fromkeys(("train_file", "eval_file", "predict_file"), table(rows))
    with pytest.raises(InputError, match="could be one label or several"):
        run.read(**files)
    task = run.read(**files, do_predict=True, problem_type="multi_label")
    assert [tuple(each.targets) for each in task.train.examples] == [
        (1, 1, 0),
        (0, 0, 1),
        (0, 1, 0),
    ]
    scores = run.report(task, colour_and_sentiment)
    assert scores["eval_micro_f1"] == scores["test_accuracy"] == 1
    assert predictions(run)[1][2:] == ["colour;negative", "0.7992"]  # 0.9526 * 0.9526 * 0.8808
    metadata = {"labels": task.labels, "head_settings": task.head_settings}
    result = fakes.predictor(HEAD, colour_and_sentiment, **metadata).predict("red bad")
    run.review(task, colour_and_sentiment)
    assert f"{result.confidence:.4f}" == "0.7992" in run.written("eval_predictions.csv")


def test_columns_of_yes_and_no_are_labels(run, table):
    path = table([("text", "red", "bad"), ("a", "x", "0"), ("b", "", "Yes")])
    flags = {"train_file": path, "label_column": "red,bad", "eval_fraction": 0}
    task = run.read(**flags)
    assert (task.name, task.labels) == ("multi_label", ("red", "bad"))
    assert [tuple(each.targets) for each in task.train.examples] == [(1, 0), (0, 1)]
    with pytest.raises(InputError, match="--problem_type=multi_label"):
        run.read(**flags, problem_type="regression")
    table([("text", "red", "bad"), ("a", "maybe", "0")])
    with pytest.raises(InputError, match="holds 'maybe'"):
        run.read(**flags)


def test_prices_with_decimal_commas_are_read_and_written_back_so(run, table):
    path = table([("text", "Price"), ("good", "9000,5"), ("bad", "1000,5")], delimiter=";")
    files = dict.fromkeys(("train_file", "eval_file", "predict_file"), path)
    task = run.read(**files, label_column="price", do_predict=True)
    assert task.head_settings == {"target_mean": 5000.5, "target_deviation": 4000}
    scores = run.report(task, lambda pieces, _: [9002.5 if "good" in pieces else 998.5])
    assert (scores["eval_rmse"], scores["eval_mae"]) == (2, 2)
    assert predictions(run, delimiter=";")[1] == ["good", "9000,5", "9002,5", ""]


def test_only_the_part_that_training_held_out_is_scored_later(run, table, caplog):
    path = table([HEADER, *reviews(100)])
    task = run.read(train_file=path)
    assert (len(task.train.examples), len(task.dev[0].examples)) == (90, 10)
    assert "10 of the 100 rows are held out" in caplog.text
    later = run.read(fakes.card_of(task), train_file=path, do_eval=True)
    assert run.report(later, sentiment)["held_out_rows"] == 10
    with pytest.raises(InputError, match="could flatter"):
        run.read(fakes.card_of(task), train_file=path, do_eval=True, eval_fraction=0.2)


@pytest.mark.parametrize(
    ("long_text", "accuracy"), [("head", 0.5), ("head_tail", 1), ("windows", 1)]
)
def test_the_end_of_a_long_text_can_decide(run, table, long_text, accuracy):
    texts = ["the cat " * 20 + word for word in ("bad", "good")]
    path = table([HEADER, *zip(texts, LABELS, strict=True)])
    flags = {"long_text": long_text, "max_seq_length": 20, "do_predict": True, "eval_fraction": 0}
    task = run.read(train_file=path, predict_file=path, **flags)
    assert run.report(task, sentiment)["test_accuracy"] == accuracy
    weights = [1 if each.weights is None else each.weights[0] for each in task.train.examples]
    assert sum(weights) == pytest.approx(2)
    classifier = fakes.predictor(HEAD, sentiment, labels=LABELS, input_settings=task.input_settings)
    assert [result.label for result in classifier.predict(texts)] == [
        row[2] for row in predictions(run)[1:]
    ]


def test_class_weights_are_balanced_or_listed():
    label_set, targets = LabelSet("single_label", ("ham", "spam")), [(0,), (0,), (0,), (1,)]
    assert label_weights("balanced", label_set, targets).tolist() == pytest.approx([2 / 3, 2])
    listed = label_weights("spam=5", label_set, targets)
    assert [target_weights(target, listed, 1) for target in targets] == [(1,), (1,), (1,), (5,)]
    sets = [SparseVector(2, (0, 1), (1, 1)), SparseVector(2, (1,), (1,)), SparseVector(2)]
    balanced = label_weights("balanced", LabelSet("multi_label", ("a", "b")), sets)
    weights = [list(target_weights(target, balanced, 1)) for target in sets]
    assert weights == [[2, 0.5], [1, 0.5], [1, 1]]


@pytest.mark.parametrize(
    ("choice", "labels", "cause"),
    [
        ("a=0", "ab", "a list like"),
        ("a=x", "ab", "a list like"),
        ("c=2", "ab", "label 'c'"),
        ("balanced", "", "regression"),
    ],
)
def test_class_weights_that_cannot_apply_are_refused(choice, labels, cause):
    label_set = LabelSet("single_label" if labels else "regression", tuple(labels))
    with pytest.raises(InputError, match=cause):
        label_weights(choice, label_set, [(0,), (1,)])


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("text,label\na,positive\nb,neutral\n", ["line 3", "'neutral'", "negative, positive"]),
        ("text,label\na,positive\nb,\n", ["line 3", "label is empty", "--skip_bad_rows"]),
        ("text,label\n,positive\n", ["line 2", "is empty", "--skip_bad_rows"]),
        ("one,two,three\na,b,c\n", ["'one', 'two', 'three'", "--text_column"]),
        ("", ["is empty"]),
    ],
)
def test_a_bad_dev_file_is_placed(run, table, tmp_path, content, fragments):
    files = table([HEADER, *reviews(2)]), write(tmp_path / "dev.csv", content)
    with pytest.raises(InputError) as refused:
        run.read(train_file=files[0], eval_file=files[1])
    assert all(fragment in str(refused.value) for fragment in ["dev.csv", *fragments])


def test_pairs_in_json_lines_make_a_model_that_needs_pairs(run, tmp_path):
    rows = [{"premise": "a", "hypothesis": t, "label": x == "positive"} for t, x in reviews(4)]
    path = write(tmp_path / "train.jsonl", "\n".join(map(json.dumps, rows)))
    task = run.read(train_file=path, eval_fraction=0)
    assert all(example.segment_ids.any() for example in task.train.examples)
    metadata = {"labels": task.labels, "input_settings": task.input_settings}
    classifier = fakes.predictor(HEAD, sentiment, **metadata)
    assert classifier.predict("a", "good").label == "true"
    with pytest.raises(InputError, match="reads pairs"):
        classifier.predict(("a", "good"))


def test_rival_label_columns_are_not_guessed_between(run, tmp_path):
    with pytest.raises(InputError, match="--label_column"):
        run.read(train_file=write(tmp_path / "train.csv", "category,review,sentiment\na,b,c\n"))


def test_a_listed_label_may_hold_a_comma(run, table):
    path = table([HEADER, *[("a", "food, drink"), ("b", "Toys")] * 9])
    assert run.read(train_file=path, labels=["Toys", "Food, Drink"]).labels == (
        "Toys",
        "Food, Drink",
    )


def test_one_text_none_and_both_ways_to_give_pairs():
    classifier = fakes.predictor(HEAD, sentiment, labels=LABELS)
    result = classifier.predict("a good cat")
    assert (result.label, result.labels) == ("positive", ("positive",))
    assert result.scores == pytest.approx({"negative": 0.2, "positive": 0.8})
    assert classifier.predict([]) == []
    pairs = [("a cat", "bad"), ("good", "bad")]
    assert classifier.predict(pairs) == classifier.predict(["a cat", "good"], "bad")
    with pytest.raises(InputError, match="texts has 1 texts, and text_pairs has 2"):
        classifier.predict(["a"], ["b", "c"])
