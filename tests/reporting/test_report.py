"""The spreadsheet, the warnings and the page."""

import collections
import csv
import json
import shutil

import numpy as np
import pytest

import bertkit
from inference.error_analysis import Baseline, ClassCounts, ErrorAnalysis, ExampleResult
from model_io.metadata import ModelMetadata
from reporting.page import write_analysis
from reporting.run_record import RunRecord, diagnose
from tasks.classification import own_data
from tasks.classification.options import ClassifierOptions
from tasks.question_answering import run as answering
from tasks.question_answering.options import SquadOptions
from tasks.tagging import run as tagging
from tasks.tagging.options import NerOptions
from tests.support import refusal, write, write_table
from tests.tasks.fakes import FakeRun, predictor

HOSTILE = "<img src=x onerror=alert(1)>"
GOOD = Baseline("accuracy", 0.9, "always the commonest label", 0.5)


def recorded(folder, results, baseline=GOOD, losses=(), **more):
    folder.mkdir(exist_ok=True)
    write_analysis(str(folder), ErrorAnalysis(list(results), baseline, **more), [])
    write(folder / "eval_results.txt", f"eval_accuracy = {baseline.score}\n")
    steps = (json.dumps({"step": n, "loss": loss}) + "\n" for n, loss in enumerate(losses))
    write(folder / "metrics.jsonl", "".join(steps) + '{"step": 9')
    ModelMetadata(run={"start": None, "data": "any", "settings": {}}).write(str(folder))
    return RunRecord.read(str(folder))


def results(confidence, num_right, num_wrong):
    rights = [True] * num_right + [False] * num_wrong
    return [
        ExampleResult("1", ["a"], "x", "x" if right else "y", right, confidence) for right in rights
    ]


def marked(parts):
    return [tuple(part) for part in parts if part[1] is not None]


def test_calibration_and_coverage_are_counted(tmp_path):
    review = recorded(tmp_path, results(0.95, 9, 1) + results(0.65, 4, 6)).review
    assert review["calibration_error"] == pytest.approx((0.05 + 0.25) / 2)
    np.testing.assert_allclose(review["coverage"], [[1, 0.65, 0.65], [0.5, 0.9, 0.95]], atol=2e-4)
    assert [each["weight"] for each in review["mistakes"]] == [0.95] + [0.65] * 6


def test_the_scores_of_a_model_that_has_trained_on_are_not_shown(tmp_path):
    write(tmp_path / "test_scores.txt", "global_step = 10\ntest_accuracy = 0.5\n")
    write(tmp_path / "eval_results.txt", "eval_accuracy = 0.75\nglobal_step = 20\n")
    ModelMetadata(global_step=20).write(str(tmp_path))
    assert RunRecord.read(str(tmp_path)).scores == {"eval_accuracy": 0.75}


def test_an_interval_is_shown_only_with_the_score_that_it_is_of(tmp_path):
    stored = {"score": 2 / 3, "low": 0.5, "high": 0.8}
    write(tmp_path / "intervals.json", json.dumps({"eval_f1": stored, "eval_accuracy": stored}))
    write(tmp_path / "eval_results.txt", "eval_accuracy = 0.75\neval_f1 = 0.6666667\n")
    assert RunRecord.read(str(tmp_path)).intervals == {"eval_f1": (0.5, 0.8)}


def test_a_classifiers_rows_are_written_as_text(tmp_path):
    rows = [("text", "label"), ("=good", "yes"), ("good", "no"), ("bad", "no"), ("bad cat", "no")]
    file, run = (
        write_table(tmp_path / "a.csv", rows),
        FakeRun(ClassifierOptions, own_data.read_task, tmp_path),
    )
    review = run.review(
        run.read(train_file=file, eval_file=file), lambda p, _: [1, 2 * ("good" in p)]
    )
    assert list(csv.reader(run.written("eval_predictions.csv").splitlines()))[:3] == [
        ["row", "text", "truth", "prediction", "confidence", "is_right"],
        ["2", "'=good", "yes", "yes", "0.7311", "yes"],
        ["3", "good", "no", "yes", "0.7311", "no"],
    ]
    assert review["confusions"] == [["no", "yes", 1]]
    assert (review["baseline"]["score"], review["baseline"]["rule_score"]) == (0.75, 0.75)


def test_rows_have_a_spreadsheets_numbers_after_a_cell_with_a_line_break(tmp_path):
    file = write_table(tmp_path / "a.csv", [("text", "score"), ("a\n\nb", 1.5), ("c", 5.5)])
    run = FakeRun(ClassifierOptions, own_data.read_task, tmp_path)
    review = run.review(run.read(train_file=file, eval_file=file), lambda *_: [2.5])
    assert [each["row"] for each in review["mistakes"]] == ["3", "2"]


def test_a_regression_lists_its_largest_errors(tmp_path):
    file = write_table(tmp_path / "a.csv", [("text", "score"), ("a", 1.5), ("b", 5.5)])
    run = FakeRun(ClassifierOptions, own_data.read_task, tmp_path)
    review = run.review(run.read(train_file=file, eval_file=file), lambda *_: [2.5])
    assert [each["weight"] for each in review["mistakes"]] == [3, 1]
    assert review["baseline"]["rule_score"] == 2 and "coverage" not in review


def test_a_taggers_mistakes_are_marked(tmp_path):
    file = write(tmp_path / "a.txt", "anna B-PER\nin O\nnew B-LOC\nyork I-LOC\n")
    run = FakeRun(NerOptions, tagging.TaggingTask, tmp_path)
    task = run.read(train_file=file, eval_file=file)
    review = run.review(task, lambda p, read: [1, 2 * (p[read] == "new"), 0, 0, 0])
    [mistake] = review["mistakes"]
    assert marked(mistake["truth"]) == [("anna", "PER"), ("new york", "LOC")]
    assert marked(mistake["guess"]) == [("new", "LOC")]
    assert review["confusions"] == [["PER", "(none)", 1], ["LOC", "(other ends)", 1]]
    assert review["baseline"]["rule_score"] == 1


def test_a_taggers_coverage_counts_the_scores_that_predict_gives(tmp_path):
    def rule(tokens, place):
        return [1, {"new": 2, "oslo": 5}.get(tokens[place], 0), 0, 0, 0]

    file = write(tmp_path / "a.txt", "anna B-PER\nin O\nnew B-LOC\nyork I-LOC\n\noslo B-LOC\n")
    run = FakeRun(NerOptions, tagging.TaggingTask, tmp_path)
    task = run.read(train_file=file, eval_file=file)
    review = run.review(task, rule)
    tagger = predictor(tagging.HEAD, rule, labels=task.labels, input_settings=task.input_settings)
    [wrong], [right] = tagger.predict(["anna in new york", "oslo"])
    expected = [[1, 0.5, wrong.score], [0.5, 1, right.score]]
    np.testing.assert_allclose(review["coverage"], expected, atol=1e-4)
    rows = csv.DictReader(run.written("eval_predictions.csv").splitlines())
    assert [row["confidence"] for row in rows] == [f"{each.score:.4f}" for each in (wrong, right)]


def test_a_wrong_answer_is_marked_far_into_a_long_context(tmp_path):
    rows = [("question", "context", "answer"), ("Where?", "oslo " + "cat " * 500 + "lima", "lima")]
    file, run = (
        write_table(tmp_path / "a.csv", rows),
        FakeRun(SquadOptions, answering.QuestionAnsweringTask, tmp_path),
    )
    task = run.read(train_file=file, predict_file=file, do_eval=True)
    [mistake] = run.review(task, lambda p, read: [9 * (p[read] == "oslo")] * 2)["mistakes"]
    assert (marked(mistake["truth"]), marked(mistake["guess"])) == ([("lima", "")], [("oslo", "")])
    assert len(json.dumps(mistake)) < 1200


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"losses": np.geomspace(4, 0.1, 20)}, None),
        ({"baseline": GOOD._replace(score=0.52)}, "has learned little"),
        ({"baseline": Baseline("RMSE", 1.9, "always the mean", 2, 0)}, "has learned little"),
        ({"classes": {"x": ClassCounts(8, 10, 8), "y": ClassCounts(2, 0, 0)}}, "1 of 2 classes"),
        ({"losses": np.linspace(4, 2, 20)}, "still falling fast"),
    ],
)
def test_a_model_that_has_not_learned_is_told_so(tmp_path, changes, warning):
    found = diagnose(recorded(tmp_path, results(0.9, 1, 0), **changes))
    assert len(found) == bool(warning) and all(warning in each and "--" in each for each in found)


def test_a_run_warns_and_spares_the_spreadsheet_that_it_reads(task_flags, toys, tmp_path, caplog):
    dev = shutil.copy(toys / "dev.csv", tmp_path / "eval_predictions.csv")
    flags = task_flags["run_classifier"] | {"learning_rate": 0, "num_train_epochs": 0.1}
    bertkit.run("run_classifier", **flags | {"eval_file": dev}, output_dir=tmp_path)
    assert (
        "has learned little" in caplog.text
        and "learned little" in (tmp_path / "report.html").read_text()
    )
    assert dev.read_bytes() == (toys / "dev.csv").read_bytes()


@pytest.mark.parametrize("script", ["run_pretraining", "run_embedder", "run_ner"])
def test_report_writes_a_runs_page_again(trained, tmp_path, script):
    bertkit.run("report", trained(script), output_file=tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text() == (trained(script) / "report.html").read_text()
    assert "holds neither scores nor curves" in refusal("report", tmp_path)
    for name in ("eval_results.txt", "bertkit.json"):
        output_file = trained("run_classifier") / name
        assert "also an input" in refusal("report", output_file.parent, output_file=output_file)


@pytest.fixture
def large_run(tmp_path):
    names = [f"{HOSTILE}_{'label' * 10}_{number}" for number in range(5000)]
    rows = (
        ExampleResult(str(n), [HOSTILE * 40], name, "x", False, n / 5000)
        for n, name in enumerate(names)
    )
    classes = dict.fromkeys(names, ClassCounts(1, 1, 0))
    confusions = collections.Counter((name, "x") for name in names)
    recorded(
        tmp_path / "a",
        rows,
        losses=np.geomspace(4, 1, 9999),
        classes=classes,
        confusions=confusions,
    )
    return tmp_path / "a"


def test_the_page_stays_small(large_run):
    bertkit.run("report", large_run)
    page = (large_run / "report.html").read_text()
    assert len(page) < 150_000 and "These are 200 of 5,000" in page


@pytest.mark.slow
@pytest.mark.parametrize("is_alone", [True, False])
def test_the_page_fits_a_phone_and_loads_nothing(browser, large_run, trained, tmp_path, is_alone):
    runs = [large_run] if is_alone else [large_run, trained("run_ner")]
    bertkit.run("report", *runs, output_file=tmp_path / "page.html")
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    browser.get((tmp_path / "page.html").as_uri())
    facts = "document.images.length, performance.getEntriesByType('resource').length"
    assert browser.execute_script(f"return [{facts}]") == [0, 0]
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
    assert HOSTILE in browser.find_element("tag name", "body").text
    first_chart = browser.find_element("tag name", "svg")
    assert len(first_chart.find_elements("tag name", "polyline")) == len(runs)
    assert browser.get_log("browser") == []
