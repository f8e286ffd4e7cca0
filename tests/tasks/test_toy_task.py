"""One module and one row of the table are all that a new task needs."""

import json

import numpy as np
import onnxruntime
import pytest

import bertkit
import tasks
from tests.support import QUICK, read_weights, refusal, reviews, write
from tests.tasks import toy_task


@pytest.fixture
def table_row(monkeypatch):
    monkeypatch.setattr(tasks, "TASKS", (*tasks.TASKS, toy_task))


def marked(count, seed):
    marks = {"positive": "+", "negative": "-"}
    return "".join(f"{marks[label]} {text}\n" for text, label in reviews(count, seed))


def test_its_options_become_a_command(table_row, capsys):
    assert bertkit.main(["--help"]) == bertkit.main(["run_praise", "--help"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("notice praise") == 2 and "--praise_mark" in shown and "--dry_run" in shown


def test_it_is_trained_saved_loaded_and_exported(table_row, pretrained, tokenizer, tmp_path):
    train, dev = write(tmp_path / "train", marked(320, 0)), write(tmp_path / "dev", marked(20, 1))
    files = {"train_file": train, "eval_file": dev, "predict_file": dev, "do_predict": True}
    run = tmp_path / "run"
    scores = bertkit.run("run_praise", **QUICK, **files, init_checkpoint=pretrained, output_dir=run)
    assert scores["eval_accuracy"] == 1
    assert (run / "test_marks.txt").read_text() == "+\n-\n" * 10
    assert read_weights(run)["cls/praise/output_bias"].shape == (2,)

    praise, blame = bertkit.load(run).predict(["a good cat", "a bad cat"])
    assert praise.is_praise and not blame.is_praise
    bertkit.run("predict", "a good cat", model=run, output_file=tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["is_praise"] is True

    bertkit.run("export", model=run, format="onnx", output_dir=tmp_path / "onnx")
    tokens = ["[CLS]", "a", "good", "cat", "[SEP]"]
    ids = np.array([tokenizer.convert_tokens_to_ids(tokens)], np.int32)
    inputs = {"input_ids": ids, "input_mask": np.ones_like(ids), "segment_ids": np.zeros_like(ids)}
    session = onnxruntime.InferenceSession(str(tmp_path / "onnx/model.onnx"))
    [[[no, yes]]] = session.run(["logits"], inputs)
    assert yes - no == pytest.approx(praise.margin, abs=1e-4)
    message = refusal("export", model=run, format="huggingface", output_dir=tmp_path / "theirs")
    assert "transformers" in message
