"""The rows of a corpus to search: a table's, or a text file's lines."""

import os
from collections.abc import Iterator

from apps.search.options import SearchOptions
from core import filesystem
from core.comma_lists import split_list
from core.errors import BadRows, log
from core.files import expand_globs
from data.tables.table import Table, is_json, is_table, open_table
from data.tables.text_columns import USUAL_TEXT_NAMES

# A text, and the fields to show with it.
Row = tuple[str, dict[str, str]]

_TEXT_NAMES = ("text", "passage", "abstract", "description", *USUAL_TEXT_NAMES, "answer", "title")


def corpus_files(options: SearchOptions) -> list[str]:
    if filesystem.isfile(options.corpus):
        return [options.corpus]
    paths = expand_globs(options.corpus, "corpus", enters_folders=True)
    # Vectors may be kept among the documents, by this search or by another.
    indexes = {
        os.path.dirname(path) for path in paths if os.path.basename(path) == "text_hashes.npy"
    }
    return [path for path in paths if os.path.dirname(path) not in indexes]


def read_rows(paths: list[str], options: SearchOptions) -> Iterator[Row]:
    for path in paths:
        source = {"file": path} if paths[1:] else {}
        for text, fields in _rows_of(path, options):
            if text:
                yield text, source | fields


def _rows_of(path: str, options: SearchOptions) -> Iterator[Row]:
    file = options.text_file(path)
    is_named = options.text_column or options.column_names or is_table(path)
    if not (is_named or is_json(path, next(filter(str.strip, file.lines()), ""))):
        yield from ((line.strip(), {"line": str(n)}) for n, line in enumerate(file.lines(), 1))
        return
    explicit = split_list(options.text_column or "")
    table = open_table(file, [*explicit, *_TEXT_NAMES], split_list(options.column_names or ""))
    columns = _text_columns(table, explicit)
    log.info(
        "%s: texts in %s.", path, " and ".join(repr(table.columns[n].strip()) for n in columns)
    )
    others = {n: name for n, name in enumerate(table.distinct_names()) if n not in columns}
    bad_rows = BadRows(path, options.skip_bad_rows)
    for _, cells in table.rows(bad_rows):
        text = " ".join(filter(None, (cells[column].strip() for column in columns)))
        yield text, {name: cells[column] for column, name in others.items()}
    bad_rows.summarize()


def _text_columns(table: Table, explicit: list[str]) -> list[int]:
    """By default the text, after its title."""
    way_out = "Name it with --text_column or, if there is no header, list all with --column_names."
    if missing := [name for name in explicit if table.find([name]) is None]:
        raise table.missing(repr(missing[0]), way_out)
    found = [table.find([name]) for name in explicit] or [
        table.find(["title"]),
        table.find(_TEXT_NAMES),
    ]
    if found[-1] is None:
        raise table.missing("of texts", way_out)
    return list(dict.fromkeys(column for column in found if column is not None))
