"""The lines that `bertkit predict` reads: JSON objects, or texts with " ||| " between them."""

import re
from typing import Any, NamedTuple

from core.errors import InputError, log
from core.json_text import parse_json
from data.batches.examples import PART_SEPARATOR
from data.tables.cells import parse_list
from data.tables.header import SEPARATORS, column_key
from data.tables.table import is_json_name
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import Fields, PredictionAdapter, Words

_JSON_OBJECT = re.compile(r'\s*\{\s*"')
# The start of an array of objects, or of a value over several lines.
JSON_DOCUMENT = re.compile(r'\s*(\[\s*\{\s*"|[\[{]\s*\{?\s*$)')


class Input(NamedTuple):
    line: int
    # What the line said, to be repeated beside its result.
    fields: Fields
    # Empty for a blank line, or a bad one.
    texts: list[str]
    # What is wrong with it.
    error: str | None = None


def known_names(form: PredictionAdapter, explicit: ColumnNames, learned: ColumnNames) -> list[str]:
    """Those that the texts' columns may have."""
    named = (explicit.text, explicit.text_pair, learned.text, learned.text_pair)
    return [*filter(None, named), *form.usual_columns]


class LineParser:
    """Is called with each line in turn."""

    def __init__(
        self,
        form: PredictionAdapter,
        source: str,
        needs_pairs: bool,
        explicit: ColumnNames,
        learned: ColumnNames,
    ) -> None:
        """A field has the name that the user `typed`; else the training file's, or its own."""
        self._form = form
        self._source = source
        self._needs_pairs = needs_pairs
        self._typed = (explicit.text, explicit.text_pair)
        self._learned = (learned.text, learned.text_pair)
        self._keys = set(map(column_key, known_names(form, explicit, learned)))
        self._names_columns = explicit != ColumnNames()
        self._number = 0
        self._is_first = True

    def __call__(self, line: str) -> Input:
        self._number += 1
        fields: Fields = {}
        if not line.strip():
            return Input(self._number, fields, [])
        if self._is_first:
            self._is_first = False
            self._check_layout(line)
        try:
            fields = self._as_json(line) or self._as_parts(line)
            texts = self._texts(fields)
            self._form.check(texts)
        except InputError as error:
            return Input(self._number, fields, [], str(error))
        return Input(self._number, fields, texts)

    def _check_layout(self, first_line: str) -> None:
        """A table is read only from a file, since it is read twice."""
        if JSON_DOCUMENT.match(first_line):
            raise InputError(
                f"{self._source} holds JSON that is not an object a line. Write it so, or save an "
                "array of objects as a file for --input_file."
            )
        if _JSON_OBJECT.match(first_line):
            return
        if self._names_columns:
            raise InputError(
                f"{self._source} holds plain lines, which have no columns to name. Save a table as "
                "a file for --input_file."
            )
        if is_json_name(self._source):
            log.warning("%s: lines that are no JSON objects are read as texts.", self._source)
        cells = re.split(f"[{SEPARATORS}]", first_line)
        if PART_SEPARATOR not in first_line and self._keys.intersection(map(column_key, cells)):
            log.warning(
                "%s starts like a table, but each whole line is read as a text. A table needs "
                "--input_file, and the ending .csv or .tsv or else --text_column.",
                self._source,
            )

    def _as_json(self, line: str) -> Fields | None:
        if line.lstrip().startswith('["') and parse_list(line):
            example = (*self._form.word_fields, *self._form.fields)[0]
            raise InputError(f"a JSON list, where a text or an object with {example!r} is needed.")
        if not _JSON_OBJECT.match(line):
            return None
        try:
            return parse_json(line, "")
        except InputError as error:
            if not is_json_name(self._source):
                return None  # Outside a JSON file, it may be a text that starts so.
            _place, _, cause = str(error).partition(": ")
            raise InputError(cause) from error

    def _as_parts(self, line: str) -> Fields:
        names = self._form.fields
        if self._form.takes_list:
            first, *others = line.split(PART_SEPARATOR)
            return dict(zip(names, (first, others), strict=True))
        return dict(zip(names, line.split(PART_SEPARATOR, len(names) - 1), strict=False))

    def _texts(self, fields: Fields) -> list[str]:
        names = self._form.fields
        by_key = {column_key(name): value for name, value in fields.items()}
        texts: list[Any] = []
        for name, explicit, learned in zip(names, self._typed, self._learned, strict=False):
            if explicit and column_key(explicit) not in by_key:
                raise InputError(f"expected a JSON object with the field {explicit!r}.")
            value = by_key.get(
                column_key(explicit or learned or name), by_key.get(column_key(name))
            )
            if texts and self._form.takes_list and isinstance(value, list):
                texts += value
            elif value is not None or not texts:
                texts.append(value)
        if self._form.word_fields and not isinstance(texts[0], str):
            return self._words([texts[0], *map(by_key.get, self._form.word_fields)])
        fewest = 1 + self._needs_pairs + self._form.takes_list
        if len(texts) < fewest or not all(isinstance(text, str) for text in texts):
            needed = names if self._needs_pairs else names[:1]
            raise InputError(
                f"this model needs {' and '.join(needed)}, in a JSON object or as plain text "
                f"with{PART_SEPARATOR}between the parts."
            )
        return texts

    def _words(self, values: list[Any]) -> Words:
        for value in values:
            if isinstance(value, list) and all(isinstance(word, str) for word in value):
                return Words(value)
        raise InputError(
            f"this model needs {self._form.fields[0]}, or a list of strings in "
            f"{' or '.join(self._form.word_fields)}."
        )
