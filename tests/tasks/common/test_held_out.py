"""Honest scores: which rows are held out, and what is said of those that a model has seen."""

import json
import random
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import bertkit
from core.lazy_import import import_by_name
from inference.evaluation import read_results
from model_io.metadata import ModelMetadata
from tasks import task_commands
from tasks.common.held_out import hold_out, row_keys
from tasks.question_answering.metrics import cross_validated_best, score_version_2
from tests.support import FILLERS, NOUNS, write, write_table
from tests.tasks import fakes

TEXTS = [f"{filler} {noun} good" for noun in NOUNS for filler in FILLERS]
# What an uncased model cannot tell from each text.
TWINS = [" " + text.upper().replace("GOOD", " GÓOD") for text in TEXTS]


@pytest.fixture
def run_of(tmp_path):
    def run(script):
        command = task_commands()[script]
        return fakes.FakeRun(command.options_type, import_by_name(command.task), tmp_path / "run")

    return run


def write_rows(path, script, texts):
    if script == "run_ner":
        sentences = ("".join(f"{word} T{len(word)}\n" for word in text.split()) for text in texts)
        return write(path, "\n".join(sentences))
    header, row_of = {
        "run_classifier": (("text", "label"), lambda n, text: (text, "ab"[n % 2])),
        "run_embedder": (("text", "label"), lambda n, text: (text, "ab"[n % 2])),
        "run_swag": (("sent1", "ending0", "ending1", "label"), lambda n, text: (text, "x", "y", 0)),
        "run_squad": (("question", "context", "answer"), lambda n, t: ("Who?", t, t.split()[1])),
    }[script]
    return write_table(path.with_suffix(".csv"), [header, *map(row_of, range(len(texts)), texts)])


def inputs(examples):
    return {tuple(example.token_ids) for example in examples}


@pytest.mark.parametrize(
    "script", ["run_classifier", "run_ner", "run_squad", "run_swag", "run_embedder"]
)
def test_rows_that_the_model_cannot_tell_apart_stay_on_one_side(run_of, tmp_path, script):
    file = write_rows(tmp_path / "train.txt", script, TEXTS + TWINS)
    flags = {"max_seq_length": 128} if script == "run_squad" else {}
    task = run_of(script).read(train_file=file, eval_fraction=0.25, **flags)
    [dev] = task.dev
    assert 40 <= len(dev.examples) <= 44
    assert not inputs(dev.examples) & inputs(task.train.examples)


def test_texts_that_differ_only_past_the_cut_stay_on_one_side(run_of, tmp_path):
    texts = [f"{text} {ending}" for text in TEXTS for ending in ("paris", "oslo")]
    file = write_rows(tmp_path / "train", "run_classifier", texts)
    task = run_of("run_classifier").read(train_file=file, eval_fraction=0.25, max_seq_length=5)
    assert len(task.dev[0].examples) > 30
    assert not inputs(task.dev[0].examples) & inputs(task.train.examples)


def test_swapped_pairs_stay_on_one_side(run_of, tmp_path):
    rows = [(*pair, "ab"[n % 2]) for n, t in enumerate(TEXTS) for pair in ((t, "x"), ("x", t))]
    file = write_table(tmp_path / "a.csv", [("sentence1", "sentence2", "label"), *rows])
    task = run_of("run_classifier").read(train_file=file, eval_fraction=0.25)
    held = {frozenset(row.texts) for row in task.dev[0].rows}
    assert len(held) == 22 and not held & {frozenset(row.texts) for row in task.train.sources}


def test_the_held_out_part_keeps_the_shares_and_units_whole():
    def strata_of(rows):
        return [row % 10 == 0 for row in rows]

    kept, held = hold_out(range(400), 0.1, lambda row: row % 200, None, strata_of)
    assert (len(held), sum(strata_of(held))) == (40, 4)
    assert not {row % 200 for row in kept} & {row % 200 for row in held}


def test_a_group_that_is_too_large_is_trained_on():
    _, held = hold_out(range(100), 0.1, lambda row: row, lambda row: row_keys([str(min(row, 50))]))
    assert len(held) == 10 and max(held) < 50


def test_a_run_that_began_with_exact_duplicates_keeps_its_split(run_of, tmp_path):
    run = run_of("run_classifier")
    file = write_rows(tmp_path / "train", "run_classifier", TEXTS + TWINS)
    run.folder.mkdir()
    ModelMetadata(run={"start": None, "data": "any", "settings": {}}).write(str(run.folder))
    task = run.read(train_file=file)
    # As version 0.1 stored them for this file.
    assert (task.train.fingerprint, task.input_settings["held_out"]) == (
        "fac9e008ab848447",
        "9f4f100d68578150",
    )
    assert run.report(task, lambda *_: [1, 0])["eval_rows_in_training"] > 10


def test_scores_give_the_overlap_and_the_score_without_it(run_of, tmp_path):
    train = write_table(tmp_path / "a.csv", [("text", "label"), ("a cat", "x"), ("a dog", "y")])
    rows = [("text", "label"), ("A  Cat", "x"), ("a dog", "y"), ("a fox", "x"), ("a bird", "y")]
    run, other = run_of("run_classifier"), write_table(tmp_path / "b.csv", rows)
    task = run.read(train_file=train, eval_file=other, predict_file=other, do_predict=True)
    scores = run.report(task, lambda tokens, _: [0.5, "dog" in tokens])
    for part in ("eval", "test"):
        names = ("accuracy", "rows_in_training", "accuracy_unseen")
        assert [scores[f"{part}_{name}"] for name in names] == [0.75, 2, 0.5]
    bertkit.run("report", run.folder)
    note = "2 of the test rows are also in the training data. Without them: accuracy 0.5,"
    assert note in run.written("report.html")


def test_pretraining_says_when_it_scores_its_training_records(one_way):
    assert read_results(one_way("ltr") / "eval_results.txt")["rows_in_training"] == 16


def test_a_later_command_knows_the_rows_that_were_trained_on(trained, toys, tmp_path):
    flags = {"init_checkpoint": trained("run_classifier"), "predict_file": toys / "train.csv"}
    scores = bertkit.run("run_classifier", **flags, do_predict=True, output_dir=tmp_path)
    assert scores["test_rows_in_training"] == 320 and "test_accuracy_unseen" not in scores


@pytest.mark.slow
def test_the_stored_rows_stay_as_private_as_their_file(task_flags, toys, tmp_path):
    private = Path(shutil.copy(toys / "dev.csv", tmp_path))
    private.chmod(0o600)
    start = task_flags["run_classifier"]["init_checkpoint"]
    for name, file in (("first", private), ("second", toys / "train.csv")):
        flags = {"init_checkpoint": start, "train_file": file, "max_train_examples": 32}
        start = tmp_path / name
        bertkit.run("run_classifier", **flags, do_train=True, num_train_epochs=1, output_dir=start)
        assert stat.S_IMODE((start / "training_rows.bin").stat().st_mode) == 0o600
    bertkit.run("export", model=start, format="huggingface", output_dir=tmp_path / "export")
    assert not list((tmp_path / "export").rglob("training_rows.bin"))


def test_thresholds_are_cross_validated_on_the_rows_that_they_were_fitted_on(run_of, tmp_path):
    """Of logits that say nothing, thresholds fitted on their own rows still make something."""
    rng, names = np.random.default_rng(0), [f"n{index}" for index in range(12)]
    applies, logits = rng.random((len(TEXTS), 12)) < 0.1, rng.normal(size=(len(TEXTS), 12))
    rows = [(text, *row.astype(int)) for text, row in zip(TEXTS, applies, strict=True)]
    file = write_table(tmp_path / "a.csv", [("text", *names), *rows])
    task = run_of("run_classifier").read(train_file=file, eval_file=file, label_column=names)
    [dev] = task.dev
    # Each lies just below a label's highest logit on a row that has it.
    cuts = np.where(applies, logits, -9).max(axis=0) - 1e-3
    fitted = {"labels": task.labels, "thresholds": tuple(1 / (1 + np.exp(-cuts)))}

    def results(dev_set):
        run = {"settings": {"calibrate": True}, "dev": dev_set}
        return dev.results(iter(logits[:, None]), ModelMetadata(**fitted, run=run))

    own, other = results(dev.fingerprint), results("another dev set")
    assert [each.labels for each in own] == [each.labels for each in other]
    assert dev.score(own)["macro_f1"] < 0.16 < dev.score(other)["macro_f1"]


def test_squads_best_threshold_is_cross_validated():
    rng = random.Random(0)
    answers = {str(n): ("cat",) if n % 2 else () for n in range(40)}
    predictions, noise = dict.fromkeys(answers, "cat"), {key: rng.gauss() for key in answers}
    assert score_version_2(answers, predictions, noise)["best_f1"] > 50
    assert cross_validated_best(answers, predictions, noise)["best_f1_cross_validated"] <= 50
    telling = {key: 5.0 if texts else 7.0 for key, texts in answers.items()}
    assert cross_validated_best(answers, predictions, telling)["best_f1_cross_validated"] == 100


def test_a_finished_embedder_run_keeps_its_scores_from_before(trained, task_flags, tmp_path):
    folder = shutil.copytree(trained("run_embedder"), tmp_path / "run")
    expected = (folder / "eval_results.txt").read_text()
    (folder / "eval_results.txt").unlink()  # As if it had been killed after its last save.
    bertkit.run("run_embedder", **task_flags["run_embedder"], output_dir=folder)
    assert "_before" in expected and (folder / "eval_results.txt").read_text() == expected


def test_a_runs_files_name_no_folder_above_it(trained, pretrained):
    folder = trained("run_classifier")
    assert json.loads((folder / "bertkit.json").read_text())["run"]["start"]["name"] == "pretrained"
    assert str(pretrained.parent) not in (folder / "report.html").read_text()
