"""Hugging Face folders, written without transformers or TensorFlow."""

import json
import string

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from tests.support import CONFIG, FILLERS, NOUNS, TOKENS, write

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


_DISTILLED_NAMES = {
    "encoder.layer": "transformer.layer",
    "attention.self.query": "attention.q_lin",
    "attention.self.key": "attention.k_lin",
    "attention.self.value": "attention.v_lin",
    "attention.output.dense": "attention.out_lin",
    "attention.output.LayerNorm": "sa_layer_norm",
    "intermediate.dense": "ffn.lin1",
    "output.dense": "ffn.lin2",
    "output.LayerNorm": "output_layer_norm",
}


def write_relative(folder, family, padding=1):
    """`write_their_folder`'s encoder, as one of BERT's relatives stores it."""
    tensors = load_file(write_their_folder(folder) / "model.safetensors")
    tensors = {name.removeprefix("bert."): each for name, each in tensors.items()}
    # With gains near 0 it would hardly learn.
    tensors |= {k: 1 + each for k, each in tensors.items() if k.endswith("LayerNorm.weight")}
    segments = tensors.pop("embeddings.token_type_embeddings.weight")
    settings = json.loads((folder / "config.json").read_text()) | {"model_type": family}
    if family == "distilbert":
        for old, new in _DISTILLED_NAMES.items():
            tensors = {k.replace(old, new): v for k, v in tensors.items() if "pooler" not in k}
        settings = {"model_type": family, "dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 48}
        settings |= {"vocab_size": NEW + 8, "max_position_embeddings": 128}
    else:
        positions = "embeddings.position_embeddings.weight"
        tensors[positions] = np.pad(tensors[positions], ((padding + 1, 0), (0, 0)), "edge")
        tensors["embeddings.token_type_embeddings.weight"] = segments[:1]
        settings |= {"max_position_embeddings": 129 + padding, "pad_token_id": padding}
        settings["type_vocab_size"] = 1
        (folder / "vocab.txt").unlink()
        _toy_tokenizer(family).save(str(folder / "tokenizer.json"))
    write(folder / "config.json", json.dumps(settings))
    save_file(tensors, folder / "model.safetensors")
    return folder


def _toy_tokenizer(family):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    letters = [*string.ascii_lowercase, *"ABCLNOPWY.?"]
    if family == "roberta":
        words = ["cat", "dog", "the", "red", "good", "bad"]
        merges = [(f"Ġ{word[:n]}", word[n]) for word in words for n in range(len(word))]
        pieces = [*special, "Ġ", "Ã", "©", *letters, *map("".join, merges)]
        tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        pieces = [*special, "▁", *letters, *(f"▁{word}" for word in NOUNS + FILLERS)]
        tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    return tokenizer


def add_modules(folder, *modules, **files):
    """Makes it a sentence-transformers folder. Each module is its class's name and its config."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(modules, 1):
        listed.append({"path": f"{number}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        write(folder / f"{number}_{kind}/config.json", json.dumps(config))
    for name, content in {"modules": listed, **files}.items():
        write(folder / f"{name}.json", json.dumps(content))
    return folder
