"""Entities as chunks of words, read from their tags by the rules of conlleval."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

OUTSIDE = "O"

_CHUNK_TAG = re.compile(r"O|[BIES]|[BIESLUM]-.+")
# BILOU and BMES are BIOES under other letters.
_USUAL_PREFIXES = {"L": "E", "U": "S", "M": "I"}


class Chunk(NamedTuple):
    """The words from `start` up to, but without, `end`."""

    start: int
    end: int
    type: str


def is_chunk_tag(tag: str) -> bool:
    return bool(_CHUNK_TAG.fullmatch(tag))


def mark_chunks(tags: Iterable[str]) -> bool:
    """Whether these tags mark entities, rather than saying something of each word alone."""
    distinct = set(tags)
    return all(map(is_chunk_tag, distinct)) and bool(distinct - {OUTSIDE, "E", "S"})


def find_chunks(tags: Sequence[str]) -> list[Chunk]:
    """A stray I- opens a chunk, so IOB1, IOB2 and BIOES are all read by one rule."""
    chunks: list[Chunk] = []
    is_open = False
    for index, tag in enumerate(tags):
        prefix, _, kind = tag.partition("-")
        prefix = _USUAL_PREFIXES.get(prefix, prefix)
        if is_open and prefix in ("I", "E") and kind == chunks[-1].type:
            chunks[-1] = chunks[-1]._replace(end=index + 1)
        elif prefix != OUTSIDE:
            chunks.append(Chunk(index, index + 1, kind))
        is_open = prefix in ("B", "I")
    return chunks


def scheme_of(sentences: Iterable[Sequence[str]]) -> str:
    """IOB1, IOB2, BIOES, BILOU or BMES: how most of these sentences' chunks are tagged."""
    prefixes: set[str] = set()
    openings = []
    for tags in sentences:
        prefixes.update(tag[0] for tag in tags)
        openings += [tags[chunk.start][0] for chunk in find_chunks(tags)]
    if prefixes & {"L", "U"}:
        return "BILOU"
    if "M" in prefixes:
        return "BMES"
    if prefixes & {"E", "S"}:
        return "BIOES"
    return "IOB1" if openings.count("I") > len(openings) / 2 else "IOB2"


def retag(tags: Sequence[str], scheme: str) -> list[str]:
    """The same chunks in another scheme."""
    result = [OUTSIDE] * len(tags)
    previous = Chunk(-1, -1, "")
    for chunk in find_chunks(tags):
        prefixes = ["B"] + ["M" if scheme == "BMES" else "I"] * (chunk.end - chunk.start - 1)
        if scheme == "IOB1" and (previous.end, previous.type) != (chunk.start, chunk.type):
            prefixes[0] = "I"
        elif scheme in ("BIOES", "BILOU", "BMES"):
            last, only = "LU" if scheme == "BILOU" else "ES"
            prefixes[-1] = last if len(prefixes) > 1 else only
        suffix = f"-{chunk.type}" if chunk.type else ""
        result[chunk.start : chunk.end] = [prefix + suffix for prefix in prefixes]
        previous = chunk
    return result
