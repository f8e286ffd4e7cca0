"""The ways to spell an entity's tags: B-PER, B_PER, b-PER, PER-B, or a bare PER."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Self

from tasks.tagging.chunks import OUTSIDE, is_chunk_tag, mark_chunks

OUTSIDE_SPELLINGS = (OUTSIDE, "o", "0", "-", "_")

_PREFIXES = "BIESLUM"


@dataclasses.dataclass(frozen=True)
class Spelling:
    """By default, the usual one, which is all that `chunks` knows."""

    outside: str = OUTSIDE
    # Between the prefix and the type. Bare types have none, and a run of one is an entity.
    joint: str = "-"
    has_type_first: bool = False
    is_lower_case: bool = False

    @classmethod
    def of(cls, tags: Iterable[str]) -> Self:
        """The spelling that most of these tags have."""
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
        """The tag in the usual spelling. One that does not fit stays as it is."""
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
    """Whether tags that occur so often are meant to mark entities, though a few be misspelled."""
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
