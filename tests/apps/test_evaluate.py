"""`bertkit evaluate`: one model, or two compared."""

import dataclasses
import shutil

import pytest

import bertkit
from core.errors import InputError
from inference.evaluation import read_results
from model_io.metadata import ModelMetadata
from tests import support
from tests.support import refusal, snapshot, write_table

DEV_FILES = {
    "run_classifier": "dev.csv",
    "run_ner": "dev.txt",
    "run_squad": "dev.json",
    "run_swag": "swag-dev.csv",
    "run_embedder": "dev.csv",
}


@pytest.mark.parametrize("script", DEV_FILES)
def test_it_gives_the_runs_own_scores_and_leaves_the_model_alone(trained, toys, tmp_path, script):
    model = trained(script)
    before = snapshot(model)
    scores = bertkit.run("evaluate", toys / DEV_FILES[script], model=model, output_dir=tmp_path)
    stored = read_results(model / "eval_results.txt")
    with_interval = [name for name in stored if f"{name}_low" in scores]
    assert with_interval and snapshot(model) == before
    for name in with_interval:
        assert scores[name] == pytest.approx(stored[name], abs=1e-4)
        assert scores[f"{name}_low"] - 1e-6 <= scores[name] <= scores[f"{name}_high"] + 1e-6
    assert (tmp_path / "report.html").exists()


def test_a_model_and_its_export_do_not_differ(trained, onnx_export, toys, tmp_path, capsys):
    models = [trained("run_classifier"), onnx_export("run_classifier")]
    scores = bertkit.run("evaluate", toys / "dev.csv", model=models, output_dir=tmp_path)
    assert scores["eval_accuracy"] == scores["eval_accuracy_before"]
    assert scores["eval_macro_f1_p_value"] == 1
    assert "Neither model is clearly better" in capsys.readouterr().out
    assert "Neither model is clearly better" in (tmp_path / "report.html").read_text()
    for name in ("first", "second"):
        assert "rows of dev.csv" in (tmp_path / name / "report.html").read_text()


def test_the_better_model_is_named_from_rows_that_neither_has_learned(
    trained, toys, tmp_path, capsys
):
    good, swapped = trained("run_classifier"), tmp_path / "swapped"
    shutil.copytree(good, swapped)
    metadata = ModelMetadata.read(str(good))
    dataclasses.replace(metadata, labels=metadata.labels[::-1]).write(str(swapped))
    rows = [("text", "label"), *support.reviews(320)[:30], *support.reviews(20, seed=5)]
    file = write_table(tmp_path / "mixed.csv", rows)
    scores = bertkit.run("evaluate", file, model=[good, swapped], output_dir=tmp_path / "out")
    assert scores["eval_macro_f1_p_value"] < 0.001 and scores["eval_rows_in_training"] >= 30
    assert scores["eval_accuracy_unseen_high"] > scores["eval_accuracy_high"]
    verdict = capsys.readouterr().out.splitlines()[-1]
    assert "run_classifier is better than" in verdict
    assert f"leave out {scores['eval_rows_in_training']:.0f} rows" in verdict


def test_rows_with_a_label_that_the_model_lacks_count_as_wrong(onnx_export, tmp_path, caplog):
    def evaluate(name, rows):
        file = write_table(tmp_path / f"{name}.csv", [("text", "label"), *rows])
        return bertkit.run("evaluate", file, model=model, output_dir=tmp_path / name)

    model, rows = onnx_export("run_classifier"), support.reviews(18, seed=5)
    known = evaluate("known", rows)
    scores = evaluate("new", [*rows, ("a cat", "JOBS"), ("a dog", "jobs")])
    assert scores["eval_accuracy"] == pytest.approx(known["eval_accuracy"] * 18 / 20)
    assert "eval_loss" in known and "eval_loss" not in scores
    page = (tmp_path / "new/report.html").read_text()
    for text in (page, caplog.text):
        assert "2 rows, which count as wrong: jobs." in text and "never predicted" not in text
    for cell in ("", "N/A", "-1"):
        with pytest.raises(InputError, match="line 20"):
            evaluate("unlabelled", [*rows, ("a cat", cell)])


def test_models_that_read_different_label_columns_are_not_compared(trained, tmp_path):
    model, other = trained("run_classifier"), tmp_path / "other"
    shutil.copytree(model, other)
    metadata = ModelMetadata.read(str(model))
    columns = metadata.input_settings["columns"] | {"label": "mood"}
    metadata.with_settings({"columns": columns}).write(str(other))
    rows = [(text, label, "positive") for text, label in support.reviews(8)]
    file = write_table(tmp_path / "a.csv", [("text", "label", "mood"), *rows])
    flags = {"model": [model, other], "output_dir": tmp_path / "out"}
    assert "different rows or columns" in refusal("evaluate", file, **flags)


@pytest.mark.slow
def test_the_originals_checkpoint_is_scored_on_a_glue_task(shared, released_tiny, tmp_path):
    run, file = shared / "reference/mrpc", shared / "data/glue/MRPC/dev.tsv"
    flags = {"vocab_file": released_tiny / "vocab.txt", "task_name": "mrpc"}
    flags["bert_config_file"] = released_tiny / "bert_config.json"
    scores = bertkit.run("evaluate", file, model=run, **flags, output_dir=tmp_path)
    expected = read_results(run / "eval_results.txt")["eval_accuracy"]
    assert scores["eval_accuracy"] == pytest.approx(expected)


def test_nothing_is_overwritten(onnx_export, toys, tmp_path, monkeypatch):
    model, file = onnx_export("run_classifier"), toys / "dev.csv"
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        bertkit.run("evaluate", file, model=model)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["evaluation", "evaluation-2"]
    assert "not empty" in refusal("evaluate", file, model=model, output_dir="evaluation")
    assert "outside it" in refusal("evaluate", file, model=model, output_dir=model / "new")
    monkeypatch.chdir(model)
    assert "outside it" in refusal("evaluate", file, model=".")


def test_mistakes_stop_it_before_it_writes(trained, toys, tmp_path):
    model, file = trained("run_classifier"), toys / "dev.csv"
    flags = {"model": model, "output_dir": tmp_path / "out"}
    assert "name one labelled file" in refusal("evaluate", **flags)
    assert "a.csv: no such file" in refusal("evaluate", tmp_path / "a.csv", **flags)
    assert "not a flag of evaluate" in refusal("evaluate", file, **flags, do_train=True)
    new_label = write_table(tmp_path / "a.csv", [("text", "label"), ("good", "maybe")])
    assert "line 2" in refusal("evaluate", new_label, **flags)
    for models, fragment in (
        ([model, model], "two different ones"),
        ([model, trained("run_embedder")], "different tasks"),
    ):
        assert fragment in refusal("evaluate", file, **flags | {"model": models})
    assert not (tmp_path / "out").exists()
