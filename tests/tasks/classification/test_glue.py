import zipfile

import numpy as np
import pytest

import bertkit
from core.text import TextFile
from inference.evaluation import read_results
from model_io.metadata import ModelMetadata
from tasks.classification.glue import read_task
from tasks.classification.glue_files import GLUE_TASKS, glue_task, read_rows
from tasks.classification.metrics import regression_scores
from tasks.classification.options import ClassifierOptions
from tests.support import QUICK, TOKENS, refusal, reviews, write
from tests.tasks import fakes
from tests.tasks.classification.glue_samples import SAMPLES, write_sample

OFFICIAL_SIZES = {
    "CoLA": (8551, 1043, 1063),
    "SST-2": (67349, 872, 1821),
    "MRPC": (3668, 408, 1725),
    "STS-B": (5749, 1500, 1379),
    "RTE": (2490, 277, 3000),
    "WNLI": (635, 71, 146),
}


def rows_of(path, name, skip=False):
    task = glue_task(name)
    return [row[:2] for row in read_rows(TextFile(path), task.train, task.labels, "", skip)]


@pytest.mark.parametrize("name", OFFICIAL_SIZES)
def test_the_official_files_have_their_published_sizes(shared, name):
    task, folder = glue_task(name), shared / "data/glue" / name
    layouts = task.train, task.dev[""], task.test[""]
    rows = (read_rows(TextFile(str(folder / f.name)), f, task.labels, "", False) for f in layouts)
    assert tuple(map(len, rows)) == OFFICIAL_SIZES[name]


@pytest.mark.parametrize("has_headers", [True, False], ids=["by names", "by places"])
@pytest.mark.parametrize("name", [task.name for task in GLUE_TASKS])
def test_each_tasks_files_are_read_scored_and_answered(tmp_path, name, has_headers):
    sample = SAMPLES[name]
    write_sample(tmp_path, name, [("bad", False), ("good", True)], has_headers)
    run = fakes.FakeRun(ClassifierOptions, read_task, tmp_path / "run")
    flags = {"task_name": name.lower(), "data_dir": tmp_path, "do_predict": True}
    task = run.read(ModelMetadata(), **flags) if name == "AX" else run.read(**flags, do_eval=True)

    second = "" if name in ("CoLA", "SST-2") else " cat [SEP]"
    for part in filter(None, [task.train, *task.dev, *task.test]):
        texts = [" ".join(TOKENS[index] for index in each.token_ids) for each in part.examples]
        assert texts == [f"[CLS] bad [SEP]{second}", f"[CLS] good [SEP]{second}"]
    if task.train:
        assert [each.targets[0] for each in task.train.examples] == list(sample.targets)

    def right(pieces, _):
        target = sample.targets["good" in pieces]
        return 9 * np.eye(task.num_outputs)[target] if task.labels else [target]

    scores = run.report(task, right)
    named = {key: value for key, value in scores.items() if "loss" not in key}
    named = {key: named[key] for key in named if "rows_in_training" not in key}  # Both rows are.
    assert named == pytest.approx(dict.fromkeys(sample.scores.split(), 1) | {"global_step": 0})
    for answers, results in sample.written.items():
        assert run.written(answers) == "index\tprediction\n0\t{}\n1\t{}\n".format(*sample.labels)
        assert np.loadtxt(run.folder / results, ndmin=2).shape == (2, task.num_outputs)


def test_mnlis_mismatched_files_may_be_absent(tmp_path):
    write_sample(tmp_path, "MNLI", [("good", True)])
    (tmp_path / "dev_mismatched.tsv").unlink()
    run = fakes.FakeRun(ClassifierOptions, read_task, tmp_path / "run")
    [dev] = run.read(task_name="MNLI", data_dir=tmp_path, do_eval=True).dev
    assert dev.name.endswith("dev_matched.tsv")


def test_a_quote_does_not_join_rows_and_a_bad_label_is_placed(tmp_path):
    path = write(tmp_path / "train.tsv", 'sentence\tlabel\n"one\t0\ntwo"\t1\nthree\t2\n')
    with pytest.raises(bertkit.InputError, match="line 4: label '2'"):
        rows_of(path, "sst2")
    assert rows_of(path, "sst2", skip=True) == [(('"one',), 0), (('two"',), 1)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("MRPC", "sentence\tlabel\na\t1\n", "needs at least 5"),
        ("SST-2", "sentence\tlabel\n\n", "holds no examples"),
        ("SST-2", "sentence\tlabel\na\t1\tb\n", "line 2: the row has 3 fields"),
        ("SST-2", "sentence\tlabel\n \t1\n", "line 2: the row has no text"),
        ("STS-B", "sentence1\tsentence2\tscore\na\tb\thigh\n", "line 2: the score 'high'"),
        ("SST-3", "", "is not a task"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, cause):
    with pytest.raises(bertkit.InputError, match=cause):
        rows_of(write(tmp_path / "train.tsv", content), name)


def test_columns_in_another_order_are_found_by_their_names(tmp_path):
    path = write(tmp_path / "train.tsv", "label\tsentence2\tsentence1\nentailment\tb\ta\n")
    assert rows_of(path, "RTE") == [(("a", "b"), 0)]


def test_correlations_equal_their_definitions():
    scores = regression_scores(np.array([1, 2, 3]), np.array([1.0, 2.0, 10.0]))
    assert (scores["pearson"], scores["spearman"]) == pytest.approx((9 / (2 * 146 / 3) ** 0.5, 1))


@pytest.mark.parametrize(
    "name", ["MNLI", *(pytest.param(name, marks=pytest.mark.slow) for name in ("MRPC", "STS-B"))]
)
def test_a_task_is_learned(pretrained, tmp_path, name):
    rows = [(text, label == "positive") for text, label in reviews(320)]
    write_sample(tmp_path, name, rows, held_out=[("a bad fox", False), ("a good fox", True)] * 2)
    flags = {"data_dir": tmp_path, "do_predict": True, "output_dir": tmp_path / "run"}
    training = QUICK | {"init_checkpoint": pretrained, "do_eval": True}
    bertkit.run("run_classifier", task_name=name, **training, **flags)
    results = read_results(tmp_path / "run/eval_results.txt")
    assert results["global_step"] == 320 * QUICK["num_train_epochs"] // QUICK["train_batch_size"]
    assert results["loss"] == results["eval_loss"]
    assert all(results[score] > 0.85 for score in SAMPLES[name].scores.split())
    if name == "MNLI":
        write_sample(tmp_path, "AX", [("a good cat", True)])
        bertkit.run("run_classifier", task_name="AX", **flags)
        assert (tmp_path / "run/AX.tsv").read_text() == "index\tprediction\n0\tentailment\n"
        assert "test set alone" in refusal("run_classifier", task_name="AX", **flags, do_eval=True)


def test_a_submission_holds_each_file_as_the_server_takes_it(tmp_path, caplog):
    write(tmp_path / "a/STS-B.tsv", "index\tprediction\n0\t-0.2\n1\t5.3\n2\t2.5\n")
    write(tmp_path / "b/RTE.tsv", "index\tprediction\n0\tnot_entailment\n")
    runs, flags = (tmp_path / "a", tmp_path / "b"), {"output_file": tmp_path / "out.zip"}
    bertkit.run("glue-submission", *runs, **flags)
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.read("STS-B.tsv") == b"index\tprediction\n0\t0.000\n1\t5.000\n2\t2.500\n"
        assert archive.read("RTE.tsv") == b"index\tprediction\n0\tnot_entailment\n"
    assert "CoLA.tsv" in caplog.text and "GLUE's test set 3000" in caplog.text
    write(tmp_path / "a/RTE.tsv", "index\tprediction\n")
    assert "Name one run" in refusal("glue-submission", *runs, **flags)


def test_a_submission_names_what_it_cannot_use(tmp_path):
    flags = {"output_file": tmp_path / "out.zip"}
    assert "nothing to submit" in refusal("glue-submission", tmp_path, **flags)
    assert "not a run's output folder" in refusal("glue-submission", tmp_path / "none", **flags)
    write(tmp_path / "RTE.tsv", "index\tprediction\n1\tentailment\n")
    assert "line 2: expected the index 0" in refusal("glue-submission", tmp_path, **flags)
