"""SWAG's layout: a sentence, the start of the next, and the endings to choose from."""

from typing import NamedTuple

from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.table import open_table

_LAYOUT = "SWAG's layout has sent1, sent2, ending0, ending1 and so on, and label, counted from 0."
_EXPECTED = ("sent1", "sent2", "startphrase", "ending0", "ending1", "label")


class ChoiceRow(NamedTuple):
    context: str
    choices: tuple[str, ...]
    label: int | None


def read_choices(file: TextFile, needs_labels: bool, skip_bad_rows: bool) -> list[ChoiceRow]:
    table = open_table(file, _EXPECTED)
    context = table.find(["sent1", "startphrase"])
    # startphrase already ends with sent2.
    opening = table.find(["sent2"]) if context == table.find(["sent1"]) else None
    endings: list[int] = []
    while (column := table.find([f"ending{len(endings)}"])) is not None:
        endings.append(column)
    label = table.find(["label"])
    if context is None:
        raise table.missing("'sent1'", _LAYOUT)
    if len(endings) < 2:
        raise table.missing(f"'ending{len(endings)}'", _LAYOUT)
    if needs_labels and label is None:
        raise table.missing("'label'", _LAYOUT)

    rows = []
    bad_rows = BadRows(file.path, skip_bad_rows if needs_labels else None)
    for line, cells in table.rows(bad_rows):
        texts = [cells[column].strip() for column in endings]
        while texts and not texts[-1]:  # A row may have fewer endings than the file has columns.
            texts.pop()
        stated = "" if label is None else cells[label].strip()
        answer = {str(index): index for index in range(len(texts))}.get(stated.removesuffix(".0"))
        if len(texts) < 2 or not all(texts):
            bad_rows.report(line, f"ending{[*texts, ''].index('')} is empty.")
        elif answer is None and needs_labels:
            bad_rows.report(line, f"label {stated!r} is not a number from 0 to {len(texts) - 1}.")
        else:
            start = "" if opening is None else cells[opening]
            choices = tuple(f"{start} {text}".strip() for text in texts)
            rows.append(ChoiceRow(cells[context].strip(), choices, answer))
    bad_rows.summarize()
    if not rows:
        raise InputError(f"{file} holds no examples.")
    return rows
