"""The layouts of GLUE's and XNLI's files: tab-separated, with no quoting."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from core.errors import BadRows, InputError, listing
from core.text import TextFile


@dataclasses.dataclass(frozen=True)
class GlueFile:
    """Where a file keeps its texts and its label. A test file has no label column."""

    name: str
    text_columns: tuple[int, ...]
    label_column: int | None = None
    has_header: bool = True
    # XNLI keeps all languages in one file, each row's in its first column.
    by_language: bool = False

    def path_in(self, folder: str, language: str) -> str:
        return os.path.join(folder, self.name.format(language=language))


@dataclasses.dataclass(frozen=True)
class GlueTask:
    """A task's files, and its labels in the order of their ids. Regression has none.

    `dev` and `test` map a suffix for output names to a file: MNLI has two of each.
    """

    name: str
    labels: tuple[str, ...]
    metrics: tuple[str, ...]
    train: GlueFile | None
    dev: Mapping[str, GlueFile]
    test: Mapping[str, GlueFile]

    def predictions_file(self, suffix: str) -> str:
        """Returns the name that the GLUE server knows a test set's predictions by."""
        part = {"": "-m", "_mismatched": "-mm"}[suffix] if len(self.test) > 1 else ""
        return f"{self.name}{part}.tsv"


class Row(NamedTuple):
    texts: tuple[str, ...]
    target: float | None
    line: int = 0


def _usual(
    name: str,
    labels: tuple[str, ...],
    metrics: tuple[str, ...],
    texts: tuple[int, ...],
    label: int,
    test_texts: tuple[int, ...] = (),
    has_header: bool = True,
) -> GlueTask:
    train, dev = (GlueFile(file, texts, label, has_header) for file in ("train.tsv", "dev.tsv"))
    test = GlueFile("test.tsv", test_texts or texts)
    return GlueTask(name, labels, metrics, train, {"": dev}, {"": test})


_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_INFERENCE = ("contradiction", "entailment", "neutral")
_ACCURACY = ("accuracy",)
_MNLI_PARTS = {"": "matched", "_mismatched": "mismatched"}

GLUE_TASKS = (
    _usual("CoLA", _BINARY, ("mcc", "accuracy"), (3,), 1, test_texts=(1,), has_header=False),
    _usual("SST-2", _BINARY, _ACCURACY, (0,), 1, test_texts=(1,)),
    _usual("MRPC", _BINARY, ("f1", "accuracy"), (3, 4), 0),
    _usual("STS-B", (), ("spearman", "pearson"), (7, 8), -1),
    _usual("QQP", _BINARY, ("f1", "accuracy"), (3, 4), 5, test_texts=(1, 2)),
    GlueTask(
        "MNLI",
        _INFERENCE,
        _ACCURACY,
        GlueFile("train.tsv", (8, 9), -1),
        {key: GlueFile(f"dev_{part}.tsv", (8, 9), -1) for key, part in _MNLI_PARTS.items()},
        {key: GlueFile(f"test_{part}.tsv", (8, 9)) for key, part in _MNLI_PARTS.items()},
    ),
    _usual("QNLI", _ENTAILMENT, _ACCURACY, (1, 2), -1),
    _usual("RTE", _ENTAILMENT, _ACCURACY, (1, 2), -1),
    _usual("WNLI", _BINARY, _ACCURACY, (1, 2), -1),
    GlueTask("AX", _INFERENCE, _ACCURACY, None, {}, {"": GlueFile("diagnostic.tsv", (1, 2))}),
    GlueTask(
        "XNLI",
        _INFERENCE,
        _ACCURACY,
        GlueFile(os.path.join("multinli", "multinli.train.{language}.tsv"), (0, 1), 2),
        {"": GlueFile("xnli.dev.tsv", (6, 7), 1, by_language=True)},
        {"": GlueFile("xnli.test.tsv", (6, 7), by_language=True)},
    ),
)

_TEXT_NAMES = (
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
    ("sentence",),
)
_LABEL_NAMES = ("gold_label", "label", "score", "quality", "is_duplicate")

# XNLI's translated training files spell one label differently.
_LABEL_SPELLINGS = {"contradictory": "contradiction"}


def reads_pairs(name: str | None) -> bool:
    """Tells whether `name` is a task whose examples are pairs of texts."""
    return any(task.name == name and len(task.test[""].text_columns) > 1 for task in GLUE_TASKS)


def glue_task(name: str) -> GlueTask:
    """Returns the task of that name, in any case and with or without its hyphen."""
    for task in GLUE_TASKS:
        if name.lower().replace("-", "") == task.name.lower().replace("-", ""):
            return task
    names = ", ".join(task.name for task in GLUE_TASKS)
    raise InputError(f"--task_name={name} is not a task. Choose one of {names}.")


def read_rows(
    file: TextFile, layout: GlueFile, labels: tuple[str, ...], language: str, skip_bad_rows: bool
) -> list[Row]:
    rows = []
    # A test row cannot be skipped: predictions are matched to rows by their order.
    bad_rows = BadRows(file.path, None if layout.label_column is None else skip_bad_rows)
    layout = _as_headed(file, layout)
    for number, fields, width in _records(file, layout, labels):
        if layout.by_language and fields[0].strip() != language:
            continue
        try:
            rows.append(_parse(fields, width, layout, labels)._replace(line=number))
        except InputError as error:
            bad_rows.report(number, str(error))
    bad_rows.summarize()
    if not rows:
        in_language = f" in the language {language!r}" if layout.by_language else ""
        raise InputError(f"{file} holds no examples{in_language}.")
    for place, column in enumerate(layout.text_columns):
        if not any(row.texts[place].strip() for row in rows):
            raise InputError(f"{file}: column {column + 1} is empty, and should hold texts.")
    return rows


def _as_headed(file: TextFile, layout: GlueFile) -> GlueFile:
    """Returns the layout that the header shows, if it has the official names in any order."""
    first_line = next(filter(str.strip, file.lines()), "")
    header = [name.strip().lower() for name in first_line.split("\t")]
    texts = next((names for names in _TEXT_NAMES if set(names) <= set(header)), ())
    label = next((header.index(name) for name in _LABEL_NAMES if name in header), None)
    has_labels = layout.label_column is not None
    if len(texts) != len(layout.text_columns) or (has_labels and label is None):
        return layout
    return dataclasses.replace(
        layout,
        text_columns=tuple(map(header.index, texts)),
        label_column=label if has_labels else None,
        has_header=True,
    )


def _records(
    file: TextFile, layout: GlueFile, labels: tuple[str, ...]
) -> Iterator[tuple[int, list[str], int]]:
    """Yields each data line's number and fields, and how many fields the first line has."""
    width = 0
    for number, line in enumerate(file.lines(), start=1):
        if not line.strip():
            continue
        fields = line.split("\t")
        is_first = not width
        if is_first:
            width = len(line.rstrip().split("\t") if layout.has_header else fields)
            needed = max(*layout.text_columns, layout.label_column or 0) + 1
            if layout.label_column == -1:  # After the texts.
                needed += 1
            if width < needed:
                raise InputError(
                    f"{file}, line {number}: this task needs at least {needed} tab-separated "
                    f"columns, and the line has {width}. Check --task_name and the file."
                )
        if not (is_first and layout.has_header and _is_header(fields, width, layout, labels)):
            yield number, fields, width


def _is_header(fields: list[str], width: int, layout: GlueFile, labels: tuple[str, ...]) -> bool:
    """Tells a header from data, since a file may be saved without one: data has a valid label."""
    if layout.label_column is None:
        return not fields[0].strip().isdigit()
    try:
        parse_target(fields[:width][layout.label_column], labels)
    except InputError:
        return True
    return False


def _parse(fields: list[str], width: int, layout: GlueFile, labels: tuple[str, ...]) -> Row:
    if len(fields) < width or any(field.strip() for field in fields[width:]):
        raise InputError(f"the row has {len(fields)} fields, where the first line has {width}.")
    texts = tuple(fields[column] for column in layout.text_columns)
    if layout.label_column is None:
        return Row(texts, None)
    if not any(map(str.strip, texts)):
        raise InputError("the row has no text.")
    return Row(texts, parse_target(fields[:width][layout.label_column], labels))


def parse_target(field: str, labels: tuple[str, ...]) -> float:
    label = field.strip().lower()
    if labels:
        label = _LABEL_SPELLINGS.get(label, label)
        if label not in labels:
            raise InputError(f"label {field!r} is not one of the task's ({listing(labels)}).")
        return labels.index(label)
    try:
        score = float(label)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f"the score {field!r} is not a number such as 3.8.")
    return score
