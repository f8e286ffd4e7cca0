import json

import numpy as np
import pytest

import bertkit
from runtime.evaluation import read_results
from tasks.question_answering.answer_spans import rank_answers
from tasks.question_answering.context_windows import WindowMaker
from tasks.question_answering.metrics import score_version_1, score_version_2
from tests.support import refusal, squad, write


def read(folder, name):
    return json.loads((folder / name).read_text())


def test_it_learns_and_writes_the_originals_files(trained):
    run = trained("run_squad")
    assert read_results(run / "eval_results.txt")["exact_match"] > 90
    answers, n_best = read(run, "predictions.json"), read(run, "nbest_predictions.json")
    assert list(answers) == [f"q{index}" for index in range(41)]
    assert list(n_best["q0"][0]) == ["text", "probability", "start_logit", "end_logit"]
    assert n_best["q0"][0]["text"] == answers["q0"]
    assert sum(entry["probability"] for entry in n_best["q0"]) == pytest.approx(1)


def test_version_2_goes_on_from_another_run_with_several_files(task_flags, trained, tmp_path):
    one, two, dev = (write(tmp_path / f"{n}.json", squad(100, n, 0.4)) for n in range(3))
    flags = {"train_file": [one, two], "predict_file": dev, "version_2_with_negative": True}
    flags |= {"init_checkpoint": trained("run_squad"), "output_dir": tmp_path / "run"}
    scores = bertkit.run("run_squad", **task_flags["run_squad"] | flags)
    assert scores["global_step"] == 200 * 8 // 16
    assert min(scores["HasAns_exact"], scores["NoAns_exact"]) > 90
    odds, answers = (read(tmp_path / "run", f"{n}.json") for n in ("null_odds", "predictions"))
    assert [odds[key] > 0 for key in answers] == [text == "" for text in answers.values()]
    assert bertkit.load(tmp_path / "run").predict("Where?", "the cat is very").text == ""


def test_an_ensemble_of_one_model_twice_is_that_model(trained, toys, tmp_path):
    run = trained("run_squad")
    flags = {"do_predict": True, "predict_file": toys / "dev.json", "output_dir": tmp_path}
    bertkit.run("run_squad", **flags, init_checkpoint=[run, run / "bert_model.ckpt"])
    assert read(tmp_path, "nbest_predictions.json") == read(run, "nbest_predictions.json")


@pytest.mark.parametrize(
    ("context", "pieces", "answer"),
    [("a  Fóx,\tcat dog", (1, 3), "Fóx,\tcat"), ("中文国", (1, 2), "文国"), ("", (-3, -3), "")],
)
def test_an_answer_is_cut_from_the_context(tokenizer, context, pieces, answer):
    windows = WindowMaker(tokenizer, 32, 8, 4)("who", context)
    logits = np.zeros((len(windows.examples[0]), 2), np.float32)
    logits[np.array(pieces) + windows.offset, [0, 1]] = 9
    assert rank_answers(context, windows, [logits], 20, 30, False).candidates[0].text == answer


def test_version_1_scores_against_the_best_of_the_answers():
    answers = {"1": ["The red fox", "fox"], "2": ["New York City"], "3": ["x"]}
    scores = score_version_1(answers, {"1": "a Red fox!", "2": "York", "3": ""})
    assert scores == pytest.approx({"exact_match": 100 / 3, "f1": 100 * 1.5 / 3})


def test_version_2_finds_the_threshold_that_scores_best():
    answers = {"1": ["fox"], "2": [], "3": ["dog"], "4": []}
    predictions = {"1": "fox", "2": "cat", "3": "cat", "4": ""}
    scores = score_version_2(answers, predictions, {"1": -5, "2": -1, "3": -0.5, "4": 3})
    assert (scores["exact"], scores["HasAns_f1"], scores["NoAns_total"]) == (50, 50, 2)
    assert (scores["best_f1"], scores["best_f1_thresh"]) == (75, -5)


@pytest.mark.parametrize("flags", [{"max_query_length": 21}, {"doc_stride": 25}])
def test_windows_that_would_skip_context_are_refused(task_flags, tmp_path, flags):
    message = refusal("run_squad", **task_flags["run_squad"] | flags, output_dir=tmp_path)
    assert f"--{next(iter(flags))}" in message
