"""A served model answers as its run did."""

import json
import shutil

import pytest

import bertkit
from model_io.metadata import ModelMetadata
from tasks.question_answering import HEAD
from tests.tasks import fakes


def from_new_to_york(pieces, read):
    return [5 * (pieces[read] == "new"), {"york": 5, "new": 1}.get(pieces[read], 0)]


def answer(**settings):
    answerer = fakes.predictor(HEAD, from_new_to_york, input_settings=settings)
    return answerer.predict("Where?", "a new red york cat")


def test_the_runs_limits_hold():
    assert answer().text == "new red york" and answer().score < 1
    assert answer(max_answer_length=2).text == "new"
    assert answer(n_best_size=1).score == 1


def test_the_runs_threshold_holds():
    assert answer(version_2_with_negative=True).text == "new red york"
    assert answer(version_2_with_negative=True, null_score_diff_threshold=-11).text == ""


@pytest.mark.slow
def test_a_finished_run_takes_new_limits_without_training(trained, task_flags, tmp_path, caplog):
    folder = shutil.copytree(trained("run_squad"), tmp_path / "run")
    before = ModelMetadata.read(str(folder))
    assert before.input_settings["n_best_size"] == 20
    assert "n_best_size" not in json.dumps(before.run)
    bertkit.run("run_squad", **task_flags["run_squad"], output_dir=folder, n_best_size=1)
    assert "nothing to train" in caplog.text
    assert ModelMetadata.read(str(folder)).run == before.run
    assert bertkit.load(folder).predict("Where?", "the cat saw a dog").score == 1
