"""How transformers names the settings and weights of BERT's relatives, in terms of BERT's."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

# Each is a part of their name for a weight, and what BERT's has in its place. They apply in order.
Renames = tuple[tuple[str, str], ...]

_POOLER = "bert.pooler.dense"


class Family(NamedTuple):
    # What its classes' names start with, and its encoder's weights' names.
    class_prefix: str
    weight_prefix: str
    renames: Renames = ()
    # Those that apply only to its classifier of sequences.
    classifier_renames: Renames = ()
    # Their name for a setting, where it differs. None if it is fixed.
    settings: Mapping[str, str | None] = {}
    defaults: Mapping[str, int] = {}
    # Whether its table of positions has unused rows, up to and including the id of the padding.
    skips_positions: bool = False

    def class_name(self, berts: str) -> str:
        return self.class_prefix + berts.removeprefix("Bert")

    def as_berts(self, names: Iterable[str]) -> dict[str, str]:
        """For each of these weights that is in use, its name in BERT."""
        names = list(names)
        # RoBERTa's classifier has a pooler of its own.
        is_replaced = self.classifier_renames and "classifier.dense.weight" in names
        return {
            name: _renamed(name, self._all_renames(True))
            for name in names
            if not (is_replaced and ".pooler." in name)
        }

    def own_name(self, berts: str, is_classifier: bool) -> str:
        *renames, prefix = ((ours, theirs) for theirs, ours in self._all_renames(is_classifier))
        return _renamed(berts, [*renames, prefix])

    def _all_renames(self, is_classifier: bool) -> Renames:
        prefix = (f"{self.weight_prefix}.", "bert.")
        return (*self.classifier_renames * is_classifier, *self.renames, prefix)


def _renamed(name: str, renames: Iterable[tuple[str, str]]) -> str:
    for old, new in renames:
        name = name.replace(old, new)
    return name


_ROBERTA = Family(
    "Roberta",
    "roberta",
    renames=(
        ("lm_head.dense", "cls.predictions.transform.dense"),
        ("lm_head.layer_norm", "cls.predictions.transform.LayerNorm"),
        ("lm_head", "cls.predictions"),
    ),
    classifier_renames=(("classifier.out_proj", "classifier"), ("classifier.dense", _POOLER)),
    skips_positions=True,
)
_DISTILBERT = Family(
    "DistilBert",
    "distilbert",
    renames=(
        ("transformer.layer", "encoder.layer"),
        ("attention.q_lin", "attention.self.query"),
        ("attention.k_lin", "attention.self.key"),
        ("attention.v_lin", "attention.self.value"),
        ("attention.out_lin", "attention.output.dense"),
        ("sa_layer_norm", "attention.output.LayerNorm"),
        ("ffn.lin1", "intermediate.dense"),
        ("ffn.lin2", "output.dense"),
        ("output_layer_norm", "output.LayerNorm"),
        ("vocab_transform", "cls.predictions.transform.dense"),
        ("vocab_layer_norm", "cls.predictions.transform.LayerNorm"),
        ("vocab_projector.weight", "cls.predictions.decoder.weight"),
        ("vocab_projector", "cls.predictions"),
        ("pre_classifier", _POOLER),
    ),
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
    "bert": Family("Bert", "bert"),
    "distilbert": _DISTILBERT,
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(class_prefix="XLMRoberta"),
}
