import contextlib
import gc
import signal
import sys
import weakref

import numpy as np
import pytest

import bertkit
from tests.support import refusal


@contextlib.contextmanager
def disk_that_holds(num_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (num_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    "format",
    ["huggingface", *(pytest.param(f, marks=pytest.mark.slow) for f in ("saved_model", "onnx"))],
)
def test_a_full_disk_is_named_and_leaves_no_export(pretrained, tmp_path, format):
    with disk_that_holds(30_000):
        message = refusal("export", model=pretrained, format=format, output_dir=tmp_path / "out")
    assert message.startswith(f"cannot write {tmp_path / 'out'}: ") and "too large" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_onnx_weights_past_the_limit_go_beside_the_model(pretrained, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.setattr("export.onnx_export._MAX_BYTES_INSIDE", 1000)
    expected = bertkit.load(pretrained).embed(["cat"], pooling="cls")
    ids = bertkit.load_tokenizer(pretrained).convert_tokens_to_ids(["[CLS]", "cat", "[SEP]"])
    arrays = {"input_ids": [ids], "input_mask": [[1] * 3], "segment_ids": [[0] * 3]}
    for quantize, tolerance in ((None, 1e-4), ("int8", 0.2)):
        folder = tmp_path / str(quantize)
        bertkit.run("export", model=pretrained, format="onnx", quantize=quantize, output_dir=folder)
        assert sorted(path.name for path in folder.glob("*onnx*")) == [
            "model.onnx",
            "model.onnx.data",
            "words.onnx",
            "words.onnx.data",
        ]
        assert len({path.stat().st_mode for path in folder.glob("*onnx*")}) == 1
        [vectors] = onnxruntime.InferenceSession(folder / "model.onnx").run(
            ["sequence_output"], {name: np.int32(rows) for name, rows in arrays.items()}
        )
        np.testing.assert_allclose(vectors[:, 0], expected, atol=tolerance)


@pytest.mark.slow
def test_a_saved_model_lists_its_labels_with_or_without_an_input(trained, tmp_path):
    import tensorflow as tf

    bertkit.run(
        "export", model=trained("run_classifier"), format="saved_model", output_dir=tmp_path
    )
    signatures = tf.saved_model.load(tmp_path).signatures
    labels = [b"negative", b"positive"]
    assert signatures["labels"]()["labels"].numpy().tolist() == labels
    # REST wants an input, and a row of each output for each of its rows.
    assert signatures["list_labels"](tf.constant([0, 0]))["labels"].numpy().tolist() == [labels] * 2


def test_what_needs_tensorflow_text_says_so_where_it_is_absent(toys, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    for message in (
        refusal("export", model=toys, format="saved_model_text", output_dir=tmp_path),
        refusal("build-vocab", input_file=toys / "corpus.txt", output_file=tmp_path / "vocab.txt"),
    ):
        assert "needs tensorflow-text" in message


def test_a_dropped_model_frees_its_weights(pretrained):
    from core.shared_options import LoadOptions
    from tasks.loading import load_backend, predictor_for

    backend = load_backend(LoadOptions.of(model=str(pretrained)))
    predictor_for(backend.model, backend).fill_mask("the [MASK]")
    memory = weakref.ref(backend.network.encoder.embeddings.words.value.handle)
    del backend
    gc.collect()
    assert memory() is None
