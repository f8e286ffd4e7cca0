"""JSON Lines and JSON arrays, with an object for each row."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from core.errors import InputError, listing
from core.json_text import parse_json
from core.text import TextFile
from data.tables.annotations import flatten_label_studio
from data.tables.cells import Contents, Row, as_cell, is_filled, is_nested
from data.tables.header import column_key

_LAYOUTS = (
    'Save each part as a file with an object for each row, such as {"text": ..., "label": ...}: '
    "one a line, or all in one array."
)


def json_contents(file: TextFile, first_line: str, expected: Collection[str]) -> Contents:
    document: list[Any] | None = None
    if first_line.lstrip().startswith("[") and not _starts_lines_of_arrays(file, first_line):
        document = parse_json(file.text(), file.path)
    elif first_line.rstrip().endswith(("{", "[", ",", ":")):  # One object over several lines.
        document = [parse_json(file.text(), file.path)]

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        values: Iterable[tuple[int, Any]]
        if document is None:
            lines = filter(is_filled, enumerate(file.lines(), 1))
            values = ((line, parse_json(text, file.path, line)) for line, text in lines)
        else:
            values = enumerate(document, 1)
        for line, value in values:
            if not isinstance(value, dict):
                raise InputError(
                    f"{file}, line {line}: expected a JSON object, starting with '{{'.\n{_LAYOUTS}"
                )
            yield line, flatten_label_studio(value)

    first_two = [value for _, value in itertools.islice(objects(), 2)]
    if len(first_two) == 1 and _holds_all_rows(first_two[0], expected):
        keys = listing(repr(key[:30]) for key in first_two[0])
        raise InputError(f"{file} is one JSON object, with its rows under {keys}.\n{_LAYOUTS}")
    columns = list(dict.fromkeys(key for _, value in objects() for key in value))

    def rows() -> Iterator[Row]:
        return ((line, [as_cell(value.get(key)) for key in columns]) for line, value in objects())

    return Contents(columns, rows)


def _starts_lines_of_arrays(file: TextFile, first_line: str) -> bool:
    following = itertools.islice(filter(str.strip, file.lines()), 1, None)
    return first_line.rstrip().endswith("]") and next(following, "").lstrip().startswith("[")


def _holds_all_rows(value: dict[str, Any], expected: Collection[str]) -> bool:
    """Tells {"train": [...]}, {"text": [...]} and {"text": {"0": ...}} from one row."""
    keys = set(map(column_key, expected))
    for name, field in value.items():
        is_words = name in ("tokens", "words") and isinstance(field, list) and not is_nested(field)
        if column_key(name) in keys and (is_words or not isinstance(field, list | dict)):
            return False
    return any(isinstance(field, list | dict) for field in value.values())
