"""A table in memory gives what its file gives."""

import csv
import datetime

import datasets
import numpy as np
import pandas as pd
import pytest

import bertkit
from core.text import TextFile
from data.tables.in_memory import temporary_files
from data.tables.table import open_table
from tests.support import python, read_weights, refusal

KINDS = {"dicts": list, "frame": pd.DataFrame, "dataset": datasets.Dataset.from_list}


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def read(value):
    with temporary_files() as saved:
        table = open_table(TextFile(saved("table", value)), ["text"])
        return [table.columns, *(cells for _, cells in table.read())]


@pytest.mark.parametrize("kind", KINDS)
def test_texts_numbers_and_lists_arrive_whole(kind):
    rows = [
        {"text": 'é "a",\nb', "score": 1 / 3, "tags": ["x", "y"]},
        {"text": "NA", "score": None, "tags": []},
    ]
    assert read(KINDS[kind](rows)) == [
        ["text", "score", "tags"],
        ['é "a",\nb', "0.3333333333333333", '["x", "y"]'],
        ["NA", "", "[]"],
    ]


def test_a_frame_may_have_a_named_index_and_cells_of_any_type():
    columns = {
        "text": ["a", pd.NA],
        7: [np.array([1, 2]), {"b", "a"}],
        "day": [datetime.datetime(2020, 1, 2), pd.NaT],
        "count": pd.array([3, None], "Int64"),
    }
    assert read(pd.DataFrame(columns, pd.Index(["p", "q"], name="id"))) == [
        ["id", "text", "7", "day", "count"],
        ["p", "a", "[1, 2]", "2020-01-02 00:00:00", "3"],
        ["q", "", '["a", "b"]', "", ""],
    ]
    with pytest.raises(bertkit.InputError, match="in-memory table has several columns of one"):
        read(pd.DataFrame([["a", "b"]], columns=["text", "text"]))


def test_a_dataset_keeps_its_selection_and_the_names_of_its_labels():
    dataset = datasets.Dataset.from_dict({"text": list("abc"), "label": [0, 0, 1]})
    dataset = dataset.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    assert read(dataset.select([2, 0])) == [["text", "label"], ["c", "yes"], ["a", "no"]]


def test_an_error_names_the_table_and_its_row(pretrained, tmp_path):
    rows = [{"text": "a cat", "label": "x"}, "a dog"]
    flags = {"init_checkpoint": pretrained, "do_train": True, "output_dir": tmp_path}
    message = refusal("run_classifier", train_file=rows, **flags)
    assert message.startswith("in-memory train_file.jsonl, line 2: ")


def test_a_frame_is_not_taken_for_a_query_or_an_output():
    frame = pd.DataFrame({"text": ["a"]})
    assert "must be a string" in refusal("search", frame, model="m", corpus=frame)
    assert "must be a string" in refusal("predict", model="m", output_file=frame)


def test_an_index_of_a_frame_finds_what_that_of_the_file_does(pretrained, toys, tmp_path, caplog):
    frame = pd.read_csv(toys / "dev.csv")
    expected = bertkit.open_index(pretrained, toys / "dev.csv", index_dir=tmp_path).search("a cat")
    assert bertkit.open_index(pretrained, frame).search("a cat") == expected
    assert bertkit.open_index(pretrained, frame, index_dir=tmp_path).search("a cat") == expected
    assert "Embedding 0 texts" in caplog.text


@pytest.mark.slow
def test_training_gives_the_weights_that_the_files_give(pretrained, toys, tmp_path):
    flags = {"init_checkpoint": pretrained, "num_train_epochs": 0.5, "eval_every_steps": 0}
    train, dev = toys / "train.csv", toys / "dev.csv"
    bertkit.train(train, eval_file=dev, **flags, output_dir=tmp_path / "files")
    frame = pd.read_csv(train)
    bertkit.train(frame, eval_file=rows_of(dev), **flags, output_dir=tmp_path / "frame")
    splits = {"train": rows_of(train), "validation": rows_of(dev)}
    splits = datasets.DatasetDict({name: KINDS["dataset"](rows) for name, rows in splits.items()})
    bertkit.train(splits, **flags, output_dir=tmp_path / "splits")
    for name in ("frame", "splits"):
        np.testing.assert_equal(read_weights(tmp_path / name), read_weights(tmp_path / "files"))
        assert (tmp_path / name / "eval_results.txt").exists()


def test_a_list_of_dicts_needs_neither_pandas_nor_datasets(tmp_path):
    program = """
import sys
sys.modules |= {"pandas": None, "datasets": None}
import bertkit
bertkit.run("prepare-corpus", input_file=[{"text": "A cat. A dog."}], output_file=sys.argv[1])
"""
    python(program, tmp_path / "corpus.txt")
    assert (tmp_path / "corpus.txt").read_text().startswith("A cat.\nA dog.\n")
