"""The exports of annotation tools: which of their rows hold an annotation to learn from."""

from collections.abc import Collection, Sequence
from typing import Any

from core.errors import InputError, listing, log
from data.tables.cells import Row


def flatten_label_studio(task: dict[str, Any]) -> dict[str, Any]:
    """Turns a task of Label Studio's full export into a flat row. Any other object is kept.

    The annotation that is marked as the ground truth is read, or else the newest.
    """
    data, annotations = task.get("data"), task.get("annotations", task.get("completions"))
    if task.keys() <= {"id", "data", "predictions"}:  # As tasks are imported.
        annotations = []
    if not (isinstance(data, dict) and isinstance(annotations, list)):
        return task
    row = data | {"id": task.get("id"), "annotation_id": None}
    if len(texts := [value for value in data.values() if isinstance(value, str)]) == 1:
        row["text"] = texts[0]
    made = [each for each in annotations if isinstance(each, dict)]
    if not (made := [each for each in made if not each.get("was_cancelled")]):
        return row
    chosen = ([each for each in made if each.get("ground_truth")] or made)[-1]
    found: dict[str, list[Any]] = {}
    for result in chosen["result"] if isinstance(chosen.get("result"), list) else ():
        match result:
            case {"value": {"labels": _} as span}:
                found.setdefault("spans", []).append(span)
            case {"value": {"choices": [*choices]} as value} if "start" not in value:
                found.setdefault("label", []).extend(choices)
    return row | {"label": None} | found | {"annotation_id": chosen.get("id", 0)}


def is_from_prodigy(columns: Collection[str]) -> bool:
    return "answer" in columns and not {"_input_hash", "spans", "accept"}.isdisjoint(columns)


def marks_unannotated(columns: Collection[str]) -> bool:
    """Tells whether a table says which rows nobody annotated. Doccano's does not."""
    return is_from_prodigy(columns) or "annotation_id" in columns


def unannotated_lines(
    path: str,
    columns: Sequence[str],
    rows: Sequence[Row],
    text_column: int,
    learns_rejections: bool = False,
) -> set[int]:
    """Returns the lines that the tool marks as not to be learned, and reports them."""
    lines = set()
    if is_from_prodigy(columns):
        answer = columns.index("answer")
        unusable = ("ignore",) if learns_rejections else ("ignore", "reject")
        lines = {line for line, cells in rows if cells[answer] in unusable}
    elif "annotation_id" in columns:
        # Label Studio's JSON-MIN has a row for each annotation of a task, and later ids are higher.
        annotation = columns.index("annotation_id")
        task = columns.index("id") if "id" in columns else text_column
        in_order = sorted(rows, key=lambda row: row[1][annotation].zfill(20))
        annotated = ((line, cells) for line, cells in in_order if cells[annotation].strip())
        newest = {(cells[task] or line, cells[text_column]): line for line, cells in annotated}
        lines = {line for line, _ in rows}.difference(newest.values())
    if lines:
        log.warning(
            "%s: the labels of %d of %d rows are not used, as they were rejected, skipped, never "
            "annotated or annotated again: lines %s.",
            *(path, len(lines), len(rows), listing(sorted(lines))),
        )
    return lines


def empty_labels_error(path: str, lines: Sequence[int]) -> InputError:
    """Builds the error for rows without labels, in a file that does not say why they have none."""
    return InputError(
        f"{path}, line {lines[0]}: {len(lines):,} rows have no label, and the file does not say "
        "whether anyone annotated them.\nPass --missing_labels=keep if no label applies to them, "
        "or --missing_labels=skip to leave them out. Doccano can export approved texts only."
    )
