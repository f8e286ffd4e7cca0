"""Tables for tagging. A row holds a word, a sentence's words, or a text with its spans."""

import dataclasses
import itertools
from collections.abc import Iterator

from core.errors import BadRows, InputError, listing, log
from core.text import TextFile
from data.tables.cells import parse_words
from data.tables.table import Row, Table, open_table
from tasks.tagging.chunks import is_chunk_tag
from tasks.tagging.sentences import LAYOUTS, Sentence, TaggedFile
from tasks.tagging.span_exports import read_texts
from tasks.tagging.span_tags import tag_texts
from tasks.tagging.table_columns import USUAL_NAMES, ColumnFlags, Columns, find_columns


def read_tag_table(
    file: TextFile, flags: ColumnFlags, bad_rows: BadRows, keeps_unlabelled: bool
) -> TaggedFile:
    table = open_table(file, [*filter(None, flags), *USUAL_NAMES])
    rows = list(table.rows(bad_rows))
    columns = find_columns(table, rows, flags)
    if (flags.tag or "").isdecimal() and _lacks_header(table, rows, columns):
        numbers = [str(number) for number in range(1, len(table.columns) + 1)]
        table = open_table(file, [], names=numbers)
        rows = list(table.rows(bad_rows))
    log.info(
        "%s: a %s in each row of %r, and %s.",
        *(file, columns.row_holds, table.columns[columns.words]),
        "no tags" if columns.tags is None else f"tags in {table.columns[columns.tags]!r}",
    )
    if columns.row_holds == "word":
        sentences = _from_word_rows(file.path, rows, columns, bad_rows)
    elif columns.row_holds == "sentence":
        sentences = list(_from_sentence_rows(rows, columns, bad_rows))
    else:
        texts = read_texts(table, rows, columns, bad_rows, keeps_unlabelled)
        sentences = tag_texts(file.path, texts, bad_rows)
    bad_rows.summarize()
    if not sentences:
        raise InputError(f"{file} holds no words.")
    numbered = (
        dataclasses.replace(each, row=table.row_number(each.line_numbers[0])) for each in sentences
    )
    return TaggedFile(file.path, list(numbered))


def _lacks_header(table: Table, rows: list[Row], columns: Columns) -> bool:
    """Whether what was taken for the name of the tags' column is a tag."""
    if columns.tags is None:
        return False
    name = table.columns[columns.tags].strip()
    return is_chunk_tag(name) or name in _cells(rows, columns.tags)


def _from_word_rows(
    path: str, rows: list[Row], columns: Columns, bad_rows: BadRows
) -> list[Sentence]:
    """A sentence ends where its column changes or, without one, at an empty row."""
    if columns.sentence is None:
        numbers = [line - index for index, (line, _) in enumerate(rows)]
    else:
        numbers = _number_runs(rows, columns.sentence)
    keyed = zip(_number_runs(rows, columns.document), numbers, rows, strict=True)
    sentences = []
    for (document, _), group in itertools.groupby(keyed, lambda each: each[:2]):
        own_rows = [row for _, _, row in group]
        lines = [line for line, _ in own_rows]
        words = _cells(own_rows, columns.words)
        tags = None if columns.tags is None else _cells(own_rows, columns.tags)
        if tags and "" in tags:  # The rest of the sentence would be wrong without the word.
            bad_rows.report(lines[tags.index("")], "the word has no tag, such as O.")
        else:
            sentences.append(Sentence(words, tags, lines, document))
    if len(sentences) == 1 and columns.sentence is None:
        log.warning("%s is read as one sentence. See --sentence_column.", path)
    if empty := [line for line, cells in rows if not cells[columns.words].strip()]:
        log.warning("%s: an empty word is read as [UNK], on lines %s.", path, listing(empty))
    return sentences


def _from_sentence_rows(rows: list[Row], columns: Columns, bad_rows: BadRows) -> Iterator[Sentence]:
    for (line, cells), document in zip(rows, _number_runs(rows, columns.document), strict=True):
        try:
            words = parse_words(cells[columns.words])
            tags = None
            if columns.tags is not None:
                tags = [tag.strip() for tag in parse_words(cells[columns.tags])]
                if len(tags) != len(words):
                    raise InputError(f"{len(words)} words have {len(tags)} tags.\n{LAYOUTS}")
        except InputError as error:
            bad_rows.report(line, str(error))
            continue
        if words:
            yield Sentence(words, tags, [line] * len(words), document)


def _cells(rows: list[Row], column: int) -> list[str]:
    return [cells[column].strip() for _, cells in rows]


def _number_runs(rows: list[Row], column: int | None) -> list[int]:
    """For each row, how often the column has changed. An empty cell repeats the one above."""
    if column is None:
        return [0] * len(rows)
    numbers, number, above = [], 0, ""
    for cell in _cells(rows, column):
        if cell and cell != above:
            number, above = number + 1, cell
        numbers.append(number)
    return numbers
