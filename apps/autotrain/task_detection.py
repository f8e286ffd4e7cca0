"""Telling from a file which task it is for. Each task's reader knows its own layouts."""

import heapq
import itertools
import random
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from core import filesystem
from core.comma_lists import join_list, split_list
from core.errors import BadRows, InputError, listing
from core.files import expand_globs
from core.text import TextFile
from data.tables.header import column_key
from data.tables.table import BINARY_FORMATS, Table, detect_format, open_table
from data.tables.text_columns import USUAL_NAMES, find_label_columns
from tasks.classification.labels import separator_in, split_labels
from tasks.common.split_files import find_split
from tasks.embedding import beir, text_sets
from tasks.multiple_choice.swag import SWAG_NAMES, holds_choices
from tasks.question_answering.squad import FIELD_NAMES, holds_questions, is_squad_json
from tasks.tagging import reading as tagging
from tasks.tagging.conll import is_conll

_ROWS_SAMPLED = 300
_MAX_LABEL_LENGTH = 40
_MAX_WORDS_IN_A_NAME = 3
_COLUMN_FLAGS = ("text_column", "text_pair_column", "label_column", "word_column", "tag_column")
_NAMES = (
    *USUAL_NAMES,
    *tagging.USUAL_NAMES,
    *SWAG_NAMES,
    *itertools.chain(*FIELD_NAMES.values(), text_sets.FIRSTS, text_sets.SECONDS),
)


class DetectedTask(NamedTuple):
    task: str
    # What was seen, for the user.
    reason: str
    # What the script needs to read the file.
    flags: Mapping[str, object] = types.MappingProxyType({})


def training_file(source: str) -> tuple[str, str]:
    """Returns the flag that takes the source, and a file or folder that shows what it holds."""
    if not filesystem.isdir(source):
        return "train_file", expand_globs(source, "train_file")[0]
    if beir.is_beir(source):
        return "data_dir", source
    if found := find_split(source, "train_file"):
        return "data_dir", found[0]
    return "train_file", source


def detect_task(file: TextFile, explicit: Mapping[str, str], task: str | None) -> DetectedTask:
    """Returns the file's task. `explicit` are the user's flags, and `task` is the user's --task."""
    if task and task != "labels":
        return DetectedTask(task, "as --task says")
    if filesystem.isdir(file.path):
        if beir.is_beir(file.path):
            return DetectedTask("embedder", "queries and documents in BEIR's layout")
        return DetectedTask("labels", "a folder for each label, or of Parquet parts")
    if not task and detect_format(file) not in BINARY_FORMATS:
        if is_squad_json(file):
            return DetectedTask("answers", "questions about paragraphs, in SQuAD's layout")
        if is_conll(file):
            return DetectedTask("entities", "a word and its tag on each line")
    given = [name for flag in _COLUMN_FLAGS for name in split_list(explicit.get(flag, ""))]
    table = open_table(file, [*given, *_NAMES], split_list(explicit.get("column_names", "")))
    # From all over the file, which may be sorted by its labels.
    chance = random.Random(0)
    rows = heapq.nsmallest(_ROWS_SAMPLED, _whole_rows(table), key=lambda _: chance.random())
    if not task and (detected := _by_columns(table, rows, explicit)):
        return detected
    is_named = given or find_label_columns(table, None, False)
    if not is_named and (detected := _by_cells(table, rows)):
        return detected
    if task or is_named:
        return DetectedTask("labels", "as the flags say")
    raise table.missing(
        "that shows the task",
        "Name the texts and the labels with --text_column and --label_column, or pass --task.",
    )


def _whole_rows(table: Table) -> Iterator[list[str]]:
    return (cells for _, cells in table.rows(BadRows("", True)))


def _by_columns(
    table: Table, rows: list[list[str]], explicit: Mapping[str, str]
) -> DetectedTask | None:
    if explicit.keys() & {"word_column", "tag_column"}:
        return DetectedTask("entities", "as the flags say")
    if "label_column" in explicit:
        return DetectedTask("labels", "as --label_column says")
    if holds_choices(table):
        return DetectedTask("choices", "a context and its choices in each row")
    if (has_tags := tagging.holds_tags(table, rows)) is None:
        raise _undecided(table, "entities", "labels")
    if has_tags:
        return DetectedTask("entities", "words with tags, or texts with spans")
    has_labels = bool(find_label_columns(table, None, False))
    if holds_questions(table):
        if has_labels:
            raise _undecided(table, "answers", "labels")
        return DetectedTask("answers", "a question, its context and its answer in each row")
    if has_labels:
        return DetectedTask("labels", "texts and a column of labels or numbers")
    first, second = table.find(text_sets.FIRSTS), table.find(text_sets.SECONDS)
    has_roles = None not in (first, second) and first != second
    is_numbered = table.find(("sentence1", "text1", "text_a")) is not None
    if has_roles or (is_numbered and len(table.columns) == 2):
        columns = zip(*rows, strict=True)
        # A query may well have several matches.
        if any(_could_be_labels(cells) for n, cells in enumerate(columns) if n != first):
            raise _undecided(table, "embedder", "labels --label_column=NAME")
        return DetectedTask("embedder", "pairs of texts that go together, without labels")
    return None


def _could_be_labels(cells: Sequence[str]) -> bool:
    distinct = set(map(str.strip, cells)) - {""}
    return 1 < len(distinct) <= len(cells) / 2 and max(map(len, distinct)) <= _MAX_LABEL_LENGTH


def _undecided(table: Table, *tasks: str) -> InputError:
    choices = " or ".join(f"--task={task}" for task in tasks)
    names = listing(map(repr, table.columns))
    return InputError(f"{table.path}: the columns {names} fit two tasks. Pass {choices}.")


def _by_cells(table: Table, rows: list[list[str]]) -> DetectedTask | None:
    """Finds a lone column of sentences and a lone one of recurring values, whatever their names."""
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=True)]
    is_distinct = [len(set(column)) > len(rows) / 2 for column in columns]
    has_spaces = [
        sum(" " in c or not c.isascii() for c in each) > len(rows) / 2 for each in columns
    ]
    texts = [n for n in range(len(columns)) if is_distinct[n] and has_spaces[n]]
    labels = [n for n, column in enumerate(columns) if not is_distinct[n] and len(set(column)) > 1]
    if len(texts) != 1 or len(labels) != 1:
        return None
    [text], [label] = texts, labels
    reason = f"sentences in column {text + 1}, and values that recur in column {label + 1}"
    first = table.columns[label].strip()
    cells = {row[label] for row in _whole_rows(table)}
    known = {name for cell in cells for name in _labels_in(cell)}
    if not _labels_in(first) <= known and not re.fullmatch(r"[-\d.,|; ]+", first):
        if len(table.columns[text].split()) > _MAX_WORDS_IN_A_NAME:
            raise InputError(
                f"{table.path}: the first row may be a header, or the only row of {first!r}.\n"
                "If it is a header, pass --text_column and --label_column. If not, --column_names."
            )
        return DetectedTask(
            "labels", reason, {"text_column": table.columns[text], "label_column": first}
        )
    names = {text: "text", label: "label"}
    header = join_list(names.get(n, f"column{n + 1}") for n in range(len(columns)))
    return DetectedTask("labels", f"no header, {reason}", {"column_names": header})


def _labels_in(cell: str) -> set[str]:
    return set(map(column_key, split_labels(cell, separator_in([cell]))))
