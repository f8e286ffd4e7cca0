"""The rows of a corpus to search: a table's, or a text file's lines."""

import os
from collections.abc import Iterator

from apps.search.options import SearchOptions
from core import filesystem
from core.comma_lists import split_list
from core.errors import BadRows, log
from core.files import expand_globs
from data.tables.inputs import open_inputs
from data.tables.text_columns import TEXT, USUAL_TEXT_NAMES, ColumnNames

# A text, and the fields to show with it.
Row = tuple[str, dict[str, str]]

_TEXT_NAMES = ("text", "passage", "abstract", "description", *USUAL_TEXT_NAMES, "answer", "title")
_TEXT = TEXT._replace(usual_names=_TEXT_NAMES)


def corpus_files(options: SearchOptions) -> list[str]:
    if filesystem.isfile(options.corpus):
        return [options.corpus]
    paths = expand_globs(options.corpus, "corpus", enters_folders=True)
    # Vectors may be kept among the documents, by this search or by another.
    indexes = {
        os.path.dirname(path) for path in paths if os.path.basename(path) == "text_hashes.npy"
    }
    return [path for path in paths if os.path.dirname(path) not in indexes]


def read_corpus(paths: list[str], options: SearchOptions) -> Iterator[Row]:
    """Yields each text that is not empty, with its row's other cells or its line's number."""
    explicit = ColumnNames(options.text_column, header=options.column_names)
    for path in paths:
        table = open_inputs(options.text_file(path), _TEXT.usual_names, explicit)
        columns = [table.require(_TEXT, name) for name in split_list(options.text_column or "")]
        if not columns:  # The text, after its title.
            found = dict.fromkeys([table.find(["title"]), table.require(_TEXT)])
            columns = [column for column in found if column is not None]
        log.info("%s: texts in %s.", path, table.describe(columns))
        source = {"file": path} if paths[1:] else {}
        others = {n: name for n, name in enumerate(table.distinct_names()) if n not in columns}
        bad_rows = BadRows(path, options.skip_bad_rows)
        for line, cells in table.rows(bad_rows):
            fields = {name: cells[column] for column, name in others.items()}
            if not (fields or table.has_header):
                fields = {"line": str(line)}
            if text := " ".join(filter(None, (cells[column].strip() for column in columns))):
                yield text, source | fields
        bad_rows.summarize()
