"""Texts with character spans, as Doccano, Prodigy and Label Studio export them."""

import contextlib
import json
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from core.errors import BadRows, InputError, listing, log
from data.tables.cells import parse_list
from data.tables.table import Row, Table
from tasks.tagging.table_columns import Columns


class LabelledSpan(NamedTuple):
    """The characters from `start` up to, but without, `end`."""

    start: int
    end: int
    label: str
    # What the export says they are, if it does.
    quote: str | None = None


class SpannedText(NamedTuple):
    line: int
    text: str
    # None for a text that was rejected, skipped or not yet labelled.
    spans: list[LabelledSpan] | None


def read_texts(
    table: Table, rows: list[Row], columns: Columns, bad_rows: BadRows, keeps_unlabelled: bool
) -> list[SpannedText]:
    """Either all the texts that are returned have spans, or none."""
    answer = table.find(["answer"])  # Prodigy's.
    texts, disputed = [], []
    for line, cells in rows:
        try:
            text = cells[columns.words]
            items = None if columns.tags is None else _items(cells[columns.tags])
            if table.columns[columns.words] == "data" and (data := _as_object(text)) is not None:
                text, annotations = _text_in(data), _valid_annotations(items or [])
                items = _results(annotations[-1]) if annotations else None
                if len(annotations) > 1:
                    disputed.append(line)
            if answer is not None and cells[answer] in ("reject", "ignore"):
                items = None
            spans = None if items is None else [span for item in items for span in _spans(item)]
            texts.append(SpannedText(line, text, spans))
        except InputError as error:
            bad_rows.report(line, str(error))

    def warn(lines: list[int], fate: str) -> None:
        if lines:
            counts = f"{len(lines)} of {len(rows)}"
            log.warning("%s: %s texts %s: lines %s.", table.path, counts, fate, listing(lines))

    warn(disputed, "have several annotations, of which the last is read")
    unlabelled = [text.line for text in texts if text.spans is None]
    if len(unlabelled) in (0, len(texts)):
        return texts
    if keeps_unlabelled:
        warn(unlabelled, "were rejected, skipped or not labelled, so the file is not scored")
        return [text._replace(spans=None) for text in texts]
    warn(unlabelled, "were rejected, skipped or not labelled, and are left out")
    return [text for text in texts if text.spans is not None]


def _items(cell: str) -> list[Any]:
    items = parse_list(cell) if cell.strip() else []
    if items is None:
        raise InputError(f"{cell!r:.60} is not a list of spans.")
    return items


def _spans(item: Any) -> Iterator[LabelledSpan]:
    if isinstance(item, list | tuple) and len(item) == 3:
        fields = dict(zip(("start", "end", "label"), item, strict=True))
    else:
        fields = item if isinstance(item, dict) else {}
    if fields.get("answer") in ("reject", "ignore"):
        return
    start = _offset(fields.get("start", fields.get("start_offset")))
    end = _offset(fields.get("end", fields.get("end_offset")))
    labels = fields.get("labels", fields.get("label", fields.get("type")))
    quote = fields["text"] if isinstance(fields.get("text"), str) else None
    for label in labels if isinstance(labels, list) else [labels]:
        name = " ".join(label.split()) if isinstance(label, str) else ""
        if start is None or end is None or not name:
            raise InputError(f"{item!r:.80} is not a span: a start, an end and a label's name.")
        yield LabelledSpan(start, end, unicodedata.normalize("NFC", name), quote)


def _offset(value: Any) -> int | None:
    """A table that was saved on the way may have made 9.0 or "9" of it."""
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 12 else None


# Label Studio's full export nests a task's text in `data`, and its spans in `annotations`.


def _as_object(cell: str) -> dict[str, Any] | None:
    if cell.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return dict(json.loads(cell))
    return None


def _text_in(data: dict[str, Any]) -> str:
    texts = {name: value for name, value in data.items() if isinstance(value, str)}
    if "text" not in texts and len(texts) != 1:
        raise InputError(f"its data ({listing(data)}) must hold one string, or one named text.")
    return texts.get("text", next(iter(texts.values())))


def _valid_annotations(annotations: list[Any]) -> list[dict[str, Any]]:
    """Those marked as the ground truth, or else all that were not skipped."""
    made = [a for a in annotations if isinstance(a, dict) and not a.get("was_cancelled")]
    return [annotation for annotation in made if annotation.get("ground_truth")] or made


def _results(annotation: dict[str, Any]) -> list[Any]:
    results = annotation.get("result")
    if not isinstance(results, list):
        raise InputError("an annotation has no list named result.")
    values = (result.get("value") for result in results if isinstance(result, dict))
    # The others are relations, comments, and choices about the whole text.
    return [value for value in values if isinstance(value, dict) and "labels" in value]
