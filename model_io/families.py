"""transformers' names for the weights and settings of BERT and its relatives.

Reading and exporting use the same tables. A new relative is one more row of FAMILIES.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from core.errors import InputError, listing
from model_io.checkpoints import POSITIONS, SEGMENTS, WORD_EMBEDDINGS
from modeling.config import MODERNBERT_SETTINGS, BertConfig

POOLER = "bert/pooler/dense"
MASKED_LM_BIAS = "cls/predictions/output_bias"
# Their masked-LM decoder. Ours is the word embeddings, with the bias above.
DECODER, DECODER_BIAS = "cls/predictions/decoder/weight", "cls/predictions/decoder/bias"
_TRANSFORM = "cls/predictions/transform/"
_LAYER = "bert/encoder/layer_{n}/"
_MAX_ENGLISH_VOCAB_SIZE = 200_000
_MAX_SHORT_LENGTH = 1024

# The settings that they share with bert_config.json, with their defaults.
_SETTINGS = {
    "hidden_act": "gelu",
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "initializer_range": 0.02,
    "layer_norm_eps": 1e-12,
}
# Their names for each gelu_form. An export has the first.
_GELUS = {"erf": ("gelu", "gelu_python"), "tanh": ("gelu_pytorch_tanh", "gelu_new", "gelu_fast")}

# From our name to theirs. A row is one tensor if theirs ends in .weight or .bias, else a layer.
Names = Mapping[str, str]


class Family(NamedTuple):
    """One of transformers' model types."""

    class_prefix: str
    # What the encoder's names start with in a model that has a head.
    weight_prefix: str
    encoder: Names
    heads: Names
    # The rows that replace others in its sequence classifier.
    classifier: Mapping[str, str] = {}
    # Their name for a setting, where it differs. None if they have no such setting.
    settings: Mapping[str, str | None] = {}
    # Their defaults where they are not BERT's, and the settings that only this family has.
    defaults: Mapping[str, Any] = {}
    # The only values of these settings that we follow, which are also their defaults.
    required: Mapping[str, Any] = {}
    # Their name for one of BERT's output layers, where it differs.
    output_layers: Mapping[str, str] = {}
    # Whether its position embeddings have unused rows, up to and including the padding's id.
    skips_positions: bool = False
    # Whether its masked-LM head has the exact GELU, whatever hidden_act is.
    has_fixed_head_activation: bool = False

    def class_name(self, berts: str) -> str:
        return self.class_prefix + berts.removeprefix("Bert")

    def output_layer(self, berts: str) -> str:
        return self.output_layers.get(berts, berts)

    def tensor_names(
        self, layers: Iterable[int], output_layers: Names, is_classifier: bool, prefix: str = ""
    ) -> dict[str, str]:
        """Maps our name of each tensor to theirs. `output_layers` has their layer for a scope."""
        rows = {
            ours.format(n=n): prefix + theirs.format(n=n)
            for n in {0, *layers}
            for ours, theirs in self.encoder.items()
        }
        rows |= self.heads
        for scope, layer in output_layers.items():
            rows |= _output_layer(scope, layer)
        if is_classifier:
            rows |= self.classifier
        names = {}
        for ours, theirs in rows.items():
            if theirs.endswith((".weight", ".bias")):
                names[ours] = theirs
            else:
                weight, bias = ("gamma", "beta") if "LayerNorm" in ours else ("kernel", "bias")
                names |= {
                    f"{ours}/{weight}": f"{theirs}.weight",
                    f"{ours}/{bias}": f"{theirs}.bias",
                }
        return names

    def unused_positions(self, theirs: Mapping[str, Any]) -> int:
        """Counts the rows that we leave out, so that every model's positions start at 0."""
        if not self.skips_positions:
            return 0
        padding = theirs.get("pad_token_id")
        return (padding if isinstance(padding, int) else 1) + 1

    def our_settings(self, theirs: Mapping[str, Any]) -> dict[str, Any]:
        """Translates their config.json into the contents of a bert_config.json."""
        theirs = _in_older_form(theirs)
        settings = {
            ours: theirs.get(self.settings.get(ours, ours) or "", default)
            for ours, default in {**_SETTINGS, **self.defaults}.items()
        }
        if self.skips_positions:
            settings["max_position_embeddings"] -= self.unused_positions(theirs)
        if settings.get("embedding_size") == settings["hidden_size"]:
            del settings["embedding_size"]
        settings["gelu_form"] = "erf"
        for form, names in _GELUS.items():
            if settings["hidden_act"] in names:
                settings |= {"hidden_act": "gelu", "gelu_form": form}
                break
        if theirs.get("model_type", "bert") != "bert":
            settings["family"] = theirs["model_type"]
        return settings

    def their_settings(self, config: BertConfig, padding_id: int) -> dict[str, Any]:
        """Translates a config into their config.json: the reverse of `our_settings`."""
        theirs = {"model_type": config.family, "pad_token_id": padding_id}
        ours = {name: getattr(config, name) for name in {**_SETTINGS, **self.defaults}}
        is_gelu = config.activation == "gelu"
        ours["hidden_act"] = _GELUS[config.gelu_form][0] if is_gelu else config.activation
        ours["max_position_embeddings"] += self.unused_positions(theirs)
        if config.traits.has_embedding_size:
            ours["embedding_size"] = config.for_embeddings().hidden_size
        return theirs | {key: ours[name] for name in ours if (key := self.settings.get(name, name))}


def _in_older_form(theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Respells ModernBERT's settings as before transformers 5, where that form can say them."""
    older = dict(theirs)
    for kind, name in (("full_attention", "global"), ("sliding_attention", "local")):
        rope = (theirs.get("rope_parameters") or {}).get(kind) or {}
        if "rope_theta" in rope:
            older[f"{name}_rope_theta"] = rope["rope_theta"]
        if rope.get("rope_type", "default") != "default":
            older["rope_scaling"] = rope
    if is_global := [kind == "full_attention" for kind in theirs.get("layer_types") or ()]:
        interval = [*is_global[1:], True].index(True) + 1
        if is_global == [index % interval == 0 for index in range(len(is_global))]:
            older |= {"layer_types": None, "global_attn_every_n_layers": interval}
    return older


def _output_layer(scope: str, theirs: str) -> dict[str, str]:
    return {f"{scope}output_weights": f"{theirs}.weight", f"{scope}output_bias": f"{theirs}.bias"}


_EMBEDDINGS = {
    WORD_EMBEDDINGS: "embeddings.word_embeddings.weight",
    POSITIONS: "embeddings.position_embeddings.weight",
    "bert/embeddings/LayerNorm": "embeddings.LayerNorm",
}
# Each part of a Transformer layer: our name, which with dots is their BERT's, and DistilBERT's.
_SUBLAYERS = {
    "attention/self/query": "attention.q_lin",
    "attention/self/key": "attention.k_lin",
    "attention/self/value": "attention.v_lin",
    "attention/output/dense": "attention.out_lin",
    "attention/output/LayerNorm": "sa_layer_norm",
    "intermediate/dense": "ffn.lin1",
    "output/dense": "ffn.lin2",
    "output/LayerNorm": "output_layer_norm",
}

_BERT = Family(
    "Bert",
    "bert.",
    encoder={
        **_EMBEDDINGS,
        SEGMENTS: "embeddings.token_type_embeddings.weight",
        **{_LAYER + part: "encoder.layer.{n}." + part.replace("/", ".") for part in _SUBLAYERS},
        POOLER: "pooler.dense",
    },
    heads={
        _TRANSFORM + "dense": "cls.predictions.transform.dense",
        _TRANSFORM + "LayerNorm": "cls.predictions.transform.LayerNorm",
        MASKED_LM_BIAS: "cls.predictions.bias",
        DECODER: "cls.predictions.decoder.weight",
        DECODER_BIAS: "cls.predictions.decoder.bias",
        **_output_layer("cls/seq_relationship/", "cls.seq_relationship"),
    },
)
_ROBERTA = Family(
    "Roberta",
    "roberta.",
    _BERT.encoder,
    heads={
        _TRANSFORM + "dense": "lm_head.dense",
        _TRANSFORM + "LayerNorm": "lm_head.layer_norm",
        MASKED_LM_BIAS: "lm_head.bias",
        DECODER: "lm_head.decoder.weight",
        DECODER_BIAS: "lm_head.decoder.bias",
    },
    classifier={POOLER: "classifier.dense", **_output_layer("", "classifier.out_proj")},
    skips_positions=True,
    has_fixed_head_activation=True,
)
_DISTILBERT = Family(
    "DistilBert",
    "distilbert.",
    encoder={
        **_EMBEDDINGS,
        **{_LAYER + part: "transformer.layer.{n}." + name for part, name in _SUBLAYERS.items()},
    },
    heads={
        POOLER: "pre_classifier",
        _TRANSFORM + "dense": "vocab_transform",
        _TRANSFORM + "LayerNorm": "vocab_layer_norm",
        MASKED_LM_BIAS: "vocab_projector.bias",
        DECODER: "vocab_projector.weight",
    },
    settings={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "type_vocab_size": None,
        "layer_norm_eps": None,
    },
    defaults={"num_hidden_layers": 6, "type_vocab_size": 1},
)
_ELECTRA = Family(
    "Electra",
    "electra.",
    encoder={
        **{ours: theirs for ours, theirs in _BERT.encoder.items() if ours != POOLER},
        "bert/embeddings/projection": "embeddings_project",
    },
    heads={
        POOLER: "sequence_summary.summary",
        _TRANSFORM + "dense": "generator_predictions.dense",
        _TRANSFORM + "LayerNorm": "generator_predictions.LayerNorm",
        MASKED_LM_BIAS: "generator_lm_head.bias",
        DECODER: "generator_lm_head.weight",
    },
    classifier=_ROBERTA.classifier,
    defaults={
        "embedding_size": 128,
        "hidden_size": 256,
        "num_attention_heads": 4,
        "intermediate_size": 1024,
    },
    required={"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"},
    has_fixed_head_activation=True,
)
_MPNET = _ROBERTA._replace(
    class_prefix="MPNet",
    weight_prefix="mpnet.",
    encoder={
        **{ours: theirs for ours, theirs in _BERT.encoder.items() if ours != SEGMENTS},
        _LAYER + "attention/self/query": "encoder.layer.{n}.attention.attn.q",
        _LAYER + "attention/self/key": "encoder.layer.{n}.attention.attn.k",
        _LAYER + "attention/self/value": "encoder.layer.{n}.attention.attn.v",
        _LAYER + "attention/output/dense": "encoder.layer.{n}.attention.attn.o",
        _LAYER + "attention/output/LayerNorm": "encoder.layer.{n}.attention.LayerNorm",
        "bert/encoder/relative_attention_bias": "encoder.relative_attention_bias.weight",
    },
    settings={"type_vocab_size": None},
    defaults={"vocab_size": 30527, "type_vocab_size": 1},
    required={"relative_attention_num_buckets": 32, "pad_token_id": 1},
)
_MODERNBERT = Family(
    "ModernBert",
    "model.",
    encoder={
        WORD_EMBEDDINGS: "embeddings.tok_embeddings.weight",
        "bert/embeddings/LayerNorm": "embeddings.norm",
        _LAYER + "attention/LayerNorm": "layers.{n}.attn_norm",
        _LAYER + "attention/self/qkv": "layers.{n}.attn.Wqkv",
        _LAYER + "attention/output/dense": "layers.{n}.attn.Wo",
        _LAYER + "intermediate/LayerNorm": "layers.{n}.mlp_norm",
        _LAYER + "intermediate/dense": "layers.{n}.mlp.Wi",
        _LAYER + "output/dense": "layers.{n}.mlp.Wo",
        "bert/encoder/LayerNorm": "final_norm",
    },
    # Every task has this one head, so a new classifier starts with that of masked LM.
    heads={
        POOLER: "head.dense",
        "bert/pooler/LayerNorm": "head.norm",
        _TRANSFORM + "dense": "head.dense",
        _TRANSFORM + "LayerNorm": "head.norm",
        MASKED_LM_BIAS: "decoder.bias",
        DECODER: "decoder.weight",
    },
    settings={
        "hidden_act": "hidden_activation",
        "hidden_dropout_prob": "mlp_dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "layer_norm_eps": "norm_eps",
        "type_vocab_size": None,
    },
    defaults={
        "vocab_size": 50368,
        "num_hidden_layers": 22,
        "intermediate_size": 1152,
        "max_position_embeddings": 8192,
        "type_vocab_size": 1,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
        "layer_norm_eps": 1e-5,
        **{name: getattr(BertConfig, name) for name in MODERNBERT_SETTINGS},
    },
    required={
        **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), False),
        "classifier_activation": "gelu",
        "layer_types": None,
        "rope_scaling": None,
    },
    output_layers={"qa_outputs": "classifier"},
    has_fixed_head_activation=True,
)

# By transformers' model_type, which is our config's `family`.
FAMILIES = {
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(class_prefix="XLMRoberta"),
    "camembert": _ROBERTA._replace(class_prefix="Camembert"),
    "electra": _ELECTRA,
    "mpnet": _MPNET,
    "modernbert": _MODERNBERT,
}


def family_of(theirs: Mapping[str, Any], name: str) -> Family:
    """Returns the family that their config.json names, or refuses the model."""
    model_type = theirs.get("model_type", "bert")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"{name} is a {model_type} model, and bertkit runs only these: {listing(FAMILIES)}. "
            f"Choose one whose model_type is among them, such as {_similar_model(theirs, name)}."
        )
    family, theirs = FAMILIES[model_type], _in_older_form(theirs)
    is_relative = theirs.get("position_embedding_type", "absolute") != "absolute"
    if (is_relative and POSITIONS in family.encoder) or theirs.get("is_decoder"):
        raise InputError(
            f"{name} has relative positions or is a decoder, which the paper's BERT is not. "
            "Choose a plain BERT, such as google-bert/bert-base-uncased."
        )
    for setting, value in family.required.items():
        if theirs.get(setting, value) != value:
            raise InputError(
                f"{name} has {setting} {theirs[setting]}, which bertkit does not follow. "
                f"Choose another model, such as {_similar_model(theirs, name)}."
            )
    return family


def _similar_model(theirs: Mapping[str, Any], name: str) -> str:
    """Suggests a model that we run, for the same languages and the same use."""
    sizes = {key: value for key, value in theirs.items() if isinstance(value, int)}
    is_embedder = re.search("sentence|embed|bge-|gte-|e5-", name.lower())
    if sizes.get("vocab_size", 0) > _MAX_ENGLISH_VOCAB_SIZE:
        embedder = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
        return embedder if is_embedder else "FacebookAI/xlm-roberta-base"
    if sizes.get("max_position_embeddings", 0) > _MAX_SHORT_LENGTH:
        return "nomic-ai/modernbert-embed-base" if is_embedder else "answerdotai/ModernBERT-base"
    if is_embedder:
        return "sentence-transformers/all-mpnet-base-v2"
    return "google-bert/bert-base-uncased"
