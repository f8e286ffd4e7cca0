import json

import numpy as np
import pytest

import bertkit
from model_io.metadata import ModelMetadata
from tasks.question_answering import HEAD
from tasks.question_answering.metrics import score_version_1, score_version_2
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.run import QuestionAnsweringTask
from tasks.question_answering.windows import WindowMaker, rank_answers
from tests.support import PLACES, refusal, squad, write
from tests.tasks import fakes

WINDOWS = {"max_seq_length": 16, "max_query_length": 4, "doc_stride": 4}


def at_a_place(pieces, read):
    """Starts and ends at a place or, less surely, at [CLS]."""
    return [5 if pieces[read] in PLACES else 2 * (read == 0)] * 2


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(SquadOptions, QuestionAnsweringTask, tmp_path / "run")


def read(folder, name):
    return json.loads((folder / name).read_text())


@pytest.mark.slow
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


def test_the_originals_files_are_written(run, tmp_path):
    path = write(tmp_path / "dev.json", squad(9))
    scores = run.report(
        run.read(ModelMetadata(), predict_file=path, do_eval=True, **WINDOWS), at_a_place
    )
    assert (scores["exact_match"], scores["f1"]) == (100, 100)
    answers, n_best = (read(run.folder, f"{n}predictions.json") for n in ("", "nbest_"))
    assert list(answers) == [f"q{index}" for index in range(9)]
    assert list(n_best["q0"][0]) == ["text", "probability", "start_logit", "end_logit"]
    assert n_best["q0"][0]["text"] == answers["q0"]
    assert sum(entry["probability"] for entry in n_best["q0"]) == pytest.approx(1)
    assert not (run.folder / "null_odds.json").exists()


@pytest.mark.parametrize(("threshold", "no_answer_score"), [(0, 100), (5, 0)])
def test_version_2_abstains_past_the_threshold(run, tmp_path, threshold, no_answer_score):
    one, two, dev = (write(tmp_path / f"{n}.json", squad(10, n, 0.4)) for n in range(3))
    flags = {"train_file": [one, two], "predict_file": dev, "version_2_with_negative": True}
    task = run.read(**flags, **WINDOWS, do_eval=True, null_score_diff_threshold=threshold)
    assert task.train.epoch_size == 20 < len(task.train.examples)
    scores = run.report(task, at_a_place)
    assert (scores["HasAns_exact"], scores["NoAns_exact"]) == (100, no_answer_score)
    assert set(read(run.folder, "null_odds.json").values()) == {4 - 10, 4 - 0}


def questions(*entries):
    qas = [{"id": "q", "question": "Where?"} | entry for entry in entries]
    return json.dumps({"data": [{"paragraphs": [{"context": "in Oslo", "qas": qas}]}]})


def test_only_questions_with_answers_are_scored(run, tmp_path, caplog):
    path = write(tmp_path / "dev.json", questions({}, {"id": 7, "answers": [{"text": "Oslo"}]}))
    task = run.read(ModelMetadata(), predict_file=path, do_predict=True)
    assert run.report(task, at_a_place)["f1"] == 100
    assert read(run.folder, "predictions.json") == {"q": "Oslo", "7": "Oslo"}
    assert "only the 1 questions" in caplog.text


def test_more_questions_of_the_same_contexts_do_not_narrow_the_interval(run, tmp_path):
    def interval(wordings):
        paragraphs = json.loads(squad(40))["data"][0]["paragraphs"]
        for n, each in enumerate(paragraphs):
            answers = each["qas"][0]["answers"] if n % 4 else [{"text": "nowhere"}]
            each["qas"] = [{"id": f"{n}{q}", "question": q, "answers": answers} for q in wordings]
        path = write(tmp_path / "dev.json", json.dumps({"data": [{"paragraphs": paragraphs}]}))
        [dev] = run.read(ModelMetadata(), predict_file=path, do_predict=True).dev
        outputs = fakes.FakeBackend(at_a_place).outputs(dev.examples)
        results = dev.results(iter(outputs), ModelMetadata())
        return dev.estimates(results, [True] * len(results))["f1"].interval()

    low, high = interval(["Where?"])
    assert low < 75 < high
    assert interval(["Where?", "Which town?", "What place?"]) == pytest.approx((low, high))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [([], "no questions"), ([{}, {}], "q recurs"), ([{"answers": []}], "no answers to score")],
)
def test_a_file_that_cannot_be_scored_is_refused(run, tmp_path, entries, cause):
    path = write(tmp_path / "dev.json", questions(*entries))
    with pytest.raises(bertkit.InputError, match=cause):
        run.read(ModelMetadata(), predict_file=path, do_eval=True)


def test_an_answer_is_found_far_into_a_context():
    context = "the cat saw a dog " * 200 + "Óslo the cat"
    answerer = fakes.predictor(HEAD, at_a_place, input_settings=WINDOWS)
    answer, nothing = answerer.predict("Where?", [context, ""])
    assert (answer.text, context[answer.start : answer.end]) == ("Óslo", "Óslo")
    assert 0 < answer.score <= 1 and nothing.text == ""


def test_only_a_model_of_version_2_abstains_unasked():
    first = fakes.predictor(HEAD, at_a_place)
    second = fakes.predictor(HEAD, at_a_place, input_settings={"version_2_with_negative": True})
    assert first.predict("Where?", "cat").text == "cat"
    assert first.predict("Where?", "cat", null_threshold=0).text == ""
    assert second.predict("Where?", "cat").text == ""
    assert second.predict("Where?", "cat", null_threshold=5).text == "cat"


@pytest.mark.parametrize("size", [1, 3, 10])
def test_only_the_questions_of_a_parts_windows_count_as_seen(run, tokenizer, tmp_path, size):
    path = write(tmp_path / "train.json", squad(10))
    whole = run.read(train_file=path, predict_file=path, **WINDOWS).train
    assert len(whole.examples) > 10
    make_windows = WindowMaker(tokenizer, 16, 4, 4)
    part = whole.part(size)
    read = {tuple(each.token_ids) for each in part.examples}
    seen = [
        source
        for source in whole.sources
        if any(tuple(each.token_ids) in read for each in make_windows(*source.texts).examples)
    ]
    assert sorted(each.texts for each in part.sources) == sorted(each.texts for each in seen)
