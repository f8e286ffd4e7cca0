import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import bertkit
from model_io import checkpoints
from tests import support
from tests.support import largest_difference, read_weights, refusal, snapshot, write_table


def logged(folder, name):
    entries = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {entry["step"]: entry[name] for entry in entries if name in entry}


def test_a_run_leaves_the_originals_layout_and_its_figures(pretrained):
    names = {path.name for path in pretrained.iterdir()}
    assert {"bert_config.json", "vocab.txt", "bertkit.json", "bert_model.ckpt.index"} <= names
    assert any(name.startswith("events.out.tfevents") for name in names)
    assert tf.train.latest_checkpoint(str(pretrained)) == str(pretrained / "model.ckpt-6")
    assert "bert/pooler/dense/kernel/adam_v" in read_weights(pretrained, "model.ckpt-6")
    assert not any("adam" in name for name in read_weights(pretrained))
    assert logged(pretrained, "tokens_per_second")[6] > 0


@pytest.mark.parametrize(
    "flags",
    [{"gradient_accumulation_steps": 3}, {"xla": "on", "recompute_activations": 1}],
    ids=["accumulation", "compiled recomputation"],
)
def test_the_arithmetic_stays_the_same(pretraining_flags, pretrained, tmp_path, flags):
    bertkit.run("run_pretraining", **pretraining_flags, **flags, output_dir=tmp_path)
    assert largest_difference(read_weights(tmp_path), read_weights(pretrained)) < 1e-5


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32(pretraining_flags, pretrained, tmp_path, precision):
    bertkit.run("run_pretraining", **pretraining_flags, precision=precision, output_dir=tmp_path)
    for name in ("loss", "gradient_norm"):
        assert logged(tmp_path, name)[6] == pytest.approx(logged(pretrained, name)[6], rel=0.05)
    assert read_weights(tmp_path)["bert/pooler/dense/kernel"].dtype == np.float32


def test_another_seed_gives_other_weights(pretraining_flags, pretrained, tmp_path):
    bertkit.run("run_pretraining", **pretraining_flags, random_seed=1, output_dir=tmp_path)
    assert largest_difference(read_weights(tmp_path), read_weights(pretrained)) > 0.1


def test_a_run_that_the_original_left_continues_with_its_adam_state(
    pretraining_flags, pretrained, halfway, tmp_path
):
    ours = read_weights(halfway, "model.ckpt-3")
    (tmp_path / "b").mkdir()
    theirs = {name: value for name, value in ours.items() if not name.startswith("run_state")}
    checkpoints.save(str(tmp_path / "b/model.ckpt-3"), theirs)
    bertkit.run("run_pretraining", **pretraining_flags, output_dir=tmp_path / "b")
    assert largest_difference(read_weights(tmp_path / "b"), read_weights(pretrained)) == 0


def test_a_second_phase_of_longer_records_continues_the_schedule(
    toys, pretraining_flags, halfway, tmp_path, caplog
):
    longer = tmp_path / "longer.tfrecord"
    files = {"input_file": toys / "corpus.txt", "vocab_file": toys / "vocab.txt"}
    bertkit.run("create_pretraining_data", **files, output_file=longer, max_seq_length=64)
    bertkit.run("run_pretraining", **pretraining_flags | {"input_file": longer}, output_dir=halfway)
    assert "max_seq_length was 32 and is now 64" in caplog.text
    rates = logged(halfway, "learning_rate")
    assert rates == pytest.approx({3: 1e-3 * 4 / 6, 6: 1e-3 / 6}, rel=1e-4)


def test_the_best_weights_are_kept_and_a_run_that_stalls_stops(
    task_flags, pretrained_deep, tmp_path
):
    # The dev labels are the opposite of the training labels, so learning only does harm.
    flipped = [
        (text, {"positive": "negative"}.get(x, "positive")) for text, x in support.reviews(40)
    ]
    flags = task_flags["run_classifier"] | {
        "eval_file": write_table(tmp_path / "dev.csv", [("text", "label"), *flipped]),
        "eval_every_steps": 4,
        # One layer still gives every text the same label when the patience runs out.
        "init_checkpoint": pretrained_deep,
    }
    run = tmp_path / "run"
    scores = bertkit.run(
        "run_classifier", **flags, keep_best=True, early_stopping_patience=3, output_dir=run
    )
    history = logged(run, "eval_macro_f1")
    best = max(history, key=history.get)
    assert (scores["global_step"], max(history)) == (best, best + 12)
    assert scores["eval_macro_f1"] == pytest.approx(history[best])
    assert history[best] > history[best + 12]


def test_a_finished_run_trains_no_further(task_flags, trained, tmp_path, caplog):
    run = shutil.copytree(trained("run_classifier"), tmp_path / "run")
    bertkit.run("run_classifier", **task_flags["run_classifier"], output_dir=run)
    assert "nothing to train" in caplog.text
    assert largest_difference(read_weights(run), read_weights(trained("run_classifier"))) == 0


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"labels": "negative,positive,neutral"}, "its labels are (negative, positive)"),
        ({"train_file": "dev.csv"}, "other training data"),
        ({"init_checkpoint": "run_ner"}, "it started from"),
        ({"learning_rate": 1e-5}, "learning_rate was 0.001"),
        ({"train_batch_size": 8}, "train_batch_size was 16"),
        ({"max_seq_length": 16}, "max_seq_length was 32"),
        ({"num_train_epochs": 1}, "a longer run"),
    ],
)
def test_another_run_in_a_used_folder_is_refused_and_changes_nothing(
    task_flags, trained, toys, tmp_path, change, difference
):
    trained("run_ner")
    paths = {k: toys / v for k, v in change.items() if k in ("train_file", "init_checkpoint")}
    run = shutil.copytree(trained("run_classifier"), tmp_path / "run")
    before = snapshot(run)
    flags = task_flags["run_classifier"] | change | paths
    assert difference in refusal("run_classifier", **flags, output_dir=run)
    assert snapshot(run) == before


def test_a_private_table_gives_private_predictions_and_a_readable_model(task_flags, toys, tmp_path):
    private = shutil.copy(toys / "dev.csv", tmp_path / "dev.csv")
    usual = private.stat().st_mode
    private.chmod(0o600)
    flags = task_flags["run_classifier"] | {"eval_file": private, "num_train_epochs": 0.1}
    bertkit.run("run_classifier", **flags, output_dir=tmp_path / "run")
    modes = {path.name: path.stat().st_mode for path in (tmp_path / "run").iterdir()}
    quoting = ["eval_predictions.csv", "predictions.csv", "review.json", "report.html"]
    assert {modes[name] for name in quoting} == {private.stat().st_mode}
    assert {modes[name] for name in modes if name.startswith(("bert", "vocab"))} == {usual}


def test_a_users_own_vocabulary_in_the_folder_is_not_overwritten(pretraining_flags, tmp_path):
    support.write(tmp_path / "vocab.txt", "mine\n")
    assert "another vocab.txt" in refusal(
        "run_pretraining", **pretraining_flags, output_dir=tmp_path
    )
    assert (tmp_path / "vocab.txt").read_text() == "mine\n"


def test_naming_an_older_checkpoint_does_not_resume_a_newer(pretraining_flags, halfway):
    flags = pretraining_flags | {"init_checkpoint": halfway / "model.ckpt-2"}
    message = refusal("run_pretraining", **flags, output_dir=halfway)
    assert "not the newest checkpoint" in message


def test_without_training_the_folders_model_is_used_as_in_the_original(
    task_flags, trained, tmp_path, caplog
):
    run = shutil.copytree(trained("run_classifier"), tmp_path / "run")
    flags = task_flags["run_classifier"] | {"do_train": False}
    assert bertkit.run("run_classifier", **flags, output_dir=run)["eval_accuracy"] > 0.9
    assert "Using the model in --output_dir" in caplog.text
    assert "no trained classification head" in refusal(
        "run_classifier", **flags, output_dir=tmp_path / "new"
    )


def test_every_file_goes_through_gfile(toys, pretraining_flags):
    """ram:// is TensorFlow's file system in memory. Python's own functions cannot see it."""
    for name in ("corpus.txt", "vocab.txt", "config.json", "dev.csv"):
        tf.io.gfile.GFile(f"ram://toys/{name}", "wb").write((toys / name).read_bytes())
    vocabulary, records = {"vocab_file": "ram://toys/vocab.txt"}, "ram://toys/train.tfrecord"
    bertkit.run(
        "create_pretraining_data",
        **vocabulary,
        input_file="ram://toys/corpus.txt",
        output_file=records,
        dupe_factor=1,
    )
    files = vocabulary | {"input_file": records, "bert_config_file": "ram://toys/config.json"}
    bertkit.run("run_pretraining", **pretraining_flags | files, output_dir="ram://first")
    bertkit.run(
        "run_classifier",
        do_train=True,
        train_file="ram://toys/dev.csv",
        init_checkpoint="ram://first",
        output_dir="ram://second",
    )
    assert "eval_accuracy" in tf.io.gfile.GFile("ram://second/eval_results.txt").read()
