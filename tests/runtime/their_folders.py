"""Hugging Face folders, written without transformers or TensorFlow."""

import json

import numpy as np
from safetensors.numpy import save_file

from tests.support import CONFIG, TOKENS, write

PIECES = [*TOKENS, "cafe", "café", "##文"]
# The first id past the word pieces.
NEW = len(PIECES)


def write_their_folder(folder, config=None, bias=None, **tokenizer_files):
    """With a `bias`, a classifier whose logits are that for any text. 8 tokens may be added."""
    settings = CONFIG | {"model_type": "bert", "vocab_size": NEW + 8}
    hidden, inner = settings["hidden_size"], settings["intermediate_size"]
    shapes = {
        "embeddings.word_embeddings.weight": (settings["vocab_size"], hidden),
        "embeddings.position_embeddings.weight": (settings["max_position_embeddings"], hidden),
        "embeddings.token_type_embeddings.weight": (2, hidden),
    }
    layer = "encoder.layer.0."
    square = [f"{layer}attention.{n}" for n in ("self.query", "self.key", "self.value")]
    layers = dict.fromkeys(
        [*square, f"{layer}attention.output.dense", "pooler.dense"], (hidden,) * 2
    )
    layers[f"{layer}intermediate.dense"] = (inner, hidden)
    layers[f"{layer}output.dense"] = (hidden, inner)
    for scope in ("embeddings", f"{layer}attention.output", f"{layer}output"):
        layers[f"{scope}.LayerNorm"] = (hidden,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    tensors = {f"bert.{name}": rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    if bias:
        settings["architectures"] = ["BertForSequenceClassification"]
        tensors |= {"classifier.weight": np.zeros((len(bias), hidden)), "classifier.bias": bias}
    write(folder / "config.json", json.dumps(settings | (config or {})))
    write(folder / "vocab.txt", "\n".join(PIECES) + "\n")
    save_file({n: np.float32(each) for n, each in tensors.items()}, folder / "model.safetensors")
    for name, content in tokenizer_files.items():
        write(folder / f"{name}.json", json.dumps(content))
    return folder
