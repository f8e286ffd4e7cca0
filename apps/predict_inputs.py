"""What `bertkit predict` reads: a table's rows, JSON objects, or texts with " ||| " in them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from core.errors import InputError
from core.json_text import parse_json
from core.text import TextFile, read_stdin
from data.batches.examples import PART_SEPARATOR
from data.tables.cells import parse_list
from data.tables.header import column_key
from data.tables.inputs import holds_table, is_header, open_inputs
from data.tables.table import JSON_NAME, detect_format
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import Fields, PredictionAdapter, Words

_JSON_OBJECT = re.compile(r'\s*\{\s*"')
# The first line of an array of objects, or of a value over several lines.
_JSON_DOCUMENT = re.compile(r'\s*(\[\s*\{\s*"|[\[{]\s*\{?\s*$)')
# A blank line or a title may precede a table.
_LINES_CHECKED = 3


class Input(NamedTuple):
    line: int
    # What the line said, to be repeated beside its result.
    fields: Fields
    # Empty for a blank line, or a bad one.
    texts: list[str]
    # What is wrong with it.
    error: str | None = None


class InputReader(NamedTuple):
    """Finds texts under the user's names, else under the training file's, else the usual ones."""

    adapter: PredictionAdapter
    needs_pairs: bool = False
    explicit: ColumnNames = ColumnNames()
    learned: ColumnNames = ColumnNames()

    def read_file(self, file: TextFile) -> Iterator[Input]:
        if detect_format(file) == "json":  # JSON Lines go as lines, so values keep their types.
            is_table = bool(_JSON_DOCUMENT.match(file.start().partition("\n")[0]))
        else:
            is_table = self.explicit != ColumnNames() or holds_table(file, self._names)
        return self._rows(file) if is_table else self.read_lines(file.lines(), file.path)

    def read_pipe(self, pipe: TextFile) -> Iterator[Iterator[Input]]:
        """Yields standard input's lines in groups, each of which can be read without waiting."""
        numbers = itertools.count(1)
        return (self.read_lines(lines, pipe.path, numbers) for lines in read_stdin(pipe, "a text"))

    def read_lines(
        self, lines: Iterable[str], source: str, numbers: Iterator[int] | None = None
    ) -> Iterator[Input]:
        for line, number in zip(lines, numbers or itertools.count(1), strict=False):
            if not line.strip():
                yield Input(number, {}, [])
                continue
            if number <= _LINES_CHECKED:
                self._check_is_no_table(line, source)
            fields: Fields = {}
            try:
                fields = self._parse(line, is_json=bool(JSON_NAME.search(source)))
                texts = self._texts(fields)
                self.adapter.check(texts)
            except InputError as error:
                yield Input(number, fields, [], str(error))
            else:
                yield Input(number, fields, texts)

    @property
    def _names(self) -> list[str]:
        return [*self.explicit.listed(), *self.learned.listed(), *self.adapter.usual_columns]

    def _rows(self, file: TextFile) -> Iterator[Input]:
        table = open_inputs(file, self._names, self.explicit)
        texts_of = self.adapter.row_reader(table, self.explicit, self.learned, self.needs_pairs)
        names = table.distinct_names()
        for line, cells, fault in table.checked_rows():
            if fault:
                yield Input(line, {}, [], fault)
                continue
            fields = dict(zip(names, cells, strict=True))
            try:
                texts = texts_of(cells)
                if has_text := any(map(str.strip, texts)):
                    self.adapter.check(texts)
            except InputError as error:
                yield Input(line, fields, [], str(error))
            else:
                yield Input(line, fields, texts if has_text else [])

    def _check_is_no_table(self, line: str, source: str) -> None:
        """Refuses a table among lines. It is read twice, and so only from a file."""
        if _JSON_OBJECT.match(line):
            return
        if _JSON_DOCUMENT.match(line) or is_header(line, self._names) or self.explicit.listed():
            raise InputError(
                f"{source}: {line!r:.40} looks like a table or a JSON array. Save that as .csv "
                'or .json, for --input_file.\nIf it is a text, write it as {"text": "..."}.'
            )

    def _parse(self, line: str, is_json: bool) -> Fields:
        names = self.adapter.fields
        if _JSON_OBJECT.match(line):
            try:
                return parse_json(line, "")
            except InputError as error:
                raise InputError(str(error).partition(": ")[2]) from error  # Less its place.
        if is_json or (line.lstrip().startswith('["') and parse_list(line)):
            example = (*self.adapter.word_fields, *names)[0]
            raise InputError(f"expected a JSON object with the field {example!r}.")
        if self.adapter.takes_list:
            first, *others = line.split(PART_SEPARATOR)
            return dict(zip(names, (first, others), strict=True))
        return dict(zip(names, line.split(PART_SEPARATOR, len(names) - 1), strict=False))

    def _texts(self, fields: Fields) -> list[str]:
        names = self.adapter.fields
        by_key = {column_key(name): value for name, value in fields.items()}
        given = [(each.text, each.text_pair) for each in (self.explicit, self.learned)]
        texts: list[Any] = []
        for name, explicit, learned in zip(names, *given, strict=False):
            if explicit and column_key(explicit) not in by_key:
                raise InputError(f"expected a JSON object with the field {explicit!r}.")
            key = column_key(explicit or learned or name)
            value = by_key.get(key if key in by_key else column_key(name))
            if texts and self.adapter.takes_list and isinstance(value, list):
                texts += value
            elif value is not None or not texts:
                texts.append(value)
        if self.adapter.word_fields and not isinstance(texts[0], str):
            return self._words([texts[0], *map(by_key.get, self.adapter.word_fields)])
        min_texts = 1 + self.needs_pairs + self.adapter.takes_list
        if len(texts) < min_texts or not all(isinstance(text, str) for text in texts):
            needed = names if self.needs_pairs else names[:1]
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
            f"this model needs {self.adapter.fields[0]}, or a list of strings in "
            f"{' or '.join(self.adapter.word_fields)}."
        )
