"""Entity tags: how they are spelled, and the chunks of words that they mark, as in conlleval."""

import bisect
import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

OUTSIDE = "O"
OUTSIDE_SPELLINGS = (OUTSIDE, "o", "0", "-", "_")

_PREFIXES = "BIESLUM"
_CHUNK_TAG = re.compile(r"O|[BIES]|[BIESLUM]-.+")
# BILOU and BMES are BIOES under other letters.
_USUAL_PREFIXES = {"L": "E", "U": "S", "M": "I"}


class Chunk(NamedTuple):
    """The words, or the characters, from `start` up to, but without, `end`."""

    start: int
    end: int
    type: str


def is_chunk_tag(tag: str) -> bool:
    return bool(_CHUNK_TAG.fullmatch(tag))


def mark_chunks(tags: Iterable[str]) -> bool:
    """Tells whether these tags mark entities, all in the usual spelling."""
    distinct = set(tags)
    return all(map(is_chunk_tag, distinct)) and bool(distinct - {OUTSIDE, "E", "S"})


def find_chunks(tags: Sequence[str]) -> list[Chunk]:
    """Returns a sentence's chunks. A stray I- opens one, so one rule reads every scheme."""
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


def viterbi(scores: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Returns the label numbers of the likeliest tags that are valid IOB2.

    An I- tag must follow a tag of its type. Taken word by word, a doubtful name falls into pieces.
    """
    is_inside = np.array([label.startswith("I") for label in labels])
    types = np.array([label[1:] if label != OUTSIDE else label for label in labels])
    penalties = np.where(is_inside & (types[:, None] != types), -np.inf, 0.0)  # [from, to]
    logs = np.log(np.maximum(scores, np.finfo(scores.dtype).tiny))
    best = logs[0] + np.where(is_inside, -np.inf, 0.0)
    origins = []
    for row in logs[1:]:
        candidates = best[:, None] + penalties
        origins.append(candidates.argmax(axis=0))
        best = candidates.max(axis=0) + row
    path = [best.argmax()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return np.array(path[::-1])


def tags_at(places: Sequence[tuple[int, int]], marks: Iterable[Chunk]) -> list[str]:
    """Returns the IOB2 tags of the words at these places, for chunks that count characters."""
    starts, ends = [start for start, _ in places], [end for _, end in places]
    tags = [OUTSIDE] * len(places)
    for start, end, kind in marks:
        first = bisect.bisect_right(ends, start)
        for index in range(first, bisect.bisect_left(starts, end)):
            prefix = "B" if index == first else "I"
            tags[index] = f"{prefix}-{kind}" if kind else prefix
    return tags


def scheme_of(sentences: Iterable[Sequence[str]]) -> str:
    """Returns the scheme of most of these sentences' chunks: IOB1, IOB2, BIOES, BILOU or BMES."""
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
    """Returns the tags of the same chunks in another scheme."""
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


@dataclasses.dataclass(frozen=True)
class Spelling:
    """A way to spell tags: B-PER (the usual one), B_PER, b-PER, PER-B, or a bare PER."""

    outside: str = OUTSIDE
    # Between the prefix and the type. Bare types have none, and a run of one is an entity.
    joint: str = "-"
    has_type_first: bool = False
    is_lower_case: bool = False

    @classmethod
    def of(cls, tags: Iterable[str]) -> Self:
        """Returns the spelling that most of these tags have."""
        counts = collections.Counter(tags)
        outside = max(OUTSIDE_SPELLINGS, key=counts.__getitem__)
        others = [tag for tag in counts if tag not in OUTSIDE_SPELLINGS]
        forms = itertools.product("-_", (False, True), (False, True))
        spellings = [cls(outside, *form) for form in forms]
        best = max(spellings, key=lambda spelling: sum(map(spelling.fits, others)))
        fitting = list(filter(best.fits, others))
        # A bare type may look so by chance, as E-MAIL and VITAMIN_B do. B-PER is no chance.
        is_sure = any(tag.upper().startswith(("B-", "I-", "B_", "I_")) for tag in fitting)
        return best if is_sure or 2 * len(fitting) > len(others) else cls(outside, joint="")

    def fits(self, tag: str) -> bool:
        return self._usual(tag) is not None

    def read(self, tag: str) -> str:
        """Returns the tag in the usual spelling. One that does not fit stays as it is."""
        return self._usual(tag) or tag

    def write(self, usual_tag: str) -> str:
        if usual_tag == OUTSIDE:
            return self.outside
        prefix, _, kind = usual_tag.partition("-")
        prefix = prefix.lower() if self.is_lower_case else prefix
        if not self.joint or not kind:
            return kind or prefix
        return self.joint.join((kind, prefix) if self.has_type_first else (prefix, kind))

    def _usual(self, tag: str) -> str | None:
        if tag in OUTSIDE_SPELLINGS:
            return OUTSIDE if tag == self.outside else None
        if not self.joint:
            return f"I-{tag}" if tag else None
        if len(tag) == 1:  # B and I alone mark chunks of no type.
            return tag if is_chunk_tag(tag) else None
        if self.has_type_first:
            kind, _, prefix = tag.rpartition(self.joint)
        else:
            prefix, _, kind = tag.partition(self.joint)
        prefixes = _PREFIXES.lower() if self.is_lower_case else _PREFIXES
        is_tag = kind and len(prefix) == 1 and prefix in prefixes
        return f"{prefix.upper()}-{kind}" if is_tag else None


USUAL = Spelling()


def mark_entities(counts: collections.Counter[str]) -> bool:
    """Tells whether tags with these counts mark entities, in any spelling and despite typos."""
    if mark_chunks(counts):
        return True
    spelling = Spelling.of(counts)
    others = [tag for tag in counts if tag != spelling.outside]
    is_mostly_outside = counts[spelling.outside] == max(counts.values())
    if not spelling.joint:
        # B would be a prefix, as in the B, M, E and S that mark Chinese words.
        are_types = bool(others) and all(tag[:1].isalpha() and tag != "B" for tag in others)
        return are_types and is_mostly_outside and spelling.outside.isalnum()
    num_typed = sum(counts[tag] for tag in others if len(tag) > 1 and spelling.fits(tag))
    num_odd = sum(counts[tag] for tag in others if not spelling.fits(tag))
    if not num_typed or (spelling != USUAL and spelling.outside not in counts):
        return False
    return is_mostly_outside or num_typed > num_odd
