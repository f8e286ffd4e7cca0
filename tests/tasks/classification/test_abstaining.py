"""Giving no label: rows out of scope, the threshold that they choose, and all that applies it."""

import csv
import io
import json
import random
import shutil

import numpy as np
import pytest

import bertkit
from core.errors import InputError
from inference.evaluation import read_results
from model_io.metadata import ModelMetadata
from tasks.classification import HEAD
from tasks.classification.abstention import (
    Answers,
    best_min_confidence,
    cross_validated_answering,
    fit_scope_scaling,
    sharpness,
)
from tasks.classification.options import ClassifierOptions
from tasks.classification.own_data import read_task
from tasks.classification.predictor import ClassificationAdapter
from tests.support import filler, refusal, reviews, write_table
from tests.tasks import fakes

LABELS = ("negative", "positive")
HEADER = ("text", "label")
# By `sentiment`, the confidences are 0.9, 0.9, 0.75, 0.9, 0.5, 0.5 and 0.75.
SEVEN_ROWS = [
    *(("bad bad", "negative"), ("good good", "positive"), ("good", "positive")),
    *(("a good good cat", "negative"), ("a cat", "oos"), ("a dog", "oos"), ("a good dog", "oos")),
]


def sentiment(pieces, _):
    return np.log(3) * np.array([pieces.count("bad"), pieces.count("good")])


def others(count, label="oos", seed=0):
    """Rows with neither of the words that decide."""
    rng = random.Random(seed)
    return [(" ".join([*filler(rng), *filler(rng), *filler(rng)]), label) for _ in range(count)]


def stored(**settings):
    return ModelMetadata(labels=LABELS, input_settings=settings)


def answers(right=(), wrong=(), outside=()):
    kinds = np.repeat([0, 1, 2], [len(right), len(wrong), len(outside)])
    return Answers(np.array([*right, *wrong, *outside]), kinds == 0, kinds == 2)


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(ClassifierOptions, read_task, tmp_path / "run")


@pytest.fixture
def table(tmp_path):
    return lambda rows, name="table.csv": write_table(tmp_path / name, [HEADER, *rows])


def test_the_threshold_lies_halfway_and_wrong_answers_do_not_hold_it_down():
    assert best_min_confidence(answers([0.8, 0.9], wrong=[0.3, 0.7], outside=[0.4, 0.6])) == 0.7
    assert best_min_confidence(answers([0.5, 0.6], outside=[0.6, 0.9])) == 0
    assert best_min_confidence(answers([0.5, 0.6])) == 0
    assert 0.97636 < best_min_confidence(answers([0.97638], outside=[0.97636])) < 0.97638


@pytest.mark.parametrize("copies", [1, 50])
@pytest.mark.parametrize(("num_unsure", "expected"), [(5, 0.75), (6, 0)])
def test_a_point_in_scope_is_worth_19_outside_however_many_rows_there_are(
    copies, num_unsure, expected
):
    right = [0.5] * num_unsure + [0.9] * (100 - num_unsure)
    assert best_min_confidence(answers(right, outside=[0.6] * copies)) == expected


def test_a_text_that_rules_out_no_class_gets_a_lower_confidence_than_one_that_does():
    """Both have 0.6 for their likeliest label, which a softmax alone cannot tell apart."""
    familiar, strange = [0.6, 0.4 - 2e-5, 1e-5, 1e-5], [0.6, 0.2, 0.1, 0.1]
    rows = np.array([familiar] * 50 + [strange] * 50)
    scaling = fit_scope_scaling(sharpness(rows), np.arange(100) >= 50)
    model = fakes.predictor(
        HEAD,
        lambda pieces, _: np.log(familiar if "cat" in pieces else strange),
        labels=tuple("abcd"),
        input_settings={"scope_scaling": scaling, "min_confidence": 0.5},
    )
    known, unknown = model.predict(["cat", "dog"])
    assert known.score == pytest.approx(unknown.score) == pytest.approx(known.confidence, abs=0.01)
    assert known.label == "a" and unknown.abstained and unknown.confidence < 0.3
    assert fit_scope_scaling(sharpness(rows), np.arange(100) < 50) is None


def test_no_row_is_scored_by_a_threshold_that_it_chose():
    given = answers([0.9, 0.9, 0.9], outside=[0.2, 0.3, 0.8])
    assert best_min_confidence(given) == 0.85
    answered = cross_validated_answering(given, np.array([0, 1, 2, 0, 1, 2]))
    assert answered.tolist() == [True, True, True, False, False, True]


@pytest.mark.parametrize(
    ("flag", "cell"),
    [("oos", " OOS"), ("oos", "['oos']"), ("-1", "-1"), ("N/A", "N/A"), ("-", "-")],
)
def test_rows_out_of_scope_are_no_class_and_all_join_the_dev_set(run, table, flag, cell):
    path = table([*reviews(40), *others(10, cell)])
    task = run.read(train_file=path, out_of_scope_label=flag)
    assert task.labels == LABELS and len(task.train.examples) == 36
    assert len(task.dev[0].rows) == 4 + 10
    assert task.output_settings == {"out_of_scope_label": flag}


def test_they_count_neither_in_early_stopping_nor_in_calibration(run, table):
    files = {"train_file": table(reviews(8), "train.csv"), "eval_file": table(SEVEN_ROWS)}
    task = run.read(**files, out_of_scope_label="oos")
    scores = run.report(task, sentiment)
    assert scores["eval_accuracy"] == 3 / 4 and "eval_out_of_scope_recall" not in scores
    _, targets = task.dev[0].labelled_logits(fakes.FakeBackend(sentiment).outputs)
    assert sorted(targets) == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("flags", "in_scope", "recall", "answered"),
    [({}, 3, 2, 5), ({"min_confidence": 0.8}, 2, 3, 3), ({"min_confidence": 0}, 3, 0, 7)],
)
def test_a_stored_or_given_threshold_is_scored(run, table, flags, in_scope, recall, answered):
    metadata = stored(out_of_scope_label="oos", min_confidence=0.6)
    task = run.read(metadata, eval_file=table(SEVEN_ROWS), do_eval=True, **flags)
    scores = run.report(task, sentiment, metadata)
    assert scores["eval_in_scope_accuracy"] == in_scope / 4
    assert scores["eval_out_of_scope_recall"] == recall / 3
    assert scores["eval_accuracy"] == (in_scope + recall) / 7
    assert scores["eval_share_answered"] == answered / 7
    assert scores["eval_min_confidence"] == flags.get("min_confidence", 0.6)
    assert scores["eval_best_min_confidence"] == 0.625
    assert scores["eval_loss"] == pytest.approx(-np.log([0.9, 0.9, 0.75, 0.1]).mean())


def test_a_threshold_has_no_second_figure_for_unseen_rows(run, table):
    files = {"train_file": table(SEVEN_ROWS[:2], "train.csv"), "eval_file": table(SEVEN_ROWS)}
    task = run.read(**files, out_of_scope_label="oos")
    scores = run.report(task, sentiment, stored(min_confidence=0.6))
    assert scores["eval_in_scope_accuracy_unseen"] == 1 / 2
    assert "eval_min_confidence" in scores and "eval_min_confidence_unseen" not in scores


def test_a_file_chooses_a_threshold_for_a_model_without_one(run, table):
    rows = [(f"{text} {text}", label) for text, label in reviews(20)] + others(10)
    rows.append(("a good dog", "oos"))
    task = run.read(stored(), eval_file=table(rows), do_eval=True, out_of_scope_label="oos")
    scores = run.report(task, sentiment)
    assert scores["eval_min_confidence"] == 0.825 and scores["eval_in_scope_accuracy"] == 1
    assert scores["eval_rows_choosing_threshold"] == 31
    assert scores["eval_out_of_scope_recall"] == 10 / 11  # The other rows would let the dog in.


def test_a_file_of_nothing_but_rows_out_of_scope_has_a_recall(run, table):
    metadata = stored(out_of_scope_label="oos", min_confidence=0.6)
    scores = run.report(run.read(metadata, eval_file=table(others(5)), do_eval=True), sentiment)
    assert scores["eval_out_of_scope_recall"] == 1 and "eval_macro_f1" not in scores


def test_the_report_says_what_each_threshold_answers_gets_right_and_lets_in(run, table):
    metadata = stored(out_of_scope_label="oos", min_confidence=0.8)
    review = run.review(run.read(metadata, eval_file=table(SEVEN_ROWS), do_eval=True), sentiment)
    expected = [[1, 3 / 4, 0.75], [3 / 4, 2 / 3, 0.9]]
    np.testing.assert_allclose(review["coverage"], expected, atol=2e-4)
    assert review["let_in"] == [1 / 3, 0]
    assert ["positive", "(no label)", 1] in review["confusions"]


def test_a_file_of_predictions_says_where_the_model_abstained(run, table):
    path = table([("good", ""), ("a cat", ""), ("", "x")])
    run.report(run.read(stored(min_confidence=0.6), predict_file=path, do_predict=True), sentiment)
    assert [row[2:] for row in csv.reader(io.StringIO(run.written("predictions.csv")))] == [
        ["predicted_label", "confidence", "abstained"],
        ["positive", "0.7500", "no"],
        ["", "0.5000", "yes"],
        ["", "", ""],
    ]


def test_a_result_below_the_threshold_has_no_label():
    model = fakes.predictor(HEAD, sentiment, labels=LABELS, input_settings={"min_confidence": 0.6})
    sure, unsure = model.predict(["good", "a cat"])
    assert (sure.label, sure.abstained) == ("positive", False)
    assert (unsure.label, unsure.labels, unsure.abstained) == (None, (), True)
    assert unsure.confidence == 0.5 and unsure.scores == dict.fromkeys(LABELS, 0.5)
    adapter = ClassificationAdapter(model)
    [fields] = adapter.results([["a cat"]])
    assert fields["abstained"]
    assert adapter.readable(fields) == ["(no label: the confidence of 0.5000 is below 0.6)"]
    plain = ClassificationAdapter(fakes.predictor(HEAD, sentiment, labels=LABELS))
    assert "abstained" not in plain.results([["a cat"]])[0]


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (reviews(40), {"out_of_scope_label": "oso"}, "takes rows with the label 'oso'"),
        (others(9), {"out_of_scope_label": "oos"}, "every row is out of scope"),
        ([("a", "0.5"), ("b", "1.7")] * 9, {"min_confidence": 0.5}, "needs one label a row"),
        (SEVEN_ROWS, {"out_of_scope_label": "oos", "eval_fraction": 0}, "--eval_file"),
    ],
)
def test_training_stops_where_it_cannot_abstain(run, table, rows, flags, message):
    with pytest.raises(InputError, match=message):
        run.read(train_file=table(rows), **flags)


def test_scoring_stops_where_it_cannot_abstain(run, table):
    path = table(SEVEN_ROWS)
    with pytest.raises(InputError, match="has learned 'Negative' as a class"):
        run.read(stored(), eval_file=path, do_eval=True, out_of_scope_label="Negative")
    with pytest.raises(InputError, match="no threshold to predict with"):
        run.read(stored(), predict_file=path, do_predict=True, out_of_scope_label="oos")


def test_only_a_model_that_abstains_is_closed_to_earlier_versions(tmp_path):
    for threshold, version in ((0.0, 2), (0.6, 3)):
        stored(min_confidence=threshold).write(tmp_path)
        assert json.loads((tmp_path / "bertkit.json").read_text())["format_version"] == version
        assert ModelMetadata.read(tmp_path).min_confidence == threshold
    stored(min_confidence=60).write(tmp_path)
    with pytest.raises(InputError, match="input_settings cannot be"):
        ModelMetadata.read(tmp_path)


def test_min_confidence_is_for_classifiers(trained):
    assert bertkit.load(trained("run_classifier"), min_confidence=1).predict("a cat").abstained
    with pytest.raises(InputError, match="is for a classifier"):
        bertkit.load(trained("run_ner"), min_confidence=0.5)


@pytest.fixture(scope="module")
def files(made_once):
    def write(folder):
        write_table(folder / "train.csv", [HEADER, *reviews(320), *others(20)])
        write_table(folder / "dev.csv", [HEADER, *reviews(41, 1), *others(20, seed=1)])

    return made_once("abstaining/files", write)


@pytest.fixture(scope="module")
def flags(task_flags, files):
    own = {"train_file": files / "train.csv", "out_of_scope_label": "oos", "calibrate": True}
    dev = dict.fromkeys(("eval_file", "predict_file"), files / "dev.csv")
    return task_flags["run_classifier"] | own | dev


@pytest.fixture(scope="module")
def abstaining(run_once, flags):
    return run_once("abstaining/run", "run_classifier", **flags)


def test_training_stores_the_threshold_that_everything_then_applies(abstaining):
    model, scores = bertkit.load(abstaining), read_results(abstaining / "eval_results.txt")
    assert model.labels == LABELS and 0 < model.min_confidence < 1
    assert scores["eval_min_confidence"] == pytest.approx(model.min_confidence)
    assert scores["eval_in_scope_accuracy"] > 0.9 and scores["eval_out_of_scope_recall"] > 0.3
    page = (abstaining / "report.html").read_text()
    assert "rows chose the threshold" in page and "Out of scope, let in" in page
    with open(abstaining / "predictions.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    results = model.predict([row["text"] for row in rows])
    assert all(each.confidence < each.score for each in results)
    written = [float(row["confidence"]) for row in rows]
    np.testing.assert_allclose([each.confidence for each in results], written, atol=1e-4)
    assert [each.label or "" for each in results] == [row["predicted_label"] for row in rows]


def test_no_other_model_drops_or_borrows_the_threshold(abstaining, trained, task_flags, tmp_path):
    plain = task_flags["run_classifier"] | {"output_dir": tmp_path}
    ensemble = {"init_checkpoint": [abstaining, trained("run_classifier")], "do_train": False}
    for flags in ({"init_checkpoint": abstaining}, {"teacher": abstaining}, ensemble):
        assert "holds for it alone" in refusal("run_classifier", **plain | flags)


@pytest.mark.slow
def test_a_finished_run_takes_a_threshold_by_hand(abstaining, flags, tmp_path):
    folder = shutil.copytree(abstaining, tmp_path / "run")
    bertkit.run("run_classifier", **flags, output_dir=folder)
    assert ModelMetadata.read(folder) == ModelMetadata.read(abstaining)
    bertkit.run("run_classifier", **flags, min_confidence=0.55, output_dir=folder)
    assert ModelMetadata.read(folder).min_confidence == 0.55


@pytest.mark.slow
def test_exports_abstain_or_are_refused(abstaining, files, tmp_path):
    import onnxruntime
    import tensorflow as tf

    from data.batches.examples import TextEncoder
    from inference.onnx_backend import padded

    model, texts = (
        bertkit.load(abstaining),
        [text for text, _ in reviews(9, 1) + others(20, seed=1)],
    )
    expected = model.predict(texts)
    abstained = [each.abstained for each in expected]
    assert set(abstained) == {True, False}
    batch = padded([TextEncoder(model.tokenizer, 32)([text])[0] for text in texts])
    for format in ("onnx", "saved_model"):
        bertkit.run("export", model=abstaining, format=format, output_dir=tmp_path / format)

    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    assert [each.name for each in session.get_outputs()] == [
        "logits",
        "probabilities",
        "abstained",
        "confidence",
    ]
    assert session.run(["abstained"], batch)[0].tolist() == abstained
    [confidences] = session.run(["confidence"], batch)
    np.testing.assert_allclose(confidences, [each.confidence for each in expected], atol=1e-4)
    assert [each.abstained for each in bertkit.load(tmp_path / "onnx").predict(texts)] == abstained
    settings = json.loads((tmp_path / "onnx/export.json").read_text())
    assert settings["min_confidence"] == model.min_confidence
    scores = bertkit.run(
        "evaluate", files / "dev.csv", model=tmp_path / "onnx", output_dir=tmp_path / "report"
    )
    assert scores["eval_out_of_scope_recall"] == np.mean(abstained[9:])

    loaded = tf.saved_model.load(tmp_path / "saved_model")
    labels = loaded.signatures["ids"](**batch)["label"].numpy()
    assert [label.decode() for label in labels] == [each.label or "" for each in expected]

    theirs = {"model": abstaining, "format": "huggingface", "output_dir": tmp_path / "theirs"}
    assert "--min_confidence=0" in refusal("export", **theirs)
    bertkit.run("export", **theirs, min_confidence=0)
    assert not any(each.abstained for each in bertkit.load(tmp_path / "theirs").predict(texts))
