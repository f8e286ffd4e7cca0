import zipfile

import numpy as np
import pytest

import bertkit
from runtime.evaluation import read_results
from tasks.classification.glue_files import GLUE_TASKS, glue_task, read_rows
from tasks.classification.metrics import label_scores
from tests.support import QUICK, refusal, reviews, write

OFFICIAL_SIZES = {
    "CoLA": (8551, 1043, 1063),
    "SST-2": (67349, 872, 1821),
    "MRPC": (3668, 408, 1725),
    "STS-B": (5749, 1500, 1379),
    "RTE": (2490, 277, 3000),
    "WNLI": (635, 71, 146),
}


def write_task(folder, name):
    """The toy reviews, laid out as the task's files are."""
    task = glue_task(name)
    answers = task.labels[:2] or ("1.0", "4.0")
    for file in filter(None, [task.train, *task.dev.values(), *task.test.values()]):
        lines = ["\t".join(["heading"] * 12)] * file.has_header
        for text, label in reviews(320 if file is task.train else 10):
            fields = ["zh", *["-"] * 11]
            for column in file.text_columns:
                fields[column] = text
            if file.label_column is not None:
                fields[file.label_column] = answers[label == "positive"]
            lines.append("\t".join(fields))
        write(folder / file.name.format(language="zh"), "\n".join(lines))
    return {"task_name": name, "data_dir": folder, "do_eval": True, "do_predict": True}


@pytest.mark.parametrize("name", OFFICIAL_SIZES)
def test_the_official_files_have_their_published_sizes(shared, name):
    task, folder = glue_task(name), shared / "data/glue" / name
    files = task.train, task.dev[""], task.test[""]
    rows = (read_rows(str(folder / file.name), file, task.labels, "", False) for file in files)
    assert tuple(map(len, rows)) == OFFICIAL_SIZES[name]


def test_a_quote_does_not_join_rows_and_a_bad_label_is_placed(tmp_path):
    task = glue_task("sst2")
    path = write(tmp_path / "train.tsv", 'sentence\tlabel\n"one\t0\ntwo"\t1\nthree\t2\n')
    with pytest.raises(bertkit.InputError, match="line 4: label '2'"):
        read_rows(path, task.train, task.labels, "", False)
    assert read_rows(path, task.train, task.labels, "", True) == [(('"one',), 0), (('two"',), 1)]


def test_columns_in_another_order_are_found_by_their_names(tmp_path):
    task = glue_task("RTE")
    path = write(tmp_path / "train.tsv", "label\tsentence2\tsentence1\nentailment\tb\ta\n")
    assert read_rows(path, task.train, task.labels, "", False) == [(("a", "b"), 0)]


def test_metrics_equal_their_definitions():
    logits = np.array([[0, 1]] * 3 + [[1, 0]] * 3 + [[0, 1]])
    scores = label_scores("single_label", ["f1", "mcc"], np.array([1] * 4 + [0] * 3), logits)
    assert (scores["f1"], scores["mcc"]) == pytest.approx((6 / 8, (3 * 2 - 1 * 1) / 12))
    values = np.array([[1.0], [2.0], [10.0]])
    scores = label_scores("regression", ["pearson", "spearman"], np.array([1, 2, 3]), values)
    assert (scores["pearson"], scores["spearman"]) == pytest.approx((9 / (2 * 146 / 3) ** 0.5, 1))


@pytest.mark.parametrize(
    "name",
    [
        task.name
        if task.name in ("STS-B", "MNLI")
        else pytest.param(task.name, marks=pytest.mark.slow)
        for task in GLUE_TASKS
        if task.train
    ],
)
def test_each_task_learns_and_writes_its_files(pretrained, tmp_path, name):
    task, run = glue_task(name), tmp_path / "run"
    flags = write_task(tmp_path, name)
    bertkit.run("run_classifier", **QUICK, **flags, init_checkpoint=pretrained, output_dir=run)
    results = read_results(run / "eval_results.txt")
    assert results["global_step"] == 320 * 8 // 16 and results["loss"] == results["eval_loss"]
    for suffix in task.dev:
        assert all(results[f"eval_{metric}{suffix}"] > 0.85 for metric in task.metrics)
        assert np.loadtxt(run / f"test_results{suffix}.tsv", ndmin=2).shape == (
            10,
            len(task.labels) or 1,
        )
    if name == "MNLI":
        flags = write_task(tmp_path, "AX") | {"do_eval": False}
        bertkit.run("run_classifier", **flags, output_dir=run)
        assert (run / "AX.tsv").read_text().startswith("index\tprediction\n0\tentailment\n")


def test_a_submission_holds_each_file_as_the_server_takes_it(tmp_path, caplog):
    write(tmp_path / "a/STS-B.tsv", "index\tprediction\n0\t-0.2\n1\t5.3\n2\t2.5\n")
    write(tmp_path / "b/RTE.tsv", "index\tprediction\n0\tnot_entailment\n")
    flags = {"run_dirs": [tmp_path / "a", tmp_path / "b"], "output_file": tmp_path / "out.zip"}
    bertkit.run("glue-submission", **flags)
    with zipfile.ZipFile(tmp_path / "out.zip") as archive:
        assert archive.read("STS-B.tsv") == b"index\tprediction\n0\t0.000\n1\t5.000\n2\t2.500\n"
        assert archive.read("RTE.tsv") == b"index\tprediction\n0\tnot_entailment\n"
    assert "CoLA.tsv" in caplog.text and "GLUE's test set 3000" in caplog.text
    write(tmp_path / "a/RTE.tsv", "index\tprediction\n")
    assert "Name one run" in refusal("glue-submission", **flags)
