"""Which columns of a CoNLL file hold the words and the tags."""

import collections
import itertools
import re

from core.errors import InputError, log
from tasks.tagging.spelling import Spelling, mark_entities

Rows = list[list[str]]

_NUMBER = re.compile(r"\d{1,9}([-.]\d+)?")
_MAX_ENTITY_TAGS = 2000


def choose_columns(
    path: str, sentences: list[Rows], word_column: int | None, tag_column: int | None
) -> tuple[int, int | None]:
    """The indexes of the words and of the tags, if there are any. The flags count from 1.

    Without a flag, the words come first and the tags last. Only a column that counts the words,
    or one of entity tags, shows another order.
    """
    rows = list(itertools.chain.from_iterable(sentences))
    width = len(rows[0])
    columns = [collections.Counter(row[index] for row in rows) for index in range(width)]
    if word_column and word_column > width:
        raise InputError(f"{path} has {width} columns, so --word_column={word_column} is none.")
    word = word_column - 1 if word_column else None
    tag = tag_column - 1 if tag_column else width - 1
    entities = [i for i, values in enumerate(columns) if i != word and _holds_entities(values)]

    first = 0
    if word is None and width in (2, 3) and _counts_words(sentences):
        first = 0 if width == 2 and entities else 1
    if entities and tag_column is None and tag not in entities:
        leads = entities[0] == first and len(columns[first]) < len(columns[tag])
        if leads or tag == word:
            tag = entities[0]
        elif entities[0] != first:
            log.warning(
                "%s: the tags are read from the last column. For its entities, pass "
                "--tag_column=%d.",
                *(path, entities[0] + 1),
            )
    if word is None:
        word = first
        if tag == first < width - 1:
            word = max(range(first + 1, width), key=lambda index: len(columns[index]))
        if word:
            log.info("%s: the words are in column %d. See --word_column.", path, word + 1)
    if width > 2 and all(map(_NUMBER.fullmatch, columns[word])):
        raise InputError(
            f"{path}: column {word + 1} holds numbers, not words. Name the words' column and the "
            "tags'; for CoNLL-U's parts of speech, --word_column=2 --tag_column=4. If it numbers "
            "the sentences, add a header that names sentence, word and tag."
        )
    return word, tag if tag != word and tag < width else None


def _holds_entities(values: collections.Counter[str]) -> bool:
    if len(values) > _MAX_ENTITY_TAGS or not mark_entities(values):
        return False
    return all(map(Spelling.of(values).fits, values))


def _counts_words(sentences: list[Rows]) -> bool:
    """Whether the first column goes up by one from word to word."""
    firsts = [[row[0] for row in rows] for rows in sentences]
    if not all(value.isdecimal() and len(value) < 10 for each in firsts for value in each):
        return False
    return {int(b) - int(a) for each in firsts for a, b in itertools.pairwise(each)} == {1}
