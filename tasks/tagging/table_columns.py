"""What a row of a tagging table stands for, and which columns hold its parts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from data.tables.list_cells import as_list, is_nested
from data.tables.table import Row, Table
from tasks.tagging.sentences import LAYOUTS

# Each list has the surest names first.
WORDS = ("tokens", "words", "token", "word", "form")
_TEXTS = ("text", "content", "sentence", "data")
_TAGS = ("ner_tags", "ner_tag", "ner", "tags", "tag", "labels", "label", "bio", "iob", "entity")
_SPANS = ("spans", "entities", "annotations", "completions", "label", "labels", "ner")
SENTENCES = (
    *("sentence_id", "sent_id", "sentence_idx", "sentence_index", "sentence_number"),
    *("sentence_num", "sentence_no", "sentence", "sent"),
)
_DOCUMENTS = ("document_id", "doc_id", "document", "doc")

USUAL_NAMES = (*WORDS, *_TEXTS, *_TAGS, *_SPANS, *SENTENCES, *_DOCUMENTS)

_ROWS_SAMPLED = 100


class ColumnFlags(NamedTuple):
    """What the user typed: a name, or a number from 1."""

    word: str | None = None
    tag: str | None = None
    sentence: str | None = None


class Columns(NamedTuple):
    # A "text" is not yet cut into words, and its tags are spans.
    row_holds: Literal["word", "sentence", "text"]
    words: int
    tags: int | None
    sentence: int | None = None
    document: int | None = None


def find_columns(table: Table, rows: list[Row], flags: ColumnFlags) -> Columns:
    def filled(index: int | None) -> list[str]:
        return [] if index is None else [c[index] for _, c in rows if c[index].strip()]

    def holds_objects(index: int | None) -> bool:
        return is_nested(next(filter(None, map(as_list, filled(index))), None))

    words = _column(table, flags.word, "word", WORDS)
    text = words if flags.word else table.find(_TEXTS)
    if text is not None and holds_objects(words):  # Prodigy's tokens.
        words = None
    tags = _column(table, flags.tag, "tag", _TAGS)
    tags = tags if filled(tags) else None

    if text is not None and (words in (None, text) or tags is None or holds_objects(tags)):
        for index in [tags] if flags.tag else (table.find([name]) for name in _SPANS):
            if holds_objects(index) or set(filled(index)) == {"[]"}:
                return Columns("text", text, index)

    column = text if words is None else words
    if column is None:
        raise table.missing("of words or texts", f"Name it with --word_column. {LAYOUTS}")
    sample = filled(column)[:_ROWS_SAMPLED]
    sentence = _column(table, flags.sentence, "sentence", SENTENCES)
    sentence = None if sentence == column else sentence
    document = table.find(_DOCUMENTS)
    if 2 * sum(as_list(cell) is not None for cell in sample) > len(sample):
        return Columns("sentence", column, tags, document=document)
    are_single = 2 * sum(len(cell.split()) == 1 for cell in sample) > len(sample)
    is_text_alone = words is None and tags is None and sentence is None
    if are_single and not is_text_alone:
        return Columns("word", column, tags, sentence, document)
    return Columns("text" if tags is None else "sentence", column, tags, document=document)


def _column(table: Table, explicit: str | None, flag: str, names: Sequence[str]) -> int | None:
    index = table.find([explicit] if explicit else names)
    if explicit and index is None:
        if not (explicit.isdecimal() and int(explicit) <= len(table.columns)):
            raise table.missing(repr(explicit), f"Correct --{flag}_column.")
        return int(explicit) - 1
    return index
