import csv
import json

import numpy as np
import pytest

import bertkit
from runtime.evaluation import read_results
from tasks.classification.class_weights import target_weights
from tasks.classification.labels import LabelSet
from tests.support import QUICK, read_weights, refusal, reviews, write, write_table


@pytest.fixture
def train(pretrained, tmp_path):
    def on(rows, dialect=None, **flags):
        path = write_table(tmp_path / "train.csv", rows, **dialect or {})
        files = {"train_file": path, "init_checkpoint": pretrained, "output_dir": tmp_path / "run"}
        return bertkit.run("run_classifier", **QUICK | files | flags)

    return on


def predictions(folder, **dialect):
    with open(folder / "predictions.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


def test_a_table_is_learned_and_reported_by_class(trained):
    run = trained("run_classifier")
    assert read_results(run / "eval_results.txt")["eval_macro_f1"] > 0.9
    table = [line.split() for line in (run / "eval_report.txt").read_text().splitlines()[1:]]
    assert [(row[0], row[-1]) for row in table] == [
        ("negative", "20"),
        ("positive", "21"),
        ("all", "41"),
    ]
    assert (run / "confusion_matrix.png").read_bytes().startswith(b"\x89PNG")


def test_predictions_keep_the_users_rows_and_columns(trained, tmp_path):
    rows = [
        ["id", " TEXT", "note"],
        ["7", "a good\ncat", "=1+1"],
        ["8", "", "é"],
        ["9", "a bad dog", ""],
    ]
    bertkit.run(
        "run_classifier",
        init_checkpoint=trained("run_classifier"),
        do_predict=True,
        predict_file=write_table(tmp_path / "new.csv", rows),
        output_dir=tmp_path,
    )
    assert [row[:4] for row in predictions(tmp_path)] == [
        ["id", "TEXT", "note", "predicted_label"],
        ["7", "a good\ncat", "'=1+1", "positive"],
        ["8", "", "é", ""],
        ["9", "a bad dog", "", "negative"],
    ]
    assert 0.5 < float(predictions(tmp_path)[1][4]) <= 1


def test_scores_do_not_depend_on_the_batch_size(trained, toys, tmp_path):
    flags = {"init_checkpoint": trained("run_classifier"), "eval_file": toys / "dev.csv"}
    scores = bertkit.run(
        "run_classifier", **flags, do_eval=True, eval_batch_size=1, output_dir=tmp_path
    )
    expected = read_results(trained("run_classifier") / "eval_results.txt")
    assert scores == pytest.approx(expected, abs=1e-5)


def test_several_labels_a_text_with_a_part_held_out(train, tmp_path, caplog):
    rows = [
        (f"red red {text} red red", f"{label}|colour") if index % 4 < 2 else (text, label)
        for index, (text, label) in enumerate(reviews(400))
    ]
    scores = train([("text", "labels"), *rows], class_weights="balanced")
    assert scores["eval_macro_f1"] > 0.9 and 38 <= scores["held_out_rows"] <= 42
    assert "rows are held out" in caplog.text
    assert bertkit.load(tmp_path / "run").predict("red red a bad cat red red").labels == (
        "colour",
        "negative",
    )


def test_prices_with_decimal_commas_are_learned_and_written_back_so(train, tmp_path):
    rows = [(text, {"positive": "9000,5"}.get(label, "1000,5")) for text, label in reviews(320)]
    flags = {"label_column": "price", "do_predict": True, "predict_file": tmp_path / "train.csv"}
    assert train([("text", "Price"), *rows], {"delimiter": ";"}, **flags)["eval_rmse"] < 1000
    value = predictions(tmp_path / "run", delimiter=";")[1][2]
    assert "." not in value and 8000 < float(value.replace(",", ".")) < 10_000


@pytest.mark.parametrize("long_text", ["head_tail", "windows"])
def test_the_end_of_a_long_text_can_decide(train, tmp_path, long_text):
    rows = [("the cat " * 10 + text, label) for text, label in reviews(320)]
    scores = train([("text", "label"), *rows], long_text=long_text, max_seq_length=20)
    assert scores["eval_accuracy"] > 0.9
    results = bertkit.load(tmp_path / "run").predict([text for text, _ in rows[:2]])
    assert [result.label for result in results] == ["positive", "negative"]


def test_frozen_layers_stay_as_they_were(train, pretrained, tmp_path):
    train([("text", "label"), *reviews(40)], freeze_layers=1)
    before, after = read_weights(pretrained), read_weights(tmp_path / "run")
    for name in filter(lambda name: name.endswith(("kernel", "embeddings")), after):
        is_frozen = "/embeddings/" in name or "/layer_0/" in name
        assert np.array_equal(before[name], after[name]) == is_frozen


def test_class_weights_are_balanced_or_listed():
    label_set, targets = LabelSet("single_label", ("ham", "spam")), [(0,), (0,), (0,), (1,)]
    balanced = target_weights("balanced", label_set, targets)
    assert balanced.ravel().tolist() == pytest.approx([2 / 3] * 3 + [2])
    assert target_weights("spam=5", label_set, targets).ravel().tolist() == [1, 1, 1, 5]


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
def test_a_bad_dev_file_stops_the_run_before_it_starts(task_flags, tmp_path, content, fragments):
    flags = task_flags["run_classifier"] | {"eval_file": write(tmp_path / "dev.csv", content)}
    message = refusal("run_classifier", **flags, output_dir=tmp_path / "run")
    assert all(fragment in message for fragment in ["dev.csv", *fragments]), message
    assert not (tmp_path / "run").exists()


def test_pairs_in_json_lines_and_a_foreign_script(pretrained, tmp_path, caplog):
    rows = [
        {"premise": "жук жук", "hypothesis": t, "label": x == "positive"} for t, x in reviews(320)
    ]
    path = write(tmp_path / "train.jsonl", "\n".join(map(json.dumps, rows)))
    flags = {"train_file": path, "init_checkpoint": pretrained, "output_dir": tmp_path / "run"}
    assert bertkit.run("run_classifier", **QUICK, **flags)["eval_accuracy"] > 0.9
    assert "are [UNK]" in caplog.text
    with pytest.raises(bertkit.InputError, match="reads pairs"):
        bertkit.load(tmp_path / "run").predict(("жук", "a good cat"))
    bertkit.run("predict", model=tmp_path / "run", input_file=path, output_file=tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text().split("\n")[0])["label"] == "true"


def test_rival_label_columns_are_not_guessed_between(task_flags, tmp_path):
    path = write(tmp_path / "train.csv", "category,review,sentiment\na,b,c\n")
    flags = task_flags["run_classifier"] | {"train_file": path, "output_dir": tmp_path / "run"}
    assert "--label_column" in refusal("run_classifier", **flags)


def test_a_listed_label_may_hold_a_comma(train, tmp_path):
    train(
        [("text", "label"), *[("a", "food, drink"), ("b", "Toys")] * 9],
        labels=["Toys", "Food, Drink"],
    )
    assert json.loads((tmp_path / "run/bertkit.json").read_text())["labels"] == [
        "Toys",
        "Food, Drink",
    ]


def test_numbered_labels_are_matched_by_name_before_place(train, tmp_path):
    rows = [(text, int(label == "positive")) for text, label in reviews(320)]
    train([("text", "label"), *rows], labels="1,0")
    flags = {"eval_file": tmp_path / "train.csv", "labels": "0,1", "output_dir": tmp_path / "run"}
    assert bertkit.run("run_classifier", **flags, do_eval=True)["eval_accuracy"] > 0.9


def test_an_ensemble_averages_probabilities_label_by_label(task_flags, trained, toys, tmp_path):
    weak = {"num_train_epochs": 0.1, "labels": "positive,negative", "output_dir": tmp_path / "weak"}
    bertkit.run("run_classifier", **task_flags["run_classifier"] | weak)
    members = [trained("run_classifier"), tmp_path / "weak"]
    flags = {"do_predict": True, "predict_file": toys / "dev.csv", "output_dir": tmp_path / "both"}
    bertkit.run("run_classifier", **flags, init_checkpoint=members)
    first, second, both = (
        np.loadtxt(f / "test_results.tsv") for f in [*members, tmp_path / "both"]
    )
    np.testing.assert_allclose(both, (first + second[:, ::-1]) / 2, atol=1e-5)
