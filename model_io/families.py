"""transformers' names for the weights and settings of BERT and its relatives.

Reading and exporting use the same tables. A new relative is one more row of FAMILIES.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from core.errors import InputError, listing
from model_io.checkpoints import POSITIONS, SEGMENTS, WORD_EMBEDDINGS
from modeling.config import BertConfig

POOLER = "bert/pooler/dense"
MASKED_LM_BIAS = "cls/predictions/output_bias"
# Their masked-LM decoder. Ours is the word embeddings, with the bias above.
DECODER, DECODER_BIAS = "cls/predictions/decoder/weight", "cls/predictions/decoder/bias"
_TRANSFORM = "cls/predictions/transform/"
_LAYER = "bert/encoder/layer_{n}/"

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
    defaults: Mapping[str, int] = {}
    # Whether its position embeddings have unused rows, up to and including the padding's id.
    skips_positions: bool = False
    # Whether its masked-LM head has the exact GELU, whatever hidden_act is.
    has_fixed_head_activation: bool = False

    def class_name(self, berts: str) -> str:
        return self.class_prefix + berts.removeprefix("Bert")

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
        settings = {
            ours: theirs.get(self.settings.get(ours, ours) or "", default)
            for ours, default in {**_SETTINGS, **self.defaults}.items()
        }
        if self.skips_positions:
            settings["max_position_embeddings"] -= self.unused_positions(theirs)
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
        ours = {name: getattr(config, name) for name in _SETTINGS}
        is_gelu = config.activation == "gelu"
        ours["hidden_act"] = _GELUS[config.gelu_form][0] if is_gelu else config.activation
        ours["max_position_embeddings"] += self.unused_positions(theirs)
        return theirs | {key: ours[name] for name in ours if (key := self.settings.get(name, name))}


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

# By transformers' model_type, which is our config's `family`.
FAMILIES = {
    "bert": _BERT,
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(class_prefix="XLMRoberta"),
}


def family_of(theirs: Mapping[str, Any], name: str) -> Family:
    """Returns the family that their config.json names, or refuses the model."""
    model_type = theirs.get("model_type", "bert")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"{name} is a {model_type} model, and bertkit runs only these: {listing(FAMILIES)}. "
            "Choose one whose model_type is among them, such as google-bert/bert-base-uncased."
        )
    if theirs.get("position_embedding_type", "absolute") != "absolute" or theirs.get("is_decoder"):
        raise InputError(
            f"{name} has relative positions or is a decoder, which the paper's BERT is not. "
            "Choose a plain BERT, such as google-bert/bert-base-uncased."
        )
    return FAMILIES[model_type]
