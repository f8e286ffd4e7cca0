"""Telling a tagging file's layout, and reading it."""

import dataclasses

from core.comma_lists import split_list
from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.header import column_key, find_header
from data.tables.table import first_lines, is_binary_table, is_json
from tasks.tagging.conll import read_conll
from tasks.tagging.options import NerOptions
from tasks.tagging.sentences import Sentence, TaggedFile
from tasks.tagging.table_columns import USUAL_NAMES, ColumnFlags
from tasks.tagging.tag_tables import read_tag_table


def read_tagged(path: str, options: NerOptions, is_to_predict: bool = False) -> TaggedFile:
    """In a file to predict, every row needs an output, so none is left out."""
    file = options.text_file(path)
    flags = _column_flags(options)
    if is_tag_table(file, options):
        bad_rows = BadRows(path, None if is_to_predict else options.skip_bad_rows)
        tagged = read_tag_table(file, flags, bad_rows, keeps_unlabelled=is_to_predict)
    else:
        numbers = [_number(file, flags.word, "word"), _number(file, flags.tag, "tag")]
        if flags.sentence:
            raise InputError(f"--sentence_column needs a header, and {file} has none.")
        tagged = read_conll(file, *numbers)
    if not options.tag_names:
        return tagged
    names = split_list(options.tag_names)
    named = [_with_names(path, sentence, names) for sentence in tagged.sentences]
    return dataclasses.replace(tagged, sentences=named)


def _column_flags(options: NerOptions) -> ColumnFlags:
    return ColumnFlags(options.word_column, options.tag_column, options.sentence_column)


def is_tag_table(file: TextFile, options: NerOptions) -> bool:
    """CoNLL files are often named .tsv, so only a header tells a table from them."""
    if is_binary_table(file.path):
        return True
    if not (head := first_lines(file)):
        return False
    # Two lines, since the first word may be a bracket.
    if is_json(file.path, " ".join(line for _, line in head[:2])):
        return True
    explicit = {
        column_key(name) for name in _column_flags(options) if name and not name.isdecimal()
    }
    columns = set(map(column_key, find_header(head, [*explicit, *USUAL_NAMES]).columns))
    num_usual = len(columns.intersection(map(column_key, USUAL_NAMES)))
    # Without the name, a lone "text" may be the first of a file's words.
    is_csv = file.path.lower().removesuffix(".gz").endswith(".csv")
    has_commas = is_csv and all("," in line or ";" in line for _, line in head)
    return bool(columns & explicit) or has_commas or num_usual >= (1 if is_csv else 2)


def _number(file: TextFile, explicit: str | None, flag: str) -> int | None:
    if explicit and not explicit.isdecimal():
        raise InputError(
            f"{file} has no header that names {explicit!r}. Give --{flag}_column a number, from 1."
        )
    return int(explicit) if explicit else None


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
