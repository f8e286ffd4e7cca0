"""Runs that are really killed, and disks and files that really fail."""

import shutil
import signal
import time

import pytest

import bertkit
from tests.processes import start_program
from tests.support import (
    as_flags,
    finish,
    largest_difference,
    read_weights,
    refusal,
    snapshot,
    start,
    write_config,
)
from tests.workers import worker_environments
from training.run_folder import RunFolder

# The process kills itself between moving a checkpoint's data and its index into place.
KILL_IN_A_SAVE = """
import os, signal
from core import filesystem
rename = filesystem.rename
def deadly(source, target):
    if target.endswith("model.ckpt-20.index"):
        os.kill(os.getpid(), signal.SIGKILL)
    rename(source, target)
filesystem.rename = deadly
"""
# Steps slow enough for a signal to arrive before the run ends, on any machine.
SLOW_STEPS = """
import time
from training.metrics_log import Meter
add = Meter.add
Meter.add = lambda *arguments: (time.sleep(0.2), add(*arguments))
"""
# The limit is lifted afterwards, so that coverage can be written.
ON_A_FULL_DISK = """
import bertkit, resource
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
status = bertkit.main()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
raise SystemExit(status)
"""


@pytest.fixture(scope="module")
def runs(pretraining_flags, task_flags, made_once, run_once):
    """For a script, its flags with dropout on, and the folder of an unbroken run."""
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    configs = made_once("dropout", lambda folder: write_config(folder / "config.json", **dropout))
    shared = {"bert_config_file": configs / "config.json", "save_checkpoints_steps": 10}
    own = {
        "run_pretraining": pretraining_flags | {"num_train_steps": 60, "dynamic_masking": True},
        "run_classifier": task_flags["run_classifier"] | {"xla": "on"},
    }

    def of(script):
        flags = own[script] | shared
        return flags, run_once(f"unbroken/{script}", script, **flags)

    return of


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)


def assert_resumes_bit_for_bit(script, flags, folder, unbroken, caplog):
    bertkit.run(script, **flags, output_dir=folder)
    assert "Resuming from" in caplog.text
    assert largest_difference(read_weights(folder), read_weights(unbroken)) == 0
    assert not list(folder.glob(".*partial*"))


@pytest.mark.slow
@pytest.mark.parametrize("script", ["run_pretraining", "run_classifier"])
def test_a_kill_in_the_middle_of_a_save_loses_nothing(runs, tmp_path, caplog, script):
    flags, unbroken = runs(script)
    finish(start(script, prelude=KILL_IN_A_SAVE, **flags, output_dir=tmp_path), -signal.SIGKILL)
    assert RunFolder(str(tmp_path)).saved_steps() == [10]
    assert_resumes_bit_for_bit(script, flags, tmp_path, unbroken, caplog)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_a_run_that_resumes(runs, tmp_path, caplog, number):
    flags, unbroken = runs("run_pretraining")
    process = start("run_pretraining", prelude=SLOW_STEPS, **flags, output_dir=tmp_path)
    wait_for(tmp_path / "model.ckpt-10.index", process)
    process.send_signal(number)
    if number == signal.SIGKILL:
        finish(process, -number)
    else:
        assert f"Stopped by {number.name}, after saving" in finish(process, 128 + number)
        assert 10 < RunFolder(str(tmp_path)).saved_steps()[-1] < 60
    assert_resumes_bit_for_bit("run_pretraining", flags, tmp_path, unbroken, caplog)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)]
)
def test_when_a_worker_goes_the_other_stops_and_a_restart_resumes(
    pretraining_flags, tmp_path, victim, number
):
    flags = pretraining_flags | {"num_train_steps": 60, "save_checkpoints_steps": 10}

    def cluster(prelude=""):
        return [
            start("run_pretraining", env=env, prelude=prelude, **flags, output_dir=tmp_path)
            for env in worker_environments()
        ]

    workers = cluster(SLOW_STEPS)
    wait_for(tmp_path / "model.ckpt-10.index", workers[0])
    workers[victim].send_signal(number)
    if number == signal.SIGKILL:
        finish(workers[victim], -number)
        assert "lost contact with another worker" in finish(workers[1 - victim], 1)
    else:
        assert all("after saving" in finish(worker, 128 + number) for worker in workers)
    assert all("Resuming from" in finish(worker) for worker in cluster())
    assert read_weights(tmp_path)["global_step"] == 60


@pytest.mark.slow
def test_a_full_disk_is_named_and_good_checkpoints_stay(pretraining_flags, pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    flags = pretraining_flags | {"num_train_steps": 8, "output_dir": run}
    output = finish(start_program(ON_A_FULL_DISK, "run_pretraining", *as_flags(flags)), 1)
    assert "cannot write the checkpoint" in output and "File too large" in output
    assert not list(run.glob("*ckpt-8*"))
    assert largest_difference(*(read_weights(f, "model.ckpt-6") for f in (run, pretrained))) == 0


def test_damaged_newest_checkpoints_are_named_and_passed_over(
    pretraining_flags, pretrained, halfway, caplog
):
    for name in ("model.ckpt-3.index", "model.ckpt-2.data-00000-of-00001"):
        damaged = halfway / name
        damaged.write_bytes(damaged.read_bytes()[:-999])
    with open(halfway / "metrics.jsonl", "ab") as log:
        log.write(bytes(500))
    assert_resumes_bit_for_bit("run_pretraining", pretraining_flags, halfway, pretrained, caplog)
    assert "model.ckpt-3 is damaged" in caplog.text and "model.ckpt-2 is damaged" in caplog.text


def test_a_loss_that_is_not_finite_stops_the_run(pretraining_flags, pretrained, tmp_path):
    run = shutil.copytree(pretrained, tmp_path / "run")
    flags = pretraining_flags | {"num_train_steps": 50, "learning_rate": 1e30}
    assert "not finite at step" in refusal("run_pretraining", **flags, output_dir=run)
    assert RunFolder(str(run)).saved_steps() == [6]


def test_a_folder_in_use_is_refused(pretraining_flags, tmp_path):
    with RunFolder(str(tmp_path)).claimed(is_chief=True):
        message = refusal("run_pretraining", **pretraining_flags, output_dir=tmp_path)
    assert "in use by another run" in message
    assert not snapshot(tmp_path)
