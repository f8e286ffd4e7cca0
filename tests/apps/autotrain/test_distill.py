"""Learning from a teacher."""

import random

import numpy as np
import pytest

import bertkit
from apps.autotrain.distillation import _megabytes
from core.shared_options import LoadOptions
from modeling.distillation import distillation_loss
from tasks import tagging
from tasks.classification import HEAD
from tasks.classification.options import ClassifierOptions
from tasks.classification.run import ClassificationTask
from tasks.loading import load_model
from tasks.tagging.options import NerOptions
from tasks.tagging.run import TaggingTask
from tests import support
from tests.support import QUICK, refusal, write, write_table
from tests.tasks import fakes


def fake_teacher(monkeypatch, task_type, head, rule, **metadata):
    teacher = fakes.predictor(head, rule, **metadata)._model
    weights = teacher.stored.weights
    weights.fingerprint = weights.old_fingerprint = lambda: "made up"
    monkeypatch.setattr(task_type, "teacher", teacher)
    monkeypatch.setattr(f"{task_type.__module__}.backend_for", lambda *_: fakes.FakeBackend(rule))
    return teacher


def test_the_loss_is_hintons_for_each_row():
    losses = distillation_loss(np.float32([[2, 0]] * 3), np.zeros((3, 2), np.float32), 2.0)
    np.testing.assert_allclose(losses, [0.4438] * 3, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "cells", "expected"),
    [
        ({}, ["no", "yes"], [[0, 1, 0], [1, 0, 1], [-1, 2, 0]]),
        # The truth is averaged with the teacher's probability.
        ({"multi_label": True}, ["no", "no|yes"], [[0.866, 0.25], [0.75, 0.866], [0.881, 0.5]]),
    ],
)
def test_each_row_has_its_own_teachers_outputs(tmp_path, monkeypatch, settings, cells, expected):
    def rule(pieces, _):
        return [pieces.count("cat"), pieces.count("dog")]

    teacher = fake_teacher(
        monkeypatch, ClassificationTask, HEAD, rule, labels=("no", "yes"), head_settings=settings
    )
    rows = [("text", "label"), *zip(("cat", "dog"), cells, strict=True)]
    options = ClassifierOptions.of(
        train_file=str(write_table(tmp_path / "train.csv", rows)),
        unlabelled_file=str(write(tmp_path / "more.txt", "cat cat\n\ndog\n")),
        teacher="made up",
        eval_fraction=0,
        do_train=True,
        output_dir=str(tmp_path),
    )
    task = ClassificationTask(options)
    task.data = task.read(teacher.spec.tokenizer, teacher.metadata)
    targets = [example.targets for example in task.data_to_train_on(teacher.spec).train.examples]
    np.testing.assert_allclose(targets, expected, atol=1e-3)


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    """Its vocabulary has other ids, and cuts "new" and "good" into letters."""
    folder = fakes.write_random_encoder(tmp_path_factory.mktemp("student"))
    tokens = [f"[unused{n}]" if t in ("new", "good") else t for n, t in enumerate(support.TOKENS)]
    write(folder / "vocab.txt", "\n".join(random.Random(0).sample(tokens, len(tokens))) + "\n")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("script", ["run_classifier", "run_ner"])
def test_a_student_learns_what_only_the_teacher_knows(
    trained, student, toys, tmp_path, script, capsys
):
    if script == "run_classifier":
        labelled = write_table(tmp_path / "few.csv", [("text", "label"), ("good", "positive")])
        texts, dev, metric = [text for text, _ in support.reviews(320)], "dev.csv", "eval_accuracy"
    else:
        labelled = write(tmp_path / "few.txt", "the O\nanna B-PER\n")
        sentences = support.tagged(320).split("\n\n")
        texts, dev, metric = (
            [" ".join(each.split()[::2]) for each in sentences],
            "dev.txt",
            "eval_f1",
        )
    scores = bertkit.run(
        "distill",
        labelled,
        teacher=trained(script),
        init_checkpoint=student,
        unlabelled_file=write(tmp_path / "more.txt", "\n".join(texts)),
        eval_file=toys / dev,
        output_dir=tmp_path / "run",
        **QUICK | {"learning_rate": 3e-3},
    )
    assert scores[metric] > 0.9 and scores[f"teacher_{metric}"] > 0.9
    table = capsys.readouterr().out
    assert "| teacher" in table and f"{scores[metric]:.4f}" in table.split("| student")[1]


@pytest.mark.slow
def test_an_int8_teacher_is_as_large_as_its_files(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("export.onnx_export._MAX_BYTES_INSIDE", 1000)
    flags = {"format": "onnx", "quantize": "int8", "output_dir": tmp_path / "int8"}
    bertkit.run("export", model=trained("run_classifier"), **flags)
    size = _megabytes(load_model(LoadOptions(model=str(tmp_path / "int8"))))
    files = (tmp_path / "int8" / name for name in ("model.onnx", "model.onnx.data"))
    assert size == sum(file.stat().st_size for file in files) / 1e6


def test_a_teacher_of_another_task_is_refused(trained, toys, tmp_path):
    flags = {"train_file": toys / "train.csv", "output_dir": tmp_path, "init_checkpoint": "none"}
    assert "neither a classifier nor" in refusal("distill", teacher=trained("run_squad"), **flags)
    assert "needs a --teacher" in refusal("run_classifier", **flags, do_train=True, temperature=3)


def test_a_student_on_a_part_has_seen_only_its_sentences(tmp_path, monkeypatch):
    def rule(*_):
        return [0, 0]

    teacher = fake_teacher(monkeypatch, TaggingTask, tagging.HEAD, rule, labels=("O", "B-PER"))
    content = "\n".join(f"{name} B-PER\n" * 9 + f"{name} O\n" for name in support.NAMES)
    path = str(write(tmp_path / "train", content))
    flags = {"max_seq_length": 6, "max_train_examples": 1, "output_dir": str(tmp_path)}
    task = TaggingTask(
        NerOptions.of(train_file=path, eval_file=path, teacher="made up", do_train=True, **flags)
    )
    task.data = task.read(teacher.spec.tokenizer, teacher.metadata)
    part = task.data_to_train_on(teacher.spec).train
    [window], [source] = part.examples, part.sources
    assert source.texts[0].startswith(fakes.TOKENS[window.token_ids[1]])
