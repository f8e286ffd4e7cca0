"""The ways in which a file may give its labels."""

import json

import numpy as np
import pytest

from core.errors import InputError
from core.files import fingerprint_of_items
from data.batches.sparse import SparseVector
from model_io.metadata import ModelMetadata
from tasks.classification.labelled_rows import LabelledRow, fingerprint_of_rows
from tasks.classification.options import ClassifierOptions
from tasks.classification.own_data import read_task
from tests.support import write, write_table
from tests.table_files import WRITERS, class_label, write_parquet
from tests.tasks import fakes

HEADER = ("text", "label")


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(ClassifierOptions, read_task, tmp_path / "run")


@pytest.fixture
def read(run, tmp_path):
    """The task of a table with these label cells, and a text of its own in each row."""

    def task_of(cells, columns="label", **flags):
        rows = [[cell] if isinstance(cell, str) else cell for cell in cells]
        rows = [["text", *columns.split(",")], *([n, *row] for n, row in enumerate(rows))]
        path = write_table(tmp_path / "table.csv", rows)
        return run.read(train_file=path, eval_file=path, label_column=columns, **flags)

    return task_of


def targets(task):
    return [np.asarray(each.targets, float).tolist() for each in task.train.examples]


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("cells", "name", "expected"),
    [((10, 2), "single_label", [[1], [0]]), ((0.25, 4.0), "regression", [[0.25], [4]])],
)
def test_classes_and_values_are_read_from_each_format(run, tmp_path, kind, cells, name, expected):
    WRITERS[kind](tmp_path / f"train.{kind}", [HEADER, *zip("ab", cells, strict=True)])
    task = run.read(data_dir=tmp_path, eval_fraction=0)
    assert (task.name, targets(task)) == (name, expected)


def test_a_data_set_of_hugging_face_keeps_its_labels_and_their_order(run, tmp_path):
    names = class_label("sport", "food, drink", "food")
    for part, cells in (("train-00000", [1]), ("train-00001", [2, -1]), ("test-00000", [-1])):
        rows = [HEADER, *(("a", cell) for cell in cells)]
        write_parquet(tmp_path / f"{part}-of-00002.parquet", rows, label=names)
    with pytest.raises(InputError, match="no row with a valid label"):
        run.read(train_file=tmp_path / "test-*")
    task = run.read(data_dir=tmp_path, eval_fraction=0, do_predict=True)
    assert (task.name, task.labels, targets(task)) == ("single_label", names["names"], [[1], [2]])
    assert run.report(task, lambda *_: [1, 0, 0]) == {"global_step": 0}
    assert ',"sport",' in run.written("predictions.csv")


def test_stored_lists_of_labels_are_several_labels_a_text(run, tmp_path):
    rows = [HEADER, ("a", [2, 0]), ("b", [])]
    path = write_parquet(tmp_path / "t", rows, label=[class_label("z", "y", "x")])
    task = run.read(train_file=path, eval_fraction=0)
    assert (task.labels, targets(task)) == (("z", "y", "x"), [[1, 0, 1], [0, 0, 0]])


def test_folders_are_trained_on_scored_and_predicted(run, tmp_path):
    for name in ("train/bad/0", "train/good/0", "train/unsup/0", "test/bad/7", "test/good/8"):
        write(tmp_path / "data" / name, name.split("/")[1])
    task = run.read(data_dir=tmp_path / "data", eval_file=tmp_path / "data/test", do_predict=True)
    assert (task.labels, targets(task)) == (("bad", "good"), [[0], [1]])
    scores = run.report(task, lambda pieces, _: [0.5, "good" in pieces])
    assert scores["eval_accuracy"] == scores["test_accuracy"] == 1
    assert '"good/8","good","good","good"' in run.written("predictions.csv")


@pytest.mark.parametrize(
    "cells",
    [
        ["[1,0,0]", "[1,1,0]", "[0,0,0]"],
        ["[1.0, 0.0, 0.0]", "[1.0, 1.0, 0.0]", "[0.0, 0.0, 0.0]"],
        ["[1. 0. 0.]", "[1. 1. 0.]", "[0. 0. 0.]"],
        ["[true, false, false]", "[true, true, false]", "[false, false, false]"],
        ["[True, False, False]", "[True, True, False]", "[False, False, False]"],
        ["1,0,0", "1,1,0", "0,0,0"],
    ],
)
def test_lists_of_0_and_1_give_labels_by_position(read, cells):
    task = read(cells)
    assert (task.labels, targets(task)) == (("0", "1", "2"), [[1, 0, 0], [1, 1, 0], [0, 0, 0]])
    assert read(cells, labels="z,y,x").labels == ("z", "y", "x")


@pytest.mark.parametrize(
    ("last", "flags", "cause"),
    [
        ("[1,0]", {}, "line 4: the list has 2 places"),
        ("[1,0,2]", {}, "line 4: the label '2' holds '2'"),
        ("[0,0,1]", {"labels": "a,b"}, "--labels names 2"),
    ],
)
def test_a_list_of_0_and_1_must_fit_the_others(read, last, flags, cause):
    with pytest.raises(InputError, match=cause):
        read(["[1,0,0]", "[1,1,0]", last], **flags)


@pytest.mark.parametrize("cells", [["[0, 1]", "[2]", "[1]"], ["['a' 'b']", "['c']", "['b']"]])
def test_other_lists_name_their_labels(read, cells):
    assert targets(read(cells)) == [[1, 1, 0], [0, 0, 1], [0, 1, 0]]


def test_a_dash_marks_a_row_without_a_label(read, caplog):
    assert targets(read(["yes", "-", "no"])) == [[1], [0]]
    assert "1 unlabelled rows (-) are left out, on lines 3" in caplog.text
    assert targets(read(["0.5", "-", "2"])) == [[0.5], [2]]


@pytest.mark.parametrize(
    ("cells", "flags"),
    [("+ - 0", {}), ("- spam", {}), ("-1 0 1", {}), ("- a b", {"labels": "-,a,b"})],
)
def test_a_minus_can_be_a_class(read, cells, flags):
    assert list(read(cells.split(), **flags).labels) == cells.split()


def test_shares_of_votes_are_learned_as_they_are_and_scored_at_a_half(read, run):
    task = read([("0.8", "0"), ("20%", "0,5"), ("1", "0.1")], "rude,threat")
    assert targets(task) == [[0.8, 0], [0.2, 0.5], [1, 0.1]]
    run.report(task, lambda *_: [1, -1])
    report = [line.split() for line in run.written("eval_report.txt").splitlines()[1:3]]
    assert [(row[0], row[-1]) for row in report] == [("rude", "2"), ("threat", "1")]


def test_several_columns_may_each_name_a_label(read):
    task = read([("fault", ""), ("post", "fault"), ("NA", "price"), ("", "")], "label1,label2")
    assert task.labels == ("fault", "post", "price")
    assert targets(task) == [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "cells", [[("ja", "nein"), ("nein", "nein")], [("1", "0"), ("3", "5"), ("4", "2")]]
)
def test_answers_and_ratings_in_label_columns_are_not_taken_for_names(read, cells):
    with pytest.raises(InputError, match=r"line 3.*0.* 1"):
        read(cells, "rude,threat")


def test_a_last_review_called_average_is_kept(run, tmp_path):
    path = write_table(tmp_path / "a.csv", [HEADER, ("so so", 3), ("good", "５"), ("Average", 3)])
    task = run.read(train_file=path, predict_file=path, do_predict=True, eval_fraction=0)
    assert targets(task) == [[0], [1], [0]]
    assert len(task.test[0].examples) == 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_total_with_a_value_of_its_own_is_a_bad_row(run, tmp_path, order):
    rows = [("text", "score"), ("Average", 1.5), ("good", "４．５"), ("Total:", 6), ("average", 3)]
    path = write_table(tmp_path / "table.csv", [row[::order] for row in rows])
    flags = {"train_file": path, "predict_file": path, "do_predict": True, "eval_fraction": 0}
    with pytest.raises(InputError, match=r"(?s)line 4: 'Total:' may be a total.*--skip_bad_rows"):
        run.read(**flags)
    task = run.read(**flags, skip_bad_rows=True)
    assert targets(task) == [[1.5], [4.5]]
    assert len(task.test[0].examples) == 4 and "test_mae" not in run.report(task, lambda *_: [3])


def test_a_header_that_column_names_would_make_a_row_is_named(run, tmp_path):
    rows = [("a", "bad"), ("b", "good")] * 2
    flags = {"train_file": tmp_path / "t", "column_names": "text,label", "eval_fraction": 0}
    write_table(tmp_path / "t", [("Remark", "Verdict"), *rows])
    with pytest.raises(InputError, match="line 1 is likely a header"):
        run.read(**flags)
    assert len(run.read(**flags, labels="Verdict,bad,good").train.examples) == 5
    write_table(tmp_path / "t", [("c", "rare"), *rows, ("d", "odd")])
    assert run.read(**flags).labels == ("bad", "good", "odd", "rare")


def test_only_a_run_of_the_first_release_gets_its_dense_fingerprint(read, run):
    cells = ["a|b", "a", "b"]
    new = read(cells).train.fingerprint
    run.folder.mkdir()
    ModelMetadata(run={"data": "", "settings": {}, "start": None}).write(str(run.folder))
    # As that release computes it for these rows.
    assert read(cells).train.fingerprint == "1cc5c4dbb99cc7e4" != new


def test_rows_keep_the_fingerprint_that_stored_runs_have():
    for target, spelled_out in (
        ((2,), (2,)),
        (SparseVector(3, (0, 2), (1, 1)), (1.0, 0.0, 1.0)),
        (SparseVector(20_000, (0,), (1,)), [1.0] + [0.0] * 19_999),
    ):
        row = LabelledRow(1, (), 77, (), target)
        assert fingerprint_of_rows([row], True) == fingerprint_of_items([(77, spelled_out)])


@pytest.mark.parametrize(
    "cells",
    [
        ("[\"kids'\", 'toys']", "['toys']", "[]"),
        ("[\"kids'\" 'toys']", "['toys']", "[]"),
        ("(\"kids'\", 'toys')", "('toys',)", "()"),
        ("{'toys', \"kids'\"}", "{'toys'}", "set()"),
    ],
)
def test_labels_may_be_listed_as_pandas_prints_them(read, cells):
    task = read(cells, missing_labels="keep")
    assert (task.labels, targets(task)) == (("kids'", "toys"), [[1, 1], [0, 1], [0, 0]])


def test_spaces_may_divide_a_yes_or_no_for_each_label(read):
    assert targets(read(["0 1 0", "1 0 1"])) == [[0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize("cell", ['[[0, 4, "PER"]]', '{"taxonomy": ["a", "b"]}', "{'a': 1}"])
def test_spans_and_objects_are_no_labels(read, cell):
    with pytest.raises(InputError, match=r"(?s)line 4: .* neither a label.*run_ner"):
        read(["a", "b", cell])


@pytest.mark.parametrize("cells", ["neg pos -1", "1 5 -1", "0 1 -1 2", "0.5 2 -1.0", "0 2.5 -1"])
def test_minus_one_needs_a_flag_where_it_may_stand_for_none(read, cells):
    cells = cells.split()
    with pytest.raises(InputError, match=r"(?s)line 4: -1 may stand for no label.*--labels"):
        read(cells)
    assert len(targets(read(cells, missing_labels="keep"))) == len(cells)
    assert targets(read(cells, missing_labels="skip")) == targets(read(cells[:2] + cells[3:]))


def test_listed_labels_settle_minus_one(read):
    cells = ["0", "1", "-1", "2"]
    assert targets(read(cells, labels="0,1,2,-1")) == [[0], [1], [3], [2]]
    assert targets(read(cells, labels="0,1,2", skip_bad_rows=True)) == [[0], [1], [2]]


@pytest.mark.parametrize("cells", ["-1 1", "-1 0 1", "-2 -1 2", "-1 -0.5 3"])
def test_minus_one_is_real_beside_0_and_1_or_other_negative_numbers(read, cells):
    assert len(targets(read(cells.split(), missing_labels="skip"))) == len(cells.split())
    assert len(targets(read(cells.split()))) == len(cells.split())


@pytest.fixture
def export(run, tmp_path):
    """The task of these JSON objects, each of which gets a text."""

    def task_of(rows, **flags):
        lines = (json.dumps({"text": f"a {n}"} | row) for n, row in enumerate(rows))
        path = write(tmp_path / "export.jsonl", "\n".join(lines))
        return run.read(train_file=path, eval_fraction=0, **flags)

    return task_of


def test_doccanos_empty_lists_need_a_flag_and_lists_of_one_are_one_label(export):
    rows = [{"id": n, "label": cell} for n, cell in enumerate([["cat"], ["dog"], []])]
    for flags in ({}, {"problem_type": "multi_label"}):
        with pytest.raises(InputError, match=r"(?s)line 3: 1 rows have no label.*--missing_labels"):
            export(rows, **flags)
    task = export(rows, missing_labels="skip")
    assert (task.name, task.labels, targets(task)) == ("single_label", ("cat", "dog"), [[0], [1]])
    assert targets(export(rows, missing_labels="keep")) == [[1, 0], [0, 1], [0, 0]]


def test_a_file_to_predict_is_scored_on_its_empty_rows_only_by_the_flag(read, run, tmp_path):
    rows = [("id", "text", "label"), (1, "a", "a"), (2, "b", ""), (3, "c", "")]
    flags = {"predict_file": write_table(tmp_path / "new.csv", rows), "do_predict": True}
    for choice, accuracy in (("keep", 1 / 3), ("skip", 1)):
        task = read(["a|b", "a", "b"], missing_labels=choice, **flags)
        assert run.report(task, lambda *_: [1, -1])["test_accuracy"] == accuracy


def test_a_declared_problem_of_several_labels_may_have_rows_without_any(read):
    with pytest.raises(InputError, match="line 4: 1 rows have no label"):
        read(["a|b", "a", "", "b"])
    assert targets(read(["a|b", ""], problem_type="multi_label")) == [[1, 1], [0, 0]]


def test_json_min_gives_each_annotated_text_once(export):
    rows = [
        {"id": 1, "text": "b", "annotation_id": 8, "label": {"choices": ["a, b", "c"]}},
        {"id": 1, "text": "b", "annotation_id": 7, "label": "old"},
        {"id": 1, "annotation_id": 5, "label": "a, b"},
        {"id": 3, "annotation_id": 6},
        {"id": 4, "annotation_id": None},
    ]
    task = export(rows)
    assert (task.labels, targets(task)) == (("a, b", "c"), [[1, 1], [1, 0], [0, 0]])


def test_label_studios_full_export_is_read(export):
    def annotated(*choices):
        annotations = [{"result": [{"value": {"choices": [each]}}]} for each in choices]
        return {"data": {"review": "a"}, "annotations": annotations}

    task = export([annotated("cat"), annotated(), annotated("old", "dog")])
    assert (task.name, task.labels, targets(task)) == ("single_label", ("cat", "dog"), [[0], [1]])


def test_the_rejections_of_prodigys_one_label_are_its_negatives(export):
    answers = ("accept", "reject", "ignore")
    task = export([{"label": "RUDE", "answer": each, "_input_hash": 1} for each in answers])
    assert (task.labels, targets(task)) == (("RUDE", "not RUDE"), [[0], [1]])


def test_a_missing_text_is_not_the_word_nan(run, tmp_path):
    path = write(tmp_path / "a.jsonl", '{"text": "a", "label": 0}\n{"text": NaN, "label": 1}')
    with pytest.raises(InputError, match=r"line 2: the text .* is empty"):
        run.read(train_file=path)


def test_commas_may_divide_fasttexts_labels(run, tmp_path):
    path = write(tmp_path / "a.txt", "__label__a,__label__b good\n__label__b bad\n")
    assert targets(run.read(train_file=path, eval_fraction=0)) == [[1, 1], [0, 1]]


def test_a_label_that_was_rejected_in_prodigy_is_not_learned(run, tmp_path, caplog):
    judged = [("x", "accept"), ("y", "reject"), ("y", "accept"), ("x", "ignore")]
    rows = [("text", "label", "answer", "_input_hash"), *(("a", *each, 1) for each in judged)]
    task = run.read(train_file=write_table(tmp_path / "a.csv", rows), eval_fraction=0)
    assert targets(task) == [[0], [1]] and "lines 3, 5" in caplog.text


def test_lists_of_words_are_no_texts(run, tmp_path):
    path = write_table(tmp_path / "a.csv", [("tokens", "labels"), ('["a", "b"]', '["O", "B-X"]')])
    with pytest.raises(InputError, match="run_ner"):
        run.read(train_file=path, eval_fraction=0)


@pytest.mark.parametrize("flags", [{}, {"decimal_mark": "comma"}])
def test_german_thousands_are_read_as_numbers(run, tmp_path, flags):
    path = write(tmp_path / "t.csv", "text;score\na;0,25\nb;1.070,50\nc;1.167,75\n")
    task = run.read(train_file=path, eval_fraction=0, **flags)
    assert targets(task) == [[0.25], [1070.5], [1167.75]]
