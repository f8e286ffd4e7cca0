"""`bertkit check-labels`."""

import csv

import pytest

import bertkit
from tests.support import refusal, reviews, write_table

OTHER = {"positive": "negative", "negative": "positive"}


def test_flipped_labels_come_first_and_equal_texts_are_listed(trained, tmp_path, capsys):
    rows = reviews(80, seed=3)
    for index in (5, 30):
        rows[index] = rows[index][0], OTHER[rows[index][1]]
    rows += [(f" {rows[0][0].upper()}", "negative"), ("=a good cat", "positive"), ("a", "oos")]
    file, sheet = write_table(tmp_path / "a.csv", [("Text", "Team"), *rows]), tmp_path / "out.csv"
    flags = {"label_column": "Team", "out_of_scope_label": "oos", "output_file": sheet}
    scores = bertkit.run("check-labels", file, model=trained("run_embedder"), **flags)
    with open(sheet, encoding="utf-8-sig") as written:
        ranked = list(csv.DictReader(written))
    # The header is row 1.
    assert {each["row"] for each in ranked[:3]} == {"7", "32", "82"}
    assert all(each["likely_label"] == OTHER[each["label"]] for each in ranked[:3])
    conflicts = {each["row"]: each["same_text_with_other_label"] for each in ranked}
    assert {row: cell for row, cell in conflicts.items() if cell} == {
        "2": "row 82: negative",
        "82": "row 2: positive",
    }
    assert "row 2: positive, row 82: negative" in capsys.readouterr().out
    assert (scores["rows"], scores["conflicting_texts"]) == (len(ranked), 1) == (82, 1)
    assert "'=a good cat" in [each["text"] for each in ranked]


def test_an_earlier_spreadsheet_is_kept(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = tmp_path / "labels_to_check.csv"
    earlier.write_text("my notes")
    file = write_table(tmp_path / "a.csv", [("text", "label"), *reviews(20)])
    bertkit.run("check-labels", file, model=trained("run_embedder"))
    assert earlier.read_text() == "my notes" and (tmp_path / "labels_to_check-2.csv").exists()


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([("text", "label"), *[("a", "0.5"), ("b", "1.7")] * 9], {}, "holds a regression task"),
        ([("text_a", "text_b", "label"), ("a", "b", "x"), ("b", "c", "y")], {}, "holds pairs"),
        ([("text", "label"), *reviews(4)], {"learning_rate": 1}, "--learning_rate is for training"),
        ([("text", "label"), *reviews(4)], {"output_file": "a.csv"}, "is also an input"),
    ],
)
def test_what_it_cannot_check_is_refused(tmp_path, monkeypatch, rows, flags, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("check-labels", write_table(tmp_path / "a.csv", rows), **flags)
