"""The rows of the paper's ablation tables."""

import dataclasses
import re
from collections.abc import Mapping

from apps.experiments.options import FINE_TUNING_SCRIPTS
from core.errors import InputError


@dataclasses.dataclass(frozen=True)
class Variant:
    title: str
    # The pre-trained models that it starts from, each named like the variant that tunes it plainly.
    models: tuple[str, ...]
    # Added to the task's own flags, in the scripts that take them.
    flags: Mapping[str, object] = dataclasses.field(default_factory=dict)
    scripts: tuple[str, ...] = FINE_TUNING_SCRIPTS


def _features(title: str, layers: str, mix: str, models: tuple[str, ...] = ("mlm_nsp",)) -> Variant:
    return Variant(title, models, {"feature_layers": layers, "feature_mix": mix}, ("run_ner",))


_LAST_FOUR = "-1,-2,-3,-4"
_NAMED = {
    "mlm_nsp": Variant("Masked + next sentence", ("mlm_nsp",)),
    "mlm": Variant("Masked only", ("mlm",)),
    "ltr": Variant("Left-to-right", ("ltr",)),
    "rtl": Variant("Right-to-left", ("rtl",)),
    "ltr_bilstm": Variant(
        "Left-to-right + BiLSTM", ("ltr",), {"bilstm_layers": 1}, ("run_ner", "run_squad")
    ),
    "elmo": _features("ELMo's way", "0,all", "weighted_sum", ("ltr", "rtl")),
    "none": Variant("No pre-training", ()),
    "none_bilstm": Variant(
        "No pre-training + BiLSTM", (), {"bilstm_layers": 1}, ("run_ner", "run_squad")
    ),
    "features_embeddings": _features("Features: embeddings", "0", "concat"),
    "features_last": _features("Features: last layer", "-1", "concat"),
    "features_second_to_last": _features("Features: second-to-last layer", "-2", "concat"),
    "features_sum_last_four": _features("Features: sum of last four", _LAST_FOUR, "weighted_sum"),
    "features_concat_last_four": _features("Features: last four", _LAST_FOUR, "concat"),
    "features_sum_all": _features("Features: sum of all layers", "all", "weighted_sum"),
}
_NUMBERED = re.compile(r"(mask|size)_(\d+)_(\d+)_(\d+)")
_NUMBERED_TITLES = {"mask": "Mask/keep/random {}/{}/{}", "size": "{} layers, hidden {}, {} heads"}


def variant_named(name: str) -> Variant:
    if match := _NUMBERED.fullmatch(name):
        return Variant(_NUMBERED_TITLES[match[1]].format(*match.groups()[1:]), (name,))
    if name not in _NAMED:
        raise InputError(
            f"--variants: {name!r} is not like mask_80_0_20 or size_6_768_12, nor one of "
            f"{', '.join(_NAMED)}."
        )
    return _NAMED[name]


def pretraining_flags(model: str) -> dict[str, object]:
    match = _NUMBERED.fullmatch(model)
    if match and match[1] == "mask":
        return {"objective": "mlm_nsp", "mask_shares": ",".join(match.groups()[1:])}
    return {"objective": "mlm_nsp" if match else model}


def size_settings(model: str) -> dict[str, int]:
    """Returns what the model changes in the config."""
    match = _NUMBERED.fullmatch(model)
    if not (match and match[1] == "size"):
        return {}
    layers, hidden, heads = map(int, match.groups()[1:])
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": 4 * hidden,
    }
