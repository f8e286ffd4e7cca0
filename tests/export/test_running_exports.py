"""bertkit opens its own ONNX exports, scores them, and quantizes them."""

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
from export.onnx_export import quantize_file
from inference.evaluation import read_results
from inference.onnx_backend import batches_by_length, open_session
from tests.support import ROOT, python, refusal, reviews, write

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
    batches = list(batches_by_length(examples, 512, 16))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for own in ([lengths[index] for index in batch] for batch in batches):
        assert len(own) * max(own) - sum(own) <= 16


def test_onnx_runtimes_own_variable_sets_the_threads_unless_a_flag_does(onnx_export, monkeypatch):
    def threads(*flag):
        session = open_session(str(onnx_export("run_classifier") / "model.onnx"), *flag)
        return session.get_session_options().intra_op_num_threads

    monkeypatch.delenv("ORT_INTRA_OP_NUM_THREADS", raising=False)
    monkeypatch.setattr("inference.onnx_backend.available_cores", lambda: 3)
    assert threads() == 3
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "1")
    assert (threads(), threads(2)) == (0, 2)  # With 0, ONNX Runtime reads the variable.


def test_an_outlier_costs_only_its_own_token_any_precision(tmp_path):
    from onnx import TensorProto, helper, numpy_helper, save

    random = np.random.default_rng(0)
    table, kernel = random.standard_normal((2, 64, 64), np.float32)
    table[0], table[1, 0], kernel[:, 0] = 0, 3000, kernel[:, 0] * 1000
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["table", "ids"], ["x"]),
            helper.make_node("MatMul", ["x", "kernel"], ["y"]),
        ],
        "dense",
        [helper.make_tensor_value_info("ids", TensorProto.INT64, [None])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 64])],
        [numpy_helper.from_array(table, "table"), numpy_helper.from_array(kernel, "kernel")],
    )
    path = tmp_path / "model.onnx"
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    float_size = path.stat().st_size
    quantize_file(str(path))
    assert path.stat().st_size < float_size / 3
    session = open_session(str(path))
    [together] = session.run(None, {"ids": np.arange(64)})
    expected = (table @ kernel)[2:, 1:]
    assert np.linalg.norm(together[2:, 1:] - expected) < 0.02 * np.linalg.norm(expected)
    assert not together[0].any()
    np.testing.assert_array_equal(session.run(None, {"ids": [5]})[0][0], together[5])


@pytest.mark.parametrize("made_by", ["this version", "the release"])
def test_an_int8_result_does_not_depend_on_its_batch(onnx_export, tmp_path, made_by):
    folder = shutil.copytree(onnx_export("run_classifier"), tmp_path / "export")
    path = folder / "model.onnx"
    if made_by == "the release":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(path, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True)
    else:
        quantize_file(str(path))
    source = json.loads((folder / "source_weights.json").read_text())
    write(folder / "source_weights.json", json.dumps(source | {"int8": True}))
    model, inputs = bertkit.load(folder), [[text] for text, _ in reviews(64)]
    alone = np.concatenate([model.read([each])[0] for each in inputs])
    np.testing.assert_allclose(model.read(inputs)[0], alone, rtol=0, atol=1e-5)
    exact = bertkit.load(onnx_export("run_classifier")).read(inputs)[0]
    assert 0 < np.abs(alone - exact).max() < 0.05 * np.abs(exact).max()


@pytest.mark.slow
def test_a_text_export_that_would_lose_the_default_prompt_is_refused(trained, tmp_path):
    folder = shutil.copytree(trained("run_embedder"), tmp_path / "model")
    metadata = json.loads((folder / "bertkit.json").read_text())
    metadata["sentence"] |= {"prompts": {"query": "good "}, "default_prompt_name": "query"}
    write(folder / "bertkit.json", json.dumps(metadata))
    flags = {"model": folder, "format": "saved_model_text", "output_dir": tmp_path / "export"}
    assert "puts a prompt before it" in refusal("export", **flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "file", "metric"),
    [
        ("run_classifier", "dev.csv", "eval_accuracy"),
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


@pytest.mark.slow
def test_int8s_scores_say_that_their_rows_were_trained_on(trained, toys, tmp_path):
    flags = {"format": "onnx", "quantize": "int8", "eval_file": toys / "train.csv"}
    bertkit.run("export", model=trained("run_classifier"), **flags, output_dir=tmp_path)
    assert "trained on 320 of these 320 rows" in (tmp_path / "quantization.md").read_text()
    assert not list(tmp_path.rglob("training_rows.bin"))
