"""From spans of characters to a tag for each word, with an account of what did not fit."""

import bisect
import collections
import itertools
import re

from core.errors import BadRows, listing, log
from tasks.tagging.chunks import OUTSIDE
from tasks.tagging.raw_words import find_words
from tasks.tagging.sentences import Sentence
from tasks.tagging.span_exports import LabelledSpan, SpannedText

_CUTS = "cut a word, and are widened to whole words"
_OVERLAPS = "overlap one that is at least as long, and are left out"
_BLANKS = "hold no word, and are left out"
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
# Label Studio quotes a line break as a backslash and an n.
_SPACING = re.compile(r"\s|\\n")


def tag_texts(path: str, texts: list[SpannedText], bad_rows: BadRows) -> list[Sentence]:
    """The words are those that `predict` will see. Each text is a document."""
    sentences = []
    misfits: dict[str, list[str]] = collections.defaultdict(list)
    for line, text, spans in _in_characters(path, texts):
        if fault := next(filter(None, (_fault(span, text) for span in spans or ())), None):
            bad_rows.report(line, fault)
            continue
        places = find_words(text)
        tags, own_misfits = _tag_words(places, spans or [])
        for fate, span in own_misfits:
            misfits[fate].append(f"{text[span.start : span.end][:30]!r} on line {line}")
        if words := [text[start:end] for start, end in places]:
            own_tags = None if spans is None else tags
            sentences.append(Sentence(words, own_tags, [line] * len(words), line, text))
    total = sum(len(each.spans or ()) for each in texts)
    for fate, found in misfits.items():
        log.warning("%s: %d of %d spans %s: %s.", path, len(found), total, fate, listing(found, 5))
    return sentences


def _fault(span: LabelledSpan, text: str) -> str | None:
    name = f"the span from {span.start} to {span.end}"
    if not 0 <= span.start <= span.end <= len(text):
        return f"{name} does not lie in its text of {len(text)} characters."
    found = text[span.start : span.end]
    if span.quote is not None and _SPACING.sub("", span.quote) != _SPACING.sub("", found):
        return f"{name} is {found[:40]!r} in the text, but says that it is {span.quote[:40]!r}."
    return None


def _tag_words(
    places: list[tuple[int, int]], spans: list[LabelledSpan]
) -> tuple[list[str], list[tuple[str, LabelledSpan]]]:
    """The tags in IOB2, and each span that did not fit, after what became of it."""
    starts, ends = [start for start, _ in places], [end for _, end in places]
    tags = [OUTSIDE] * len(places)
    misfits = []
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        first, after = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end)
        if first >= after or span.start == span.end:
            misfits.append((_BLANKS, span))
        # Longer spans came first, so one that overlaps this one covers an end of it.
        elif tags[first] != OUTSIDE or tags[after - 1] != OUTSIDE:
            misfits.append((_OVERLAPS, span))
        else:
            tags[first:after] = [f"B-{span.label}"] + [f"I-{span.label}"] * (after - first - 1)
            if starts[first] < span.start or span.end < ends[after - 1]:
                misfits.append((_CUTS, span))
    return tags, misfits


def _in_characters(path: str, texts: list[SpannedText]) -> list[SpannedText]:
    """A tool in a browser may count in UTF-16, where an emoji takes two. The better fit decides."""
    doubtful = [each for each in texts if each.spans and _TWO_UNITS.search(each.text)]
    recounted = list(map(_from_utf16, doubtful))
    if sum(map(_num_misfits, recounted)) >= sum(map(_num_misfits, doubtful)):
        return texts
    log.info("%s: the offsets are read as UTF-16 counts them, with two for an emoji.", path)
    by_line = {each.line: each for each in recounted}
    return [by_line.get(each.line, each) for each in texts]


def _from_utf16(given: SpannedText) -> SpannedText:
    sizes = (1 + (char > "\uffff") for char in given.text)
    offsets = [0, *itertools.accumulate(sizes)]

    def recounted(offset: int) -> int:
        return bisect.bisect_left(offsets, offset) if offset <= offsets[-1] else offset

    spans = [
        span._replace(start=recounted(span.start), end=recounted(span.end))
        for span in given.spans or ()
    ]
    return given._replace(spans=spans)


def _num_misfits(given: SpannedText) -> int:
    places = find_words(given.text)
    starts, ends = {start for start, _ in places}, {end for _, end in places}
    return sum(
        span.start not in starts or span.end not in ends or bool(_fault(span, given.text))
        for span in given.spans or ()
    )
