"""Texts with character spans, as annotation tools export them, and their tags word by word."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from core.errors import BadRows, InputError, listing, log
from data.tables.cells import parse_list
from tasks.tagging.chunks import Chunk, tags_at
from tasks.tagging.sentences import Sentence
from tasks.tagging.words import find_words, split_at

# Label Studio quotes a line break as a backslash and an n.
_SPACING = re.compile(r"\s|\\n")
# A browser counts in UTF-16, and a text box makes one character of a Windows line break.
_COUNTINGS = {
    "an emoji as two characters": re.compile("[\U00010000-\U0010ffff]"),
    "CRLF as one character": re.compile("\r(?=\n)"),
    "an emoji as two characters, and CRLF as one": re.compile("[\U00010000-\U0010ffff]|\r(?=\n)"),
}


class LabelledSpan(NamedTuple):
    """The characters from `start` up to, but without, `end`."""

    start: int
    end: int
    label: str
    # What the export says they are, if it does.
    quote: str | None = None


class SpannedText(NamedTuple):
    line: int
    text: str
    # None where the file gives no annotation.
    spans: list[LabelledSpan] | None


def holds_spans(cell: str) -> bool:
    """Tells whether a cell is a list of spans, however faulty their labels are."""
    return any(None not in _offsets(_fields(item)) for item in parse_list(cell) or ())


def parse_spans(cell: str, text: str) -> list[LabelledSpan]:
    items = parse_list(cell) if cell.strip() else []
    if items is None:
        raise InputError(f"{cell!r:.60} is not a list of spans.")
    return [span for item in items for span in _spans(item, text)]


def _spans(item: Any, text: str) -> Iterator[LabelledSpan]:
    """Yields a span for each of the item's labels."""
    fields = _fields(item)
    if fields.get("answer") in ("reject", "ignore"):
        return
    start, end = _offsets(fields)
    labels = fields.get("labels", fields.get("label", fields.get("type")))
    quote = fields["text"] if isinstance(fields.get("text"), str) else None
    others = [value for value in fields.values() if value is not labels]
    for label in labels if isinstance(labels, list) else [labels]:
        name = " ".join(label.split()) if isinstance(label, str) else ""
        if start is None or end is None or not name:
            raise InputError(f"{item!r:.80} is not a span: a start, an end and a label's name.")
        # Some corpora give the last character's place. The words that a span quotes show that.
        is_inclusive = text[start : end + 1] in others and text[start:end] not in others
        after = end + 1 if is_inclusive else end
        yield LabelledSpan(start, after, unicodedata.normalize("NFC", name), quote)


def _fields(item: Any) -> dict[str, Any]:
    if isinstance(item, list | tuple) and len(item) == 3:
        return dict(zip(("start", "end", "label"), item, strict=True))
    return item if isinstance(item, dict) else {}


def _offsets(fields: dict[str, Any]) -> list[int | None]:
    """Returns a span's start and end, from two fields or from the one that is a pair."""
    values = [fields.get(name, fields.get(f"{name}_offset")) for name in ("start", "end")]
    pairs = [each for each in fields.values() if isinstance(each, list | tuple) and len(each) == 2]
    if values == [None, None] and len(pairs) == 1:
        values = list(pairs[0])
    # A table that was saved on the way may have made 9.0 or "9" of one.
    digits = [str(value).removesuffix(".0") for value in values]
    return [int(each) if each.isdecimal() and len(each) < 12 else None for each in digits]


def tag_texts(
    path: str, texts: list[SpannedText], bad_rows: BadRows, allows_overlaps: bool
) -> list[Sentence]:
    """Cuts each text into words, and at its spans' ends, and tags them. Each is a document."""
    sentences, overlaps = [], []
    for line, text, spans in _in_characters(path, texts):
        if fault := next(filter(None, (_fault(span, text) for span in spans or ())), None):
            bad_rows.report(line, fault)
            continue
        marks, left_out = _without_overlaps(spans or [], len(text))
        overlaps += [f"{text[span.start : span.end][:30]!r} on line {line}" for span in left_out]
        edges = [edge for mark in marks for edge in (mark.start, mark.end)]
        if places := split_at(find_words(text), edges):
            words = [text[start:end] for start, end in places]
            tags = None if spans is None else tags_at(places, marks)
            sentences.append(Sentence(words, tags, [line] * len(words), line, text, places))
    if overlaps:
        message = f"{path}: {len(overlaps)} spans overlap a longer one: {listing(overlaps, 5)}."
        if not allows_overlaps:
            raise InputError(
                f"{message}\nA word learns one tag. Correct them, or pass --skip_bad_rows to have "
                "them left out."
            )
        log.warning("%s They are left out.", message)
    return sentences


def _fault(span: LabelledSpan, text: str) -> str | None:
    name = f"the span from {span.start} to {span.end}"
    if not 0 <= span.start <= span.end <= len(text):
        return f"{name} does not lie in its text of {len(text)} characters."
    found = text[span.start : span.end]
    if not found.strip():
        return f"{name} holds no word."
    if span.quote is not None and _SPACING.sub("", span.quote) != _SPACING.sub("", found):
        return f"{name} is {found[:40]!r} in the text, but says that it is {span.quote[:40]!r}."
    return None


def _without_overlaps(
    spans: list[LabelledSpan], text_length: int
) -> tuple[list[Chunk], list[LabelledSpan]]:
    """Returns the spans to learn, and those that overlap one that is at least as long."""
    is_taken = [False] * text_length
    kept, left_out = [], []
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        if any(is_taken[span.start : span.end]):
            left_out.append(span)
        else:
            is_taken[span.start : span.end] = [True] * (span.end - span.start)
            kept.append(Chunk(span.start, span.end, span.label))
    return kept, left_out


def _in_characters(path: str, texts: list[SpannedText]) -> list[SpannedText]:
    """Returns the texts with offsets that count characters, by the counting that fits best."""
    best, best_gain = None, 0
    for name, odd in _COUNTINGS.items():
        affected = [each for each in texts if each.spans and odd.search(each.text)]
        gain = sum(_num_misfits(each) - _num_misfits(_recount(each, odd)) for each in affected)
        if gain > best_gain:
            best, best_gain = name, gain
    if best is None:
        return texts
    log.info("%s: the spans fit their words if the offsets count %s.", path, best)
    return [_recount(each, _COUNTINGS[best]) if each.spans else each for each in texts]


def _recount(given: SpannedText, odd: re.Pattern[str]) -> SpannedText:
    sizes = [1] * len(given.text)
    for found in odd.finditer(given.text):
        sizes[found.start()] = 0 if found[0] == "\r" else 2
    offsets = [0, *itertools.accumulate(sizes)]
    spans = []
    for span in given.spans or ():
        start, end = (bisect.bisect_left(offsets, offset) for offset in (span.start, span.end))
        spans.append(span._replace(start=start, end=end))
    return given._replace(spans=spans)


def _num_misfits(given: SpannedText) -> int:
    places = find_words(given.text)
    starts, ends = {start for start, _ in places}, {end for _, end in places}
    return sum(
        span.start not in starts or span.end not in ends or bool(_fault(span, given.text))
        for span in given.spans or ()
    )
