"""The options for what stands between the encoder and an output for each token."""

import dataclasses
from typing import Any

from core.comma_lists import split_list
from core.errors import InputError
from core.options import Options, option

_PAPERS_FEATURE_BILSTM_LAYERS = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class BiLSTMOptions(Options):
    bilstm_layers: int = option(0, "Layers of a new BiLSTM on top of the encoder.", minimum=0)
    bilstm_size: int | None = option(
        None, "Its units in each direction. By default, the encoder's hidden size.", minimum=1
    )

    def check(self) -> None:
        super().check()
        if self.bilstm_size and not self.num_bilstm_layers:
            raise InputError("--bilstm_size needs --bilstm_layers.")

    @property
    def num_bilstm_layers(self) -> int:
        return self.bilstm_layers

    def head_settings(self, depth: int) -> dict[str, Any]:
        if not self.num_bilstm_layers:
            return {}
        return {"bilstm_layers": self.num_bilstm_layers, "bilstm_size": self.bilstm_size}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureHeadOptions(BiLSTMOptions):
    feature_layers: str | None = option(
        None,
        "Freeze the encoder, and tag from these layers under a BiLSTM, by default of two layers. "
        "A comma list, where 0 is the embeddings, 1 the first layer, -1 the last, and all every "
        "layer from 1. --init_checkpoint may then be a left-to-right and a right-to-left model.",
    )
    feature_mix: str = option(
        "concat",
        "How several --feature_layers become one vector.",
        choices=("concat", "weighted_sum"),
    )

    def check(self) -> None:
        super().check()
        if "feature_mix" in self.given and not self.feature_layers:
            raise InputError("--feature_mix needs --feature_layers.")
        entries = split_list(self.feature_layers or "all")
        if not entries or not all(e == "all" or e.removeprefix("-").isdecimal() for e in entries):
            raise InputError(f"--feature_layers={self.feature_layers} is not a list such as -1,-2.")

    @property
    def num_bilstm_layers(self) -> int:
        if self.feature_layers and "bilstm_layers" not in self.given:
            return _PAPERS_FEATURE_BILSTM_LAYERS
        return self.bilstm_layers

    @property
    def can_join_directions(self) -> bool:
        return bool(self.feature_layers)

    def head_settings(self, depth: int) -> dict[str, Any]:
        if not self.feature_layers:
            return super().head_settings(depth)
        layers: list[int] = []
        for entry in split_list(self.feature_layers):
            layers += range(1, depth + 1) if entry == "all" else [int(entry)]
        if not all(-depth - 1 <= layer <= depth for layer in layers):
            raise InputError(
                f"--feature_layers={self.feature_layers}, but the model has only {depth} layers "
                "above its embeddings."
            )
        return super().head_settings(depth) | {
            "feature_layers": [layer % (depth + 1) for layer in layers],
            "feature_mix": self.feature_mix,
        }
