"""The report of every kind of model, in a real browser. The models' logits are made up."""

import json
import random
import zlib

import numpy as np
import pytest

import bertkit
from inference.evaluation import Evaluation
from inference.intervals import difference
from model_io.metadata import ModelMetadata
from reporting.comparison import Comparison
from reporting.page import write_page, write_results, write_run_page
from reporting.run_record import RunRecord, named_apart
from tasks.classification import own_data
from tasks.classification.options import ClassifierOptions
from tasks.multiple_choice.options import SwagOptions
from tasks.multiple_choice.run import MultipleChoiceTask
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.run import QuestionAnsweringTask
from tasks.tagging.options import NerOptions
from tasks.tagging.run import TaggingTask
from tests import support
from tests.support import write, write_table
from tests.tasks.fakes import FakeBackend, FakeRun

pytestmark = pytest.mark.slow

PHONE, DESKTOP = 360, 1000
NUM_ROWS = 300
# The numbers that a browser has drawn on more than one line.
BROKEN_NUMBERS = r"""
const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
while (walker.nextNode()) {
  for (const found of walker.currentNode.data.matchAll(/[-+]?\d[\d.,]*\d%?/g)) {
    const range = document.createRange();
    range.setStart(walker.currentNode, found.index);
    range.setEnd(walker.currentNode, found.index + found[0].length);
    const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
    if (lines.size > 1) broken.push(found[0]);
  }
}
return broken;
"""
SCORE_ROWS = """
return [...document.querySelectorAll("#scores tbody tr:first-child")].map(
  row => [...row.cells].map(cell => cell.innerText.trim()));
"""


def noisy(rule, spread):
    """Adds noise that depends on the input alone, so that the model makes some mistakes."""

    def logits(pieces, place):
        clean = rule(pieces, place)
        rng = np.random.default_rng(zlib.crc32(f"{pieces}{place}{spread}".encode()))
        return rng.normal(clean, spread)

    return logits


def table_of(header, cells):
    rows = support.reviews(NUM_ROWS)
    return lambda path: write_table(path / "a.csv", [header, *(cells(*row) for row in rows)])


def tags(pieces, place):
    """For the tags O, B-LOC, I-LOC, B-PER and I-PER."""
    word = pieces[place]
    index = 3 * (word in support.NAMES) + (word in (*support.PLACES, "new")) + 2 * (word == "york")
    return 4 * np.eye(5)[index]


def sentiment(pieces, _):
    return [1.5, 3 * ("good" in pieces)]


def ends_well(pieces, place):
    return [3 * (next(each for each in pieces[place:] if each in ("good", "bad")) == "good")]


def stars(text):
    return 1.5 + 3 * ("good" in text) + random.Random(text).random()


CLASSIFIER = ClassifierOptions, own_data.read_task
ANSWERER = SquadOptions, QuestionAnsweringTask
# For each kind: its task, a function that writes its file, and the rule for its logits.
KINDS = {
    "labels": (CLASSIFIER, table_of(("text", "label"), lambda *row: row), sentiment),
    "pairs": (
        CLASSIFIER,
        table_of(("text", "text_pair", "label"), lambda *row: ("is it very new?", *row)),
        sentiment,
    ),
    "several labels": (
        CLASSIFIER,
        table_of(("text", "label"), lambda text, label: (text, label + "|pet" * ("cat" in text))),
        lambda pieces, _: [4 * (word in pieces) - 2 for word in ("bad", "cat", "good")],
    ),
    "numbers": (
        CLASSIFIER,
        table_of(("text", "score"), lambda text, _: (text, 1000 * stars(text))),
        lambda pieces, _: [2000 + 3000 * ("good" in pieces)],
    ),
    "cross-encoder": (
        CLASSIFIER,
        table_of(("text", "text_pair", "score"), lambda text, _: ("a cat", text, stars(text))),
        lambda pieces, _: [18 * ("good" in pieces) - 10],
    ),
    "choices": (
        (SwagOptions, MultipleChoiceTask),
        lambda path: write_table(path / "a.csv", support.swag(NUM_ROWS)),
        ends_well,
    ),
    "entities": (
        (NerOptions, TaggingTask),
        lambda path: write(path / "a.txt", support.tagged(NUM_ROWS)),
        tags,
    ),
    "answers": (
        ANSWERER,
        lambda path: write(path / "a.json", support.squad(NUM_ROWS)),
        lambda pieces, place: [3 * (pieces[place] in support.PLACES)] * 2,
    ),
    "answers or none": (
        ANSWERER,
        lambda path: write(path / "a.json", support.squad(NUM_ROWS, impossible_share=0.3)),
        lambda pieces, place: [4 * (pieces[place] in support.PLACES) + 2 * (place == 0)] * 2,
    ),
}


def made_up_run(kind, folder, spread=1.0):
    """Writes a run's folder with its page, and returns the estimates of its scores."""
    task_parts, write_file, rule = KINDS[kind]
    folder.mkdir()
    file = write_file(folder)
    flags = {"train_file": file, "eval_file": file}
    if task_parts is ANSWERER:
        flags = {"train_file": file, "predict_file": file, "do_eval": True}
        flags["version_2_with_negative"] = kind == "answers or none"
    evaluation = Evaluation(FakeRun(*task_parts, folder).read(**flags).dev)
    results = evaluation.results(FakeBackend(noisy(rule, spread)).outputs, ModelMetadata())
    scores = write_results(str(folder), evaluation, results, ModelMetadata(), 0)
    del scores["global_step"]
    steps = (
        {name: value * step / 3 for name, value in scores.items()}
        | {"step": step, "loss": 1 / step}
        for step in (1, 2, 3)
    )
    write(folder / "metrics.jsonl", "\n".join(map(json.dumps, steps)))
    write_run_page(str(folder), warns=False)
    return evaluation.estimates(results)


def opened(browser, page, width):
    """Checks what must hold of every page, and returns its text and its scores by title."""
    screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get(page.as_uri())
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.execute_script(BROKEN_NUMBERS) == []
    assert browser.get_log("browser") == []
    scores = {title: cells for title, *cells in browser.execute_script(SCORE_ROWS)}
    return " ".join(browser.execute_script("return document.body.innerText").split()), scores


def charts(browser):
    """Returns the names in each chart's legend, by the chart's title."""
    script = """return [...document.querySelectorAll("figure")].map(
      each => [...each.querySelectorAll("figcaption, li")].map(part => part.innerText))"""
    return {title: legend for title, *legend in browser.execute_script(script)}


@pytest.mark.parametrize(
    ("kind", "titles", "phrases"),
    [
        ("labels", ["Accuracy", "Macro F1"], ["Leaving the least sure unanswered", "% sure)"]),
        ("pairs", ["Accuracy", "Macro F1"], ["is it very new?", "Commonest confusions"]),
        ("several labels", ["Micro F1", "All labels right"], ["Prediction (none)", "Recall is"]),
        ("numbers", ["Spearman correlation"], ["Largest errors", "always the mean"]),
        ("cross-encoder", ["Spearman correlation"], ["a cat", "Judge it by the correlations"]),
        ("choices", ["Accuracy"], ["a random choice gets 33.3%", "Most confident mistakes"]),
        (
            "entities",
            ["Entity F1", "Entity precision", "Entity recall", "Word accuracy"],
            ["Of the true entities", "(none) means", "(other ends) means"],
        ),
        ("answers", ["Answer F1", "Exact match"], ["Where?", "300 dev questions"]),
        (
            "answers or none",
            ["Answer F1", "Exact match"],
            ["never answering", "where there is none"],
        ),
    ],
)
def test_each_kind_of_model_is_reported_in_words(browser, tmp_path, kind, titles, phrases):
    made_up_run(kind, tmp_path / "run")
    for width in (DESKTOP, PHONE):
        text, scores = opened(browser, tmp_path / "run/report.html", width)
        assert list(scores)[: len(titles)] == titles
        assert [title for title in scores if "_" in title] == []
        for title in titles:
            value, low, _, high = scores[title][0].replace("%", "").split()
            assert float(low) < float(value) < float(high)
        assert [each for each in ["(95% interval: ", *phrases] if each not in text] == []
        assert "learned little" not in text


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_runs_of_different_tasks_share_no_score_and_keep_their_charts(browser, tmp_path, width):
    kinds = ["labels", "entities", "answers", "numbers"]
    for kind in kinds:
        made_up_run(kind, tmp_path / kind)
    bertkit.run("report", *(tmp_path / each for each in kinds), output_file=tmp_path / "all.html")
    _, scores = opened(browser, tmp_path / "all.html", width)
    assert {sum(map(bool, cells)) for cells in scores.values()} == {1}
    assert scores["Accuracy"][0] and scores["Word accuracy"][1]
    legends = charts(browser)
    assert legends["Training loss"] == kinds
    for kind, title in zip(kinds, ["Macro F1", "Entity F1", "Answer F1"], strict=False):
        assert legends[f"{title} (%)"] == [kind]


@pytest.mark.parametrize(
    ("spread", "verdict"),
    [(0.5, "this_weeks_model is better than last_weeks_model"), (1.01, "Neither model is clearly")],
)
def test_a_comparison_opens_with_its_verdict_and_fits_a_phone(browser, tmp_path, spread, verdict):
    folders = [tmp_path / "last_weeks_model", tmp_path / "this_weeks_model"]
    first, second = map(made_up_run, ["labels"] * 2, folders, [1.0, spread])
    differences = {name: difference(first[name], second[name]) for name in first}
    runs = named_apart([RunRecord.read(str(folder)) for folder in folders])
    write_page(runs, str(tmp_path / "both.html"), Comparison(differences, "eval_macro_f1", 0))
    text, scores = opened(browser, tmp_path / "both.html", PHONE)
    assert text.startswith(f"Two models compared {verdict}")
    before, after, gap = (float(cell.split()[0].rstrip("%")) for cell in scores["Accuracy"])
    assert gap == pytest.approx(after - before, abs=0.1)
    assert browser.execute_script("return scores.offsetWidth <= scores.parentNode.clientWidth")
    assert charts(browser)["Accuracy (%)"] == [run.name for run in runs]


def test_an_embedder_is_scored_beside_its_start(browser, trained):
    _, scores = opened(browser, trained("run_embedder") / "report.html", PHONE)
    assert " to " in scores["Neighbour accuracy"][0]
    assert "Neighbour accuracy, before training" in scores
