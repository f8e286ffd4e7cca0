"""A large model's step on a CPU is compiled in pieces. Here a small one's is."""

import numpy as np
import pytest
import tensorflow as tf

import bertkit
from core.shared_options import LoadOptions
from data.batches.examples import Example
from devices import replicas as devices
from modeling.dropout import subkey
from modeling.encoder import Encoder
from modeling.pieces import compiling_pieces
from tasks.loading import load_backend
from tests.support import CONFIG, largest_difference, read_weights, write_config

DROPOUT = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}


@pytest.fixture
def train(pretraining_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "MIN_IN_PIECES", 0)
    config = write_config(tmp_path / "config.json", num_hidden_layers=2, **DROPOUT)

    def run(name, **flags):
        flags = pretraining_flags | {"bert_config_file": config, "xla": "on"} | flags
        bertkit.run("run_pretraining", **flags, output_dir=tmp_path / name)
        return read_weights(tmp_path / name)

    return run


@pytest.mark.parametrize(
    ("flags", "tolerance"),
    [
        ({"gradient_accumulation_steps": 2}, 1e-5),
        pytest.param(
            {"optimizer": "muon", "recompute_activations": 1}, 1e-4, marks=pytest.mark.slow
        ),
        pytest.param({"precision": "bfloat16", "optimizer": "adamw"}, 1e-2, marks=pytest.mark.slow),
        pytest.param({"precision": "float16", "optimizer": "adamw"}, 1e-2, marks=pytest.mark.slow),
    ],
    ids=["passes", "recomputation", "bfloat16", "float16"],
)
def test_pieces_learn_what_the_plain_graph_does(train, flags, tolerance):
    plain = train("plain", **flags, xla="off")
    assert largest_difference(train("pieces", **flags), plain) < tolerance


@pytest.mark.slow
def test_pieces_resume_bit_for_bit(train):
    train("resumed", stop_at_step=3)
    assert largest_difference(train("resumed"), train("unbroken")) == 0


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16"])
def test_more_layers_compile_no_more_and_have_the_plain_gradient(precision):
    def traced(num_layers, in_pieces):
        config = bertkit.BertConfig(**CONFIG | DROPOUT | {"num_hidden_layers": num_layers})
        encoder = encoders.setdefault(num_layers, Encoder(config, dtype=precision))

        def gradient():
            ids = tf.range(1, 9)[None]
            rows = {"token_ids": ids, "position_ids": ids, "segment_ids": ids * 0}
            with compiling_pieces(in_pieces), tf.GradientTape() as tape:
                hidden = encoder(rows | {"sequence_ids": 1 + ids // 5}, key=subkey(1, 2))[-1]
                loss = tf.reduce_sum(hidden[:, 0])
            return tape.gradient(loss, encoder.stack[0].attention.value.kernel)

        return tf.function(gradient, autograph=False).get_concrete_function()

    def num_compiled(function):
        library = function.graph.as_graph_def().library.function
        return sum(each.attr["_XlaMustCompile"].b for each in library)

    encoders = {}
    assert 0 < num_compiled(traced(1, True)) == num_compiled(pieces := traced(3, True))
    expected = traced(3, False)()
    share = 1e-4 if precision == "float32" else 0.05
    assert tf.norm(pieces() - expected) < share * tf.norm(expected)


def test_pieces_predict_what_the_plain_graph_does(pretrained, monkeypatch):
    monkeypatch.setattr(devices, "MIN_IN_PIECES", 0)
    examples = [Example(np.arange(4, n), np.zeros(n - 4), np.arange(2)) for n in (7, 12, 30)]
    plain, in_pieces = (
        load_backend(LoadOptions.of(model=str(pretrained)), xla).outputs(examples)
        for xla in ("off", "on")
    )
    assert np.abs(np.subtract(plain, in_pieces)).max() < 1e-5
