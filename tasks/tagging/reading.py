"""Reading a tagging file: CoNLL, or a table with a word, a sentence or a text in each row."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

from core.comma_lists import split_list
from core.errors import BadRows, InputError, listing, log
from core.text import TextFile
from data.tables import annotations
from data.tables.cells import Row, is_nested, is_number, parse_list, parse_words
from data.tables.header import column_key, find_header
from data.tables.table import ColumnRole, Table, detect_format, first_lines, open_table
from tasks.tagging.chunks import is_chunk_tag, mark_chunks
from tasks.tagging.conll import read_conll
from tasks.tagging.options import NerOptions
from tasks.tagging.sentences import LAYOUTS, Sentence, TaggedFile
from tasks.tagging.spans import SpannedText, holds_spans, parse_spans, tag_texts

# Each list has the surest names first.
_WORDS = ("tokens", "words", "token", "word", "form")
_TEXTS = ("text", "content", "sentence", "data")
_TAGS = ("ner_tags", "ner_tag", "ner", "tags", "tag", "labels", "label", "bio", "iob", "entity")
_SPANS = ("spans", "entities", "annotations", "label", "labels", "ner")
_SENTENCES = (
    *("sentence_id", "sent_id", "sentence_idx", "sentence_index", "sentence_number"),
    *("sentence_num", "sentence_no", "sentence", "sent"),
)
_DOCUMENTS = ("document_id", "doc_id", "document", "doc")

USUAL_NAMES = (*_WORDS, *_TEXTS, *_TAGS, *_SPANS, *_SENTENCES, *_DOCUMENTS)

_ROWS_SAMPLED = 100
_FULL_STOPS = frozenset(".!?。！？")


class _Columns(NamedTuple):
    # A "text" is not yet cut into words, and its tags are spans.
    row_holds: Literal["word", "sentence", "text"]
    words: int
    tags: int | None
    sentence: int | None = None
    document: int | None = None


def read_tagged(path: str, options: NerOptions, is_to_predict: bool = False) -> TaggedFile:
    """Reads a file of any layout. In one to predict, no row is left out."""
    file = options.text_file(path)
    if is_tag_table(file, options):
        tagged = TaggedFile(path, _read_table(file, options, is_to_predict))
    elif options.sentence_column:
        raise InputError(f"--sentence_column needs a header, and {file} has none.")
    else:
        word, tag = (_number(file, options, flag) for flag in ("word_column", "tag_column"))
        tagged = read_conll(file, word, tag)
    sentences = tagged.sentences
    if len(sentences) == 1 and len(set(sentences[0].line_numbers)) > 1:
        sentences = list(_cut_at_full_stops(sentences[0]))
        cause = f"{path} has no blank lines or --sentence_column"
        log.info("%s, so it is cut at its full stops: %d parts.", cause, len(sentences))
    if names := split_list(options.tag_names or ""):
        sentences = [_with_names(path, sentence, names) for sentence in sentences]
    return dataclasses.replace(tagged, sentences=sentences)


def is_tag_table(file: TextFile, options: NerOptions) -> bool:
    """Tells a table from CoNLL by its header, since CoNLL files are often named .tsv."""
    if (kind := detect_format(file)) not in ("csv", "text"):
        return kind != "empty"
    head = first_lines(file)
    explicit = {column_key(name) for name in options.named_columns if not name.isdecimal()}
    columns = set(map(column_key, find_header(head, [*explicit, *USUAL_NAMES]).columns))
    num_usual = len(columns.intersection(map(column_key, USUAL_NAMES)))
    # Without the name, a lone "text" may be the first of a file's words.
    is_csv = file.path.lower().removesuffix(".gz").endswith(".csv")
    has_commas = is_csv and all("," in line or ";" in line for _, line in head)
    return bool(columns & explicit) or has_commas or num_usual >= (1 if is_csv else 2)


def holds_tags(table: Table, rows: list[list[str]]) -> bool | None:
    """Tells from some rows whether a table is for tagging. None: it may be words to classify."""
    words = table.find(_WORDS)
    if words is None or all(is_number(row[words]) for row in rows):
        return any(holds_spans(cell) for row in rows for cell in row)
    label = table.find(["label", "labels", "category", "class", "sentiment"])
    if label is None or table.find(_SENTENCES) is not None:
        return True
    cells = [row[label] for row in rows]
    return True if any(map(parse_list, cells)) or mark_chunks(cells) else None


def _number(file: TextFile, options: NerOptions, flag: str) -> int | None:
    value = getattr(options, flag)
    if value and not value.isdecimal():
        raise InputError(f"{file} has no header that names {value!r}. Give --{flag} a number.")
    return int(value) if value else None


def _cut_at_full_stops(whole: Sentence) -> Iterator[Sentence]:
    """Yields the sentences of a file that marks none. The stop in "St . Ives" has another tag."""
    tags = whole.tags or [""] * len(whole.words)
    stops = [index for index, word in enumerate(whole.words[:-1]) if word in _FULL_STOPS]
    usual = dict(collections.Counter(tags[index] for index in stops).most_common(1))
    ends = [index + 1 for index in stops if tags[index] in usual]
    for start, end in itertools.pairwise([0, *ends, len(tags)]):
        own_tags = whole.tags and whole.tags[start:end]
        yield Sentence(whole.words[start:end], own_tags, whole.line_numbers[start:end], 0)


def _with_names(path: str, sentence: Sentence, names: list[str]) -> Sentence:
    if sentence.tags is None or not all(tag.isdecimal() for tag in sentence.tags):
        return sentence
    by_number = {str(number): name for number, name in enumerate(names)}
    for tag, line in zip(sentence.tags, sentence.line_numbers, strict=True):
        if tag not in by_number:
            raise InputError(
                f"{path}, line {line}: the tag {tag} has no name. --tag_names has "
                f"{len(names)}, for the numbers from 0."
            )
    return dataclasses.replace(sentence, tags=[by_number[tag] for tag in sentence.tags])


def _read_table(file: TextFile, options: NerOptions, is_to_predict: bool) -> list[Sentence]:
    bad_rows = BadRows(file.path, None if is_to_predict else options.skip_bad_rows)
    table = open_table(file, [*options.named_columns, *USUAL_NAMES])
    rows = list(table.rows(bad_rows))
    columns = _find_columns(table, rows, options)
    if columns.tags is not None and (options.tag_column or "").isdecimal():
        name = table.columns[columns.tags].strip()
        if is_chunk_tag(name) or name in _cells(rows, columns.tags):  # So there is no header.
            table = open_table(file, [], names=[str(n + 1) for n in range(len(table.columns))])
            rows = list(table.rows(bad_rows))
    words = table.columns[columns.words]
    tags = "no tags" if columns.tags is None else f"tags in {table.columns[columns.tags]!r}"
    log.info("%s: a %s in each row of %r, and %s.", file, columns.row_holds, words, tags)
    if columns.row_holds == "word":
        sentences = list(_from_word_rows(rows, columns, bad_rows))
    elif columns.row_holds == "sentence":
        sentences = list(_from_sentence_rows(rows, columns, bad_rows))
    else:
        texts = list(_spanned_texts(rows, columns, bad_rows))
        if columns.tags is not None:
            unusable = annotations.unannotated_lines(file.path, table.columns, rows, columns.words)
            texts = _annotated(table, texts, unusable, options.missing_labels, is_to_predict)
        sentences = tag_texts(file.path, texts, bad_rows, options.skip_bad_rows)
    bad_rows.summarize()
    if not sentences:
        raise InputError(f"{file} holds no words.")
    return [dataclasses.replace(s, row=table.row_number(s.line_numbers[0])) for s in sentences]


def _find_columns(table: Table, rows: list[Row], options: NerOptions) -> _Columns:
    def filled(index: int | None) -> list[str]:
        return [] if index is None else [c[index] for _, c in rows if c[index].strip()]

    def holds_objects(index: int | None) -> bool:
        return is_nested(next(filter(None, map(parse_list, filled(index))), None))

    words = table.column(ColumnRole(_WORDS, "word_column"), options.word_column)
    text = words if options.word_column else table.find(_TEXTS)
    if text is not None and holds_objects(words):  # Prodigy's tokens.
        words = None
    tags = table.column(ColumnRole(_TAGS, "tag_column"), options.tag_column)
    tags = tags if filled(tags) else None

    if text is not None and (words in (None, text) or tags is None or holds_objects(tags)):
        candidates = [tags] if options.tag_column else [table.find([name]) for name in _SPANS]
        for index in candidates:
            if holds_objects(index) or set(filled(index)) == {"[]"}:
                return _Columns("text", text, index)

    column = text if words is None else words
    if column is None:
        raise table.missing("of words or texts", f"Name it with --word_column. {LAYOUTS}")
    sample = filled(column)[:_ROWS_SAMPLED]
    sentence = table.column(ColumnRole(_SENTENCES, "sentence_column"), options.sentence_column)
    sentence = None if sentence == column else sentence
    document = table.find(_DOCUMENTS)
    if 2 * sum(parse_list(cell) is not None for cell in sample) > len(sample):
        return _Columns("sentence", column, tags, document=document)
    are_single = 2 * sum(len(cell.split()) == 1 for cell in sample) > len(sample)
    is_text_alone = words is None and tags is None and sentence is None
    if are_single and not is_text_alone:
        return _Columns("word", column, tags, sentence, document)
    return _Columns("text" if tags is None else "sentence", column, tags, document=document)


def _spanned_texts(rows: list[Row], columns: _Columns, bad_rows: BadRows) -> Iterator[SpannedText]:
    for line, cells in rows:
        text = cells[columns.words]
        try:
            spans = None if columns.tags is None else parse_spans(cells[columns.tags], text)
            yield SpannedText(line, text, spans)
        except InputError as error:
            bad_rows.report(line, str(error))


def _annotated(
    table: Table,
    texts: list[SpannedText],
    unusable: set[int],
    missing_labels: str | None,
    is_to_predict: bool,
) -> list[SpannedText]:
    """Returns the texts that someone annotated. A file to predict keeps all, but maybe no spans."""
    empty = [text.line for text in texts if not text.spans]
    # Doccano exports unannotated texts too. A published corpus has neither of its columns.
    is_doubtful = not {"id", "label", "labels"}.isdisjoint(table.columns)
    if not (missing_labels or is_doubtful):
        missing_labels = "keep"
    if empty and missing_labels != "keep" and not annotations.marks_unannotated(table.columns):
        if not (missing_labels or is_to_predict):
            raise annotations.empty_labels_error(table.path, empty)
        log.info("%s: no spans, so not annotated: lines %s.", table.path, listing(empty))
        unusable.update(empty)
    if unusable and is_to_predict:
        log.info("%s is not scored, as some texts lack labels. See --missing_labels.", table.path)
        return [text._replace(spans=None) for text in texts]
    return [text for text in texts if text.line not in unusable]


def _from_word_rows(rows: list[Row], columns: _Columns, bad_rows: BadRows) -> Iterator[Sentence]:
    """Yields sentences, which end where their column changes or, without one, at an empty row."""
    if columns.sentence is None:
        numbers = [line - index for index, (line, _) in enumerate(rows)]
    else:
        numbers = _number_runs(rows, columns.sentence)
    keyed = zip(_number_runs(rows, columns.document), numbers, rows, strict=True)
    for (document, _), group in itertools.groupby(keyed, lambda each: each[:2]):
        own_rows = [row for _, _, row in group]
        lines = [line for line, _ in own_rows]
        words = _cells(own_rows, columns.words)
        tags = None if columns.tags is None else _cells(own_rows, columns.tags)
        if tags and "" in tags:  # The rest of the sentence would be wrong without the word.
            bad_rows.report(lines[tags.index("")], "the word has no tag, such as O.")
        else:
            yield Sentence(words, tags, lines, document)


def _from_sentence_rows(
    rows: list[Row], columns: _Columns, bad_rows: BadRows
) -> Iterator[Sentence]:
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
    """Returns how often the column has changed by each row. An empty cell repeats the last."""
    if column is None:
        return [0] * len(rows)
    numbers, number, above = [], 0, ""
    for cell in _cells(rows, column):
        if cell and cell != above:
            number, above = number + 1, cell
        numbers.append(number)
    return numbers
