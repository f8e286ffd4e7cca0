"""Each export is loaded by its real consumer, and compared with the predictor or the encoder."""

import functools
import json
import os

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import bertkit
from data.batches.examples import TextEncoder
from export import saved_model_export
from export.graph_tokenizer import GraphTokenizer
from tests.released.frozen import SURFACE, breaks
from tests.released.usage import export_interface
from tests.support import python, read_weights, refusal, write

SCRIPTS = ["run_classifier", "run_ner", "run_squad", "run_swag", "run_pretraining"]
SCOPES = dict(
    zip(SCRIPTS, ["", "cls/tagging/", "cls/squad/", "cls/multiple_choice/"], strict=False)
)
INPUTS = {
    "input_ids": [[4, 9, 12, 5, 30, 31, 5], [4, 17, 5, 0, 0, 0, 0]],
    "input_mask": [[1] * 7, [1, 1, 1, 0, 0, 0, 0]],
    "segment_ids": [[0, 0, 0, 0, 1, 1, 1], [0] * 7],
}
ARRAYS = {name: np.array(values, np.int32) for name, values in INPUTS.items()}

SERVE_TEXT = """
import json, sys, tensorflow as tf, tensorflow_text
signatures = tf.saved_model.load(sys.argv[1]).signatures
outputs = signatures["serving_default"](text=tf.constant(sys.argv[2:]))
assert not {"bertkit", "modeling"} & sys.modules.keys()
print(json.dumps([outputs["probabilities"].numpy().tolist(), list(map(bytes.decode,
    [*outputs["label"].numpy(), *signatures["labels"]()["labels"].numpy()]))]))
"""
TRANSFORMERS = """
import json, sys, torch, transformers as t
ids, mask, segments = map(torch.tensor, json.loads(sys.argv[1]).values())
results = {}
for name, folder in json.loads(sys.argv[2]).items():
    model, report = getattr(t, name).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], report
    shaped = (lambda x: x[None]) if "Choice" in name else (lambda x: x)
    outputs = model(shaped(ids), shaped(mask), shaped(segments))
    results[name] = (torch.stack(outputs[:2], -1) if "Question" in name else outputs[0]).tolist()
    tokenizer = t.AutoTokenizer.from_pretrained(folder)
    assert tokenizer.tokenize("The Cáts") == ["the", "cat", "##s"]
    if "Sequence" in name:
        results["classify"] = t.pipeline("text-classification", folder)("a good cat")[0]["label"]
    if "Token" in name:
        results["tag"] = t.pipeline("token-classification", folder)("the anna")[0]["entity"]
    if "Masked" in name:
        results["fill"] = t.pipeline("fill-mask", folder)("the [MASK] is")[0]["score"]
print(json.dumps(results))
"""


def export(model, format, folder, **flags):
    bertkit.run("export", model=model, format=format, output_dir=folder, **flags)
    return str(folder)


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    @functools.cache
    def folder_of(script, format):
        return export(trained(script), format, tmp_path_factory.mktemp(format))

    return folder_of


def expected_outputs(folder, script):
    """From the Keras encoder and the stored head, without the export's code."""
    outputs, weights = bertkit.load_encoder(folder)(ARRAYS), read_weights(folder)
    if script not in SCOPES:
        return np.array(outputs["sequence_output"])
    hidden = outputs["pooled_output" if script in SCRIPTS[::3] else "sequence_output"]
    kernel, bias = (weights[f"{SCOPES[script]}output_{name}"] for name in ("weights", "bias"))
    return np.array(hidden) @ kernel.T + bias


def assert_close(found, expected):
    found = np.reshape(found, expected.shape)
    real = ARRAYS["input_mask"] > 0 if expected.ndim == 3 else slice(None)
    np.testing.assert_allclose(found[real], expected[real], atol=1e-4)


def run_onnx(folder):
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, ARRAYS), strict=True))


@pytest.mark.parametrize("format", ["saved_model", "onnx"])
@pytest.mark.parametrize(
    "script", [SCRIPTS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in SCRIPTS[1:])]
)
def test_an_export_on_ids_gives_the_models_outputs(trained, exported, script, format):
    folder = exported(script, format)
    if format == "onnx":
        outputs = run_onnx(folder)
    else:
        outputs = tf.saved_model.load(folder).signatures["serving_default"](**ARRAYS)
    if script == "run_squad":
        outputs["logits"] = np.stack([outputs["start_logits"], outputs["end_logits"]], -1)
    found = outputs["logits" if script in SCOPES else "sequence_output"]
    assert_close(found, expected_outputs(trained(script), script))


@pytest.mark.parametrize(
    ("script", "format"),
    [
        pytest.param(script, format, marks=[] if script == SCRIPTS[0] else pytest.mark.slow)
        for script, formats in SURFACE["exports"].items()
        for format in formats
    ],
)
def test_an_export_keeps_the_released_signatures(exported, script, format):
    interface = export_interface(exported(script, format))
    assert breaks(SURFACE["exports"][script][format], interface) == []


def test_int8_is_smaller_and_close(trained, exported, tmp_path):
    exact = exported("run_classifier", "onnx")
    small = export(trained("run_classifier"), "onnx", tmp_path, quantize="int8")
    np.testing.assert_allclose(*(run_onnx(f)["probabilities"] for f in (exact, small)), atol=0.05)
    assert os.path.getsize(f"{small}/model.onnx") < os.path.getsize(f"{exact}/model.onnx")


def test_an_export_on_text_agrees_with_the_predictor(trained, exported):
    texts, pairs = ["A GOOD cát!", "a bad dog " * 30], ["", "the cat"]
    signatures = tf.saved_model.load(exported("run_classifier", "saved_model_text")).signatures
    classifier = bertkit.load(trained("run_classifier"))
    for found, expected in (
        (signatures["text"](text=tf.constant(texts)), classifier.predict(texts)),
        (
            signatures["pair"](text=tf.constant(texts), text_pair=tf.constant(pairs)),
            classifier.predict(texts, pairs),
        ),
    ):
        probabilities = [list(each.scores.values()) for each in expected]
        np.testing.assert_allclose(found["probabilities"], probabilities, atol=1e-4)


@pytest.mark.slow
def test_an_export_on_text_serves_in_a_process_without_bertkit(trained, exported, tmp_path):
    texts = ["A GOOD cát!", "a bad dog " * 30]
    folder = exported("run_classifier", "saved_model_text")
    probabilities, labels = json.loads(python(SERVE_TEXT, folder, *texts, cwd=tmp_path))
    expected = bertkit.load(trained("run_classifier")).predict(texts)
    np.testing.assert_allclose(
        probabilities, [list(e.scores.values()) for e in expected], atol=1e-4
    )
    assert labels == [*(each.label for each in expected), "negative", "positive"]


@pytest.mark.slow
def test_transformers_loads_every_task_and_agrees(trained, peers, tmp_path):
    kinds = ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MultipleChoice"]
    classes = dict(zip([*(f"AutoModelFor{k}" for k in kinds), "AutoModel"], SCRIPTS, strict=True))
    folders = {name: export(trained(s), "huggingface", tmp_path / s) for name, s in classes.items()}
    folders["AutoModelForMaskedLM"] = folders["AutoModel"]
    arguments = map(json.dumps, (INPUTS, folders))
    results = json.loads(python(TRANSFORMERS, *arguments, interpreter=peers))
    for name, script in classes.items():
        assert_close(results[name], expected_outputs(trained(script), script))
    assert (results["classify"], results["tag"]) == ("positive", "B-PER")
    [guess] = bertkit.load(trained("run_pretraining")).fill_mask("the [MASK] is", top_k=1)
    assert results["fill"] == pytest.approx(guess.score, abs=1e-5)


def test_an_export_that_differs_is_not_kept(trained, tmp_path, monkeypatch):
    outputs = saved_model_export.padded_outputs
    monkeypatch.setattr(
        saved_model_export, "padded_outputs", lambda *a: {"logits": outputs(*a)["logits"] + 1e-3}
    )
    flags = {"model": trained("run_classifier"), "format": "saved_model"}
    assert "was not kept" in refusal("export", **flags, output_dir=tmp_path / "export")
    assert not list(tmp_path.iterdir())
    write(tmp_path / "mine.txt", "mine")
    assert "is not empty" in refusal("export", **flags, output_dir=tmp_path)


@pytest.fixture(scope="module")
def graph_tokenizers(tokenizer):
    return {name: GraphTokenizer(tokenizer, 12, name != "head") for name in ("head", "head_tail")}


TEXT = st.text("cat DOG#éİß中\t\u0301\u200b\u2028.≠", max_size=20)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3), st.sampled_from(["head", "head_tail"])
)
def test_the_graph_lays_out_pairs_as_training_does(tokenizer, graph_tokenizers, pairs, long_text):
    inputs = graph_tokenizers[long_text].inputs(*map(tf.constant, zip(*pairs, strict=True)))
    for row, pair in enumerate(pairs):
        [example] = TextEncoder(tokenizer, 12, long_text)(pair)
        ids, mask, segments = (inputs[name][row].numpy() for name in INPUTS)
        assert ids[mask > 0].tolist() == example.token_ids.tolist()
        assert segments[mask > 0].tolist() == example.segment_ids.tolist()


@pytest.mark.parametrize("casing", ["uncased", "cased"])
def test_the_graph_tokenizes_all_of_wikipedia_as_training_does(shared, released_tiny, hub, casing):
    model = released_tiny if casing == "uncased" else hub("google-bert/bert-base-cased")
    tokenizer = bertkit.load_tokenizer(model)
    lines = (shared / "data/wikipedia/sentences.txt").read_text().split("\n")
    lines += ["é" * 200, "é" * 201]
    found = GraphTokenizer(tokenizer, 128, False).encode(tf.constant(lines)).to_list()
    assert [
        line for line, ids in zip(lines, found, strict=True) if ids != tokenizer.encode(line)
    ] == []
