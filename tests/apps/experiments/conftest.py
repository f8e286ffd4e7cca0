import math
from pathlib import Path

import pytest

from apps.experiments import runs
from core.invocation import execute
from model_io.metadata import ModelMetadata
from tests.support import write, write_config


def _launching(monkeypatch, make_run):
    started = []

    def launch(call):
        started.append(options := call.options())
        make_run(call.command, options)

    monkeypatch.setattr(runs, "launch", launch)
    return started


def _make_up_run(command, options):
    """Leaves the files that an experiment reads. Pre-training gets as far as it is told.

    A fine-tuning run scores 50%, plus its seed and the steps of its start, plus 30 at rate 1e-3.
    Its test score is what that lacks to 100%, so picking on it would pick another run.
    At rate 1 it has diverged, and scores NaN.
    """
    if options.dry_run:
        return
    folder = Path(options.output_dir)
    if command.name == "run_pretraining":
        step, task, settings, scores = options.stop_at_step, "pre-training", {}, {"lm_loss": 2.5}
    else:
        start = options.init_checkpoint and ModelMetadata.read(
            options.init_checkpoint.split(",")[0]
        )
        percent = 50 + options.random_seed + (start.global_step if start else 0)
        percent += 30 if options.learning_rate == 1e-3 else 0
        percent = math.nan if options.learning_rate == 1 else percent
        step, task = 1, "tagging"
        scores = {"eval_f1": percent / 100, "test_f1": 1 - percent / 100}
        settings = {"main_metric": "eval_f1", "epoch_size": 160, "is_part": False}
        settings["learning_rate"] = options.learning_rate
    write_config(folder / "bert_config.json")
    for prefix in (f"model.ckpt-{step}", "bert_model.ckpt"):
        write(folder / f"{prefix}.index", str(step))
    lines = (f"{name} = {value}\n" for name, value in scores.items())
    write(folder / "eval_results.txt", "".join(lines))
    ModelMetadata(task=task, global_step=step, run={"settings": settings}).write(str(folder))


@pytest.fixture
def launched(monkeypatch):
    """The options of the runs that were started. Nothing trains: their outcomes are made up."""
    return _launching(monkeypatch, _make_up_run)


@pytest.fixture
def launched_here(monkeypatch):
    """Like `launched`, but the runs are real, in this process."""
    return _launching(monkeypatch, execute)
