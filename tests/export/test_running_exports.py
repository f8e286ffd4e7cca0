"""bertkit opens its own ONNX exports, scores them, and rounds them with care."""

import collections
import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bertkit
from data.batches.examples import FIRST_TOKEN, Example
from export.quantization import worth_keeping
from inference.evaluation import read_results
from inference.onnx_backend import batches_by_length
from model_io import checkpoints
from tests.support import ROOT, python, read_weights, refusal, write

LONG = "the cat saw a dog and " * 12
CALLS = {
    "run_classifier": lambda model: model.predict(["a good cat", "bad", LONG, "", ("a", "good")]),
    "run_ner": lambda model: model.predict(["anna lives in new york", "", f"{LONG} boris oslo"]),
    "run_squad": lambda model: model.predict(["Where?"] * 2, [f"{LONG} Oslo {LONG}", "in Lima"]),
    "run_swag": lambda model: model.predict(
        ["a", "the film"], [["bad", "a good dog"], list("abc")]
    ),
    "run_pretraining": lambda model: [
        model.fill_mask(["the [MASK] is [MASK]", f"{LONG * 2} [MASK]"]),
        model.embed(["a cat", LONG]),
    ],
    "run_embedder": lambda model: [
        model.embed(["a cat", LONG, ""]),
        model.embed(["a cat", LONG], "max"),
        model.rank("good", ["a good cat", "bad"]),
    ],
}


def leaves(value):
    if dataclasses.is_dataclass(value):
        value = dataclasses.astuple(value)
    if isinstance(value, dict):
        value = list(value.items())
    is_nested = isinstance(value, list | tuple | np.ndarray)
    return [leaf for each in value for leaf in leaves(each)] if is_nested else [value]


@pytest.mark.parametrize(
    "script",
    [pytest.param(each, marks=[] if "class" in each else pytest.mark.slow) for each in CALLS],
)
def test_an_export_gives_the_results_of_its_model(trained, onnx_export, script):
    model, export = bertkit.load(trained(script)), bertkit.load(onnx_export(script))
    assert type(export) is type(model)
    assert leaves(CALLS[script](export)) == pytest.approx(leaves(CALLS[script](model)), abs=1e-4)


@pytest.mark.slow
def test_an_export_reads_long_texts_in_windows_as_its_model_does(trained, tmp_path):
    folder = shutil.copytree(trained("run_classifier"), tmp_path / "model")
    metadata = json.loads((folder / "bertkit.json").read_text())
    metadata["input_settings"]["long_text"] = "windows"
    write(folder / "bertkit.json", json.dumps(metadata))
    bertkit.run("export", model=folder, format="onnx", output_dir=tmp_path / "export")
    names = (trained("run_classifier"), folder, tmp_path / "export")
    cut, whole, found = (bertkit.load(name).predict(LONG + "good " * 40).scores for name in names)
    assert found == pytest.approx(whole, abs=1e-4) and found != pytest.approx(cut, abs=1e-2)


def test_an_export_predicts_with_the_serving_requirements_alone(onnx_export):
    absent = [
        "tensorflow",
        "keras",
        "sklearn",
        "matplotlib",
        "onnx",
        "pyarrow",
        "jinja2",
        "huggingface_hub",
    ]
    assert not set(absent) & set(
        re.findall(r"^\w+", (ROOT / "requirements-serve.txt").read_text(), re.M)
    )
    program = f"""
import sys
sys.modules |= dict.fromkeys({absent})
import bertkit, apps.serve.app
print(bertkit.load(sys.argv[1]).predict("a bad cat").label)
bertkit.main(["predict", "--model", sys.argv[1], "a good cat"])
"""
    first, second = python(program, onnx_export("run_classifier")).splitlines()
    assert (first, json.loads(second)["label"]) == ("negative", "positive")


def test_a_script_scores_an_export_and_does_not_train_it(trained, onnx_export, toys, tmp_path):
    flags = {"init_checkpoint": onnx_export("run_classifier"), "output_dir": tmp_path}
    scores = bertkit.run("run_classifier", **flags, do_eval=True, eval_file=toys / "dev.csv")
    expected = read_results(trained("run_classifier") / "eval_results.txt")
    assert scores["eval_loss"] == pytest.approx(expected["eval_loss"], abs=1e-4)
    message = refusal("run_classifier", **flags, do_train=True, train_file=toys / "train.csv")
    assert "is an ONNX export" in message


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("bertkit.json", None, "Export its model again"),
        ("source_weights.json", None, "which earlier versions did not write"),
        ("source_weights.json", "{}", "is damaged"),
        ("model.onnx", "not a model", "is damaged"),
    ],
)
def test_an_old_or_damaged_export_says_so(onnx_export, tmp_path, file, content, message):
    folder = shutil.copytree(onnx_export("run_classifier"), tmp_path / "export")
    (folder / file).unlink() if content is None else write(folder / file, content)
    with pytest.raises(bertkit.InputError, match=message):
        bertkit.load(folder)


def test_a_classifiers_export_says_that_it_has_no_vectors(onnx_export):
    with pytest.raises(bertkit.InputError, match="has only its head's outputs"):
        bertkit.load(onnx_export("run_classifier")).embed("a cat")


@pytest.mark.slow
@pytest.mark.parametrize(("form", "kernel"), [("tanh", "Gelu"), ("erf", "Gelu")])
def test_onnx_runtime_fuses_the_gelu_and_the_norms(trained, tmp_path, form, kernel):
    import onnx
    import onnxruntime

    config = write(tmp_path / "config.json", json.dumps({"gelu_form": form}))
    flags = {"bert_config_file": config, "format": "onnx", "output_dir": tmp_path / "export"}
    bertkit.run("export", model=trained("run_classifier"), **flags)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "export/model.onnx", options)
    kinds = collections.Counter(
        each.op_type for each in onnx.load(tmp_path / "fused.onnx").graph.node
    )
    assert sum(kinds[kind] for kind in kinds if kind.endswith(kernel)) == 1
    assert sum(kinds[kind] for kind in kinds if kind.endswith("LayerNormalization")) == 3


@given(st.lists(st.integers(1, 600), max_size=60))
def test_batches_hold_every_example_once_and_little_padding(lengths):
    examples = [Example(np.zeros(n), np.zeros(n), FIRST_TOKEN) for n in lengths]
    batches = list(batches_by_length(examples))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for own in ([lengths[index] for index in batch] for batch in batches):
        assert len(own) * max(own) - sum(own) <= 16


def test_only_a_few_unusually_harmful_layers_stay_in_float():
    sizes = dict.fromkeys("abcdefghijklmn", 10)
    even = dict.fromkeys(sizes, 1.0)
    assert worth_keeping(even, sizes) == []
    assert worth_keeping(even | {"c": 50, "f": 90, "k": 20}, sizes) == ["f", "c"]


@pytest.mark.slow
def test_int8_keeps_the_layer_whose_input_has_an_outlier(trained, toys, tmp_path, capsys):
    """One unit of the feed-forward layer is huge and unused, which changes nothing in float."""
    folder = shutil.copytree(trained("run_classifier"), tmp_path / "model")
    weights, layer = read_weights(folder), "bert/encoder/layer_0/"
    weights[f"{layer}intermediate/dense/bias"][0] = 3000
    weights[f"{layer}output/dense/kernel"][0] = 0
    checkpoints.save(str(folder / "bert_model.ckpt"), weights)
    flags = {"model": folder, "format": "onnx", "quantize": "int8"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("export.quantization._MAX_IN_FLOAT", 0.25)  # It has one layer.
        scores = bertkit.run(
            "export", **flags, eval_file=toys / "dev.csv", output_dir=tmp_path / "a"
        )
    assert "chosen on 6 rows, and the scores are on the other 35" in capsys.readouterr().out
    assert scores["eval_accuracy"] == scores["eval_accuracy_before"] > 0.9
    bertkit.run("export", **flags, output_dir=tmp_path / "b")
    exact, careful, plain = (
        np.log(
            [each.scores["positive"] for each in bertkit.load(name).predict(["a bad cat", "good"])]
        )
        for name in (folder, tmp_path / "a", tmp_path / "b")
    )
    assert np.abs(careful - exact).max() < np.abs(plain - exact).max() / 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "file", "metric"),
    [
        ("run_ner", "dev.txt", "eval_f1"),
        ("run_squad", "dev.json", "f1"),
        ("run_swag", "swag-dev.csv", "eval_accuracy"),
        ("run_embedder", "dev.csv", "eval_neighbour_accuracy"),
    ],
)
def test_int8_is_scored_for_every_task(trained, toys, tmp_path, script, file, metric):
    flags = {"format": "onnx", "quantize": "int8", "eval_file": toys / file, "output_dir": tmp_path}
    scores = bertkit.run("export", model=trained(script), **flags)
    assert scores[metric] == pytest.approx(scores[f"{metric}_before"], rel=0.06)
    assert scores[metric] > 0.8 and "int8" in (tmp_path / "quantization.md").read_text()
