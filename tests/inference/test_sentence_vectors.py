import numpy as np
import pytest
from safetensors.numpy import save_file

import bertkit
from model_io.stored_model import open_model
from tests.support import write
from tests.their_folders import add_modules, write_their_folder

MEAN = ("Pooling", {"pooling_mode_mean_tokens": True})


def test_a_model_has_its_own_vector_and_its_exports_do_too(tmp_path):
    folder = add_modules(
        write_their_folder(tmp_path / "model"),
        ("Pooling", {"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}),
        ("Dense", {"out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}),
        ("Normalize", {}),
        sentence_bert_config={"max_seq_length": 6},
        config_sentence_transformers={"prompts": {"passage": "the "}},
    )
    kernel, bias = np.random.default_rng(0).normal(size=(5, 64)), np.arange(5) / 9
    tensors = {"linear.weight": np.float32(kernel), "linear.bias": np.float32(bias)}
    save_file(tensors, folder / "2_Dense/model.safetensors")
    model = bertkit.load(folder)
    pooled = np.concatenate([model.embed("the cat saw a", each) for each in ("cls", "max")])
    expected = np.tanh(kernel @ pooled + bias)
    expected /= np.linalg.norm(expected)
    assert model.embed(["cat saw a dog", "a"], role="document")[0] == pytest.approx(
        expected, abs=1e-5
    )
    assert model.embed([]).shape == (0, 5)
    assert np.abs(model.embed("the cat saw a dog", "cls") - pooled[:32]).max() > 1e-5

    for format in ("huggingface", "onnx"):
        bertkit.run("export", model=folder, format=format, output_dir=tmp_path / format)
    again = bertkit.load(tmp_path / "huggingface").embed("cat saw a dog", role="document")
    assert again == pytest.approx(expected, abs=1e-5)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "onnx/model.onnx")
    ids = np.int32([[4, *model.tokenizer.encode("the cat saw a"), 5, 0]])
    inputs = {"input_ids": ids, "input_mask": np.sign(ids), "segment_ids": 0 * ids}
    assert session.run(None, inputs)[-1][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("modules", "named"),
    [
        ([MEAN, ("LayerNorm", {})], "the module LayerNorm"),
        ([("WordWeights", {}), MEAN], "the module WordWeights"),
        ([MEAN, ("Normalize", {}), ("Dense", {})], "the module Normalize in that place"),
        (
            [MEAN, ("Normalize", {"module_input_name": "token_embeddings"})],
            "the module Normalize on other features than sentence_embedding",
        ),
        ([("Pooling", {"pooling_mode": "median"})], "the pooling median"),
        ([MEAN, ("Dense", {"activation_function": "mine.Tanh"})], "the activation mine.Tanh"),
        ([MEAN, ("Dense", {"out_features": 2})], "2_Dense without a model.safetensors"),
    ],
)
def test_what_is_not_run_is_named(tmp_path, modules, named):
    folder = add_modules(write_their_folder(tmp_path), *modules)
    assert open_model(str(folder)).metadata.sentence.unsupported == named


def test_such_a_model_refuses_only_its_own_vector(tmp_path):
    model = bertkit.load(add_modules(write_their_folder(tmp_path), MEAN, ("LSTM", {})))
    assert model.embed("cat", "mean").shape == (32,)
    with pytest.raises(bertkit.InputError, match="needs the module LSTM"):
        model.embed("cat")


def test_the_encoder_may_lie_in_a_folder_of_its_own(tmp_path):
    write_their_folder(tmp_path / "0_Transformer", sentence_bert_config={"max_seq_length": 9})
    listed = add_modules(tmp_path, ("Pooling", {"pooling_mode": "cls"})) / "modules.json"
    write(listed, listed.read_text().replace('""', '"0_Transformer"'))
    sentence = open_model(str(tmp_path)).metadata.sentence
    assert (sentence.pooling, sentence.max_seq_length) == (("cls",), 9)
