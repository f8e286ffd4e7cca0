"""What weights were trained with and cannot show by their shapes, noted to tell of an edit."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from core.errors import InputError
from core.files import fingerprint_of_items
from data.tokenization.vocabulary import Vocabulary
from modeling.config import BertConfig


def describe(config: BertConfig, vocabulary: Vocabulary | None) -> dict[str, Any]:
    noted: dict[str, Any] = {"num_attention_heads": config.num_attention_heads}
    if config.family != "bert":
        noted["family"] = config.family
    if vocabulary is not None:
        tokens = vocabulary.tokens[: len(vocabulary)]
        unused = _unused_ranges(tokens)
        noted |= {
            "entries": len(tokens),
            "unused": unused,
            "vocabulary": _fingerprint(tokens, unused),
        }
    return noted


def check(
    noted: Mapping[str, Any], config: BertConfig, vocabulary: Vocabulary | None, name: str
) -> None:
    """Words of one's own may fill the [unused] slots, or follow the last entry."""
    if (heads := noted.get("num_attention_heads")) not in (None, config.num_attention_heads):
        raise InputError(
            f"{name} was trained with {heads} attention heads, but its config's "
            f"num_attention_heads is {config.num_attention_heads}. Set it to {heads} again."
        )
    if (family := noted.get("family", "bert")) != config.family:
        raise InputError(f"{name} was trained as {family}. Set its config's family to that again.")
    if vocabulary is None or not noted.keys() >= {"entries", "unused", "vocabulary"}:
        return
    if _fingerprint(vocabulary.tokens[: noted["entries"]], noted["unused"]) != noted["vocabulary"]:
        change = f"it has {len(vocabulary):,} entries, not {noted['entries']:,}"
        if len(vocabulary) == noted["entries"]:
            change = "entries were changed or moved"
        raise InputError(
            f"{vocabulary.name} is not the vocabulary that {name} was trained with: {change}.\n"
            "Put that one back. To add words to a model, use `bertkit build-vocab`."
        )


def _unused_ranges(tokens: Sequence[str]) -> list[list[int]]:
    ranges, start = [], 0
    for is_unused, run in itertools.groupby(token.startswith("[unused") for token in tokens):
        end = start + len(list(run))
        if is_unused:
            ranges.append([start, end])
        start = end
    return ranges


def _fingerprint(tokens: Sequence[str], unused: list[list[int]]) -> str:
    kept = list(tokens)
    for start, end in unused:
        kept[start:end] = [""] * len(kept[start:end])
    return fingerprint_of_items([kept])
