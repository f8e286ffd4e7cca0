"""What holds for every task in the table. A new head needs a row in CASES, and flags for toys."""

import inspect
import json
import math
from typing import NamedTuple

import pytest

import bertkit
from core.lazy_import import import_by_name
from inference.evaluation import read_results
from inference.prediction_adapter import PredictionAdapter
from tasks import TASKS, heads, task_commands
from tests.support import read_weights, write


class Case(NamedTuple):
    script: str
    # A score of the toy run, and the least that shows learning.
    score: str
    least: float
    # A line for `bertkit predict`, and a part of its answer.
    line: str
    answer: str


CASES = {
    "classification": Case(
        "run_classifier", "eval_accuracy", 0.9, "a good cat", '"label": "positive"'
    ),
    "question_answering": Case(
        "run_squad", "exact_match", 90, "Where? ||| the cat saw Oslo a dog", '"text": "Oslo"'
    ),
    "tagging": Case(
        "run_ner", "eval_f1", 0.95, "the Anna saw New York", '"label": "LOC", "text": "New York"'
    ),
    "multiple_choice": Case(
        "run_swag", "eval_accuracy", 0.9, "a film ||| the cat bad ||| the dog good", '"index": 1'
    ),
    "embedder": Case("run_embedder", "eval_neighbour_accuracy", 0.9, "a cat", '"embedding": ['),
    # The toy run is too short to learn. test_pretraining.py has one that does.
    "pretraining": Case("run_pretraining", "", 0, "the [MASK] is", '"token": '),
}

every_head = pytest.mark.parametrize("head", heads(), ids=lambda head: head.name)
every_fine_tuned_head = pytest.mark.parametrize(
    "head", [head for head in heads() if CASES[head.name].score], ids=lambda head: head.name
)


def test_no_two_tasks_share_a_name_or_a_scope():
    assert len({head.name for head in heads()}) == len(heads())
    assert len({head.scope for head in heads()}) == len(heads())
    assert len(task_commands()) == sum(len(task.COMMANDS) for task in TASKS)


@pytest.mark.parametrize("command", task_commands().values(), ids=task_commands())
def test_a_command_is_described_and_names_its_function(command):
    assert command.options_type.__doc__.partition("\n")[0].endswith(".")
    assert all(spec.help for spec in command.options_type.specs().values())
    [parameter] = inspect.signature(import_by_name(command.function)).parameters.values()
    assert parameter.annotation is command.options_type


@every_head
def test_its_predictor_is_public(head):
    predictor = import_by_name(head.predictor)
    assert issubclass(predictor, bertkit.Predictor)
    assert getattr(bertkit, predictor.__name__) is predictor
    assert issubclass(import_by_name(head.adapter), PredictionAdapter)


@every_head
def test_its_folder_says_what_it_holds(trained, head, capsys):
    folder = trained(CASES[head.name].script)
    metadata, weights = json.loads((folder / "bertkit.json").read_text()), read_weights(folder)
    assert (metadata["head"], metadata["global_step"]) == (head.name, weights["global_step"])
    assert (f"{head.scope}output_bias" in weights) == head.has_weights
    bertkit.run("info", folder)
    assert ["head", head.name] in map(str.split, capsys.readouterr().out.splitlines())


@every_head
def test_predict_answers_line_for_line(trained, head, tmp_path):
    case = CASES[head.name]
    files = {
        "input_file": write(tmp_path / "in", f"{case.line}\n\n"),
        "output_file": tmp_path / "out",
    }
    bertkit.run("predict", model=trained(case.script), **files)
    answer, blank = (tmp_path / "out").read_text().splitlines()
    assert case.answer in answer and blank == "{}"


@every_fine_tuned_head
def test_it_learns(trained, head):
    case = CASES[head.name]
    scores = read_results(trained(case.script) / "eval_results.txt")
    assert scores[case.score] > case.least
    assert all(map(math.isfinite, scores.values()))


@every_fine_tuned_head
def test_an_ensemble_of_the_stored_model_and_its_export_scores_as_the_run_did(
    trained, task_flags, head, tmp_path
):
    """The flags that shape the input are left out, so they must come from the model."""
    script = CASES[head.name].script
    run = trained(script)
    bertkit.run("export", model=run, format="huggingface", output_dir=tmp_path / "export")
    files = {name: value for name, value in task_flags[script].items() if name.endswith("_file")}
    models = [run, tmp_path / "export"] if head.has_weights else tmp_path / "export"
    flags = {"init_checkpoint": models, "output_dir": tmp_path / "again"}
    bertkit.run(script, **files, **flags, do_eval=True, do_predict=True)
    before, after = (read_results(f / "eval_results.txt") for f in (run, tmp_path / "again"))
    before = {name: value for name, value in before.items() if not name.endswith("_before")}
    if not head.has_weights:  # Only a model of ours knows its step.
        del before["global_step"], after["global_step"]
    assert after == pytest.approx(before, abs=1e-5)
    training_only = ("bert", "model.ckpt", "checkpoint", "vocab", "metrics", "events", ".")
    training_only += ("training_rows.bin",)
    for path in run.iterdir():
        assert path.name.startswith(training_only) or (tmp_path / "again" / path.name).exists()
