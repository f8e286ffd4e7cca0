"""Hugging Face folders, written without transformers or TensorFlow."""

import json
import string

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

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
_MPNET_NAMES = {
    "self.query": "attn.q",
    "self.key": "attn.k",
    "self.value": "attn.v",
    "attention.output.dense": "attention.attn.o",
    "attention.output.LayerNorm": "attention.LayerNorm",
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
        tensors = {
            k: v for k, v in _renamed(tensors, _DISTILLED_NAMES).items() if "pooler" not in k
        }
        settings = {"model_type": family, "dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 48}
        settings |= {"vocab_size": NEW + 8, "max_position_embeddings": 128}
    elif family.startswith("electra"):
        tensors = {name: each for name, each in tensors.items() if "pooler" not in name}
        tensors["embeddings.token_type_embeddings.weight"] = segments
        settings |= {"model_type": "electra", "embedding_size": settings["hidden_size"]}
        if family == "electra-small":
            tensors, settings["embedding_size"] = _with_narrow_embeddings(tensors, 21), 21
    elif family == "modernbert":
        tensors = _modernbert_tensors()
        settings |= {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8}
        settings |= {"classifier_pooling": "mean", "local_rope_theta": 100.0, "pad_token_id": 1}
    else:
        positions = "embeddings.position_embeddings.weight"
        tensors[positions] = np.pad(tensors[positions], ((padding + 1, 0), (0, 0)), "edge")
        tensors["embeddings.token_type_embeddings.weight"] = segments[:1]
        settings |= {"max_position_embeddings": 129 + padding, "pad_token_id": padding}
        settings["type_vocab_size"] = 1
    if family == "mpnet":
        tensors = {k: v for k, v in _renamed(tensors, _MPNET_NAMES).items() if "type" not in k}
        bias = np.random.default_rng(1).standard_normal((32, 2), np.float32)
        tensors["encoder.relative_attention_bias.weight"] = bias
        write(folder / "tokenizer_config.json", json.dumps({"tokenizer_class": "MPNetTokenizer"}))
    if family == "modernbert":
        names = {"model_input_names": ["input_ids", "attention_mask"], "pad_token": "<pad>"}
        names["tokenizer_class"] = "PreTrainedTokenizerFast"
        write(folder / "tokenizer_config.json", json.dumps(names))
    if family not in ("distilbert", "electra", "electra-small"):
        (folder / "vocab.txt").unlink()
        _toy_tokenizer(family).save(str(folder / "tokenizer.json"))
    write(folder / "config.json", json.dumps(settings))
    save_file(tensors, folder / "model.safetensors")
    return folder


def _renamed(tensors, names):
    for old, new in names.items():
        tensors = {name.replace(old, new): each for name, each in tensors.items()}
    return tensors


def _with_narrow_embeddings(tensors, size):
    rng = np.random.default_rng(1)
    narrow = {k: each[..., :size].copy() for k, each in tensors.items() if "embeddings" in k}
    for name, shape in (("weight", (32, size)), ("bias", 32)):
        narrow[f"embeddings_project.{name}"] = np.float32(rng.normal(0, 0.2, shape))
    return tensors | narrow


def _modernbert_tensors():
    matrices = {"attn.Wqkv": (96, 32), "attn.Wo": (32, 32), "mlp.Wi": (96, 32), "mlp.Wo": (32, 48)}
    shapes = {f"layers.{n}.{name}": shape for n in range(3) for name, shape in matrices.items()}
    shapes["embeddings.tok_embeddings"] = (NEW + 8, 32)
    norms = ["embeddings.norm", "final_norm", "layers.1.attn_norm", "layers.2.attn_norm"]
    norms += [f"layers.{n}.mlp_norm" for n in range(3)]
    rng = np.random.default_rng(0)
    tensors = {name: rng.normal(0, 0.15, shape) for name, shape in shapes.items()}
    tensors |= {name: rng.normal(1, 0.1, 32) for name in norms}
    return {f"{name}.weight": np.float32(each) for name, each in tensors.items()}


def _toy_tokenizer(family):
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    letters = [*string.ascii_lowercase, *"ABCLNOPWY.?"]
    if family == "mpnet":
        pieces = [*special, *TOKENS[3:]]
        ids = {piece: n for n, piece in enumerate(pieces)}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    elif family in ("roberta", "modernbert"):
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
