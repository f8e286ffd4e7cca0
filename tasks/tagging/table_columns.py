"""What a row of a tagging table stands for, and which columns hold its parts."""

from typing import Literal, NamedTuple

from data.tables.cells import is_nested, parse_list
from data.tables.table import ColumnRole, Row, Table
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
        return is_nested(next(filter(None, map(parse_list, filled(index))), None))

    words = table.column(ColumnRole(WORDS, "word_column"), flags.word)
    text = words if flags.word else table.find(_TEXTS)
    if text is not None and holds_objects(words):  # Prodigy's tokens.
        words = None
    tags = table.column(ColumnRole(_TAGS, "tag_column"), flags.tag)
    tags = tags if filled(tags) else None

    if text is not None and (words in (None, text) or tags is None or holds_objects(tags)):
        for index in [tags] if flags.tag else (table.find([name]) for name in _SPANS):
            if holds_objects(index) or set(filled(index)) == {"[]"}:
                return Columns("text", text, index)

    column = text if words is None else words
    if column is None:
        raise table.missing("of words or texts", f"Name it with --word_column. {LAYOUTS}")
    sample = filled(column)[:_ROWS_SAMPLED]
    sentence = table.column(ColumnRole(SENTENCES, "sentence_column"), flags.sentence)
    sentence = None if sentence == column else sentence
    document = table.find(_DOCUMENTS)
    if 2 * sum(parse_list(cell) is not None for cell in sample) > len(sample):
        return Columns("sentence", column, tags, document=document)
    are_single = 2 * sum(len(cell.split()) == 1 for cell in sample) > len(sample)
    is_text_alone = words is None and tags is None and sentence is None
    if are_single and not is_text_alone:
        return Columns("word", column, tags, sentence, document)
    return Columns("text" if tags is None else "sentence", column, tags, document=document)
