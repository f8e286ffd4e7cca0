"""Telling from a file which task it is for."""

import heapq
import itertools
import os
import random
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from core import filesystem
from core.comma_lists import join_list, split_list
from core.errors import BadRows, InputError, listing
from core.files import expand_globs, read_chunks
from core.text import TextFile
from data.tables.cells import is_nested, is_number, parse_list
from data.tables.header import column_key
from data.tables.table import Table, first_lines, is_binary_table, is_table, open_table
from data.tables.text_columns import USUAL_NAMES, find_label_columns
from tasks.classification.label_cells import separator_in, split_labels
from tasks.embedding import beir, text_sets
from tasks.multiple_choice.swag import SWAG_NAMES
from tasks.question_answering.squad import FIELD_NAMES
from tasks.tagging import table_columns
from tasks.tagging.chunks import mark_chunks

_ROWS_SAMPLED = 300
_MAX_LABEL_LENGTH = 40
_MAX_WORDS_IN_A_NAME = 3
_NESTED_QUESTIONS = re.compile(rb'"(qas|paragraphs)"\s*:\s*\[')
_SPLIT_FILE = r"(eng\.)?({})(-v\d\.\d|-\d+-of-\d+(-\w+)?)?(\.\w+)?(\.gz)?"
_COLUMN_FLAGS = ("text_column", "text_pair_column", "label_column", "word_column", "tag_column")
_NAMES = (
    *USUAL_NAMES,
    *table_columns.USUAL_NAMES,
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
    """The flag that takes it, and a file or folder that shows what it holds."""
    if not filesystem.isdir(source):
        return "train_file", expand_globs(source, "train_file")[0]
    if beir.is_beir(source):
        return "data_dir", source
    if found := files_in(source, "train"):
        return "data_dir", found[0]
    return "train_file", source


def files_in(folder: str, stems: str) -> list[str]:
    """A split's file, or its shards. `stems` is a pattern such as "dev|valid"."""
    names = sorted(name.rstrip("/") for name in filesystem.listdir(folder))
    found = [name for name in names if re.fullmatch(_SPLIT_FILE.format(stems), name)]
    shards = [name for name in found if "-of-" in name]
    return [os.path.join(folder, name) for name in shards or found[:1]]


def detect_task(file: TextFile, explicit: Mapping[str, str], task: str | None) -> DetectedTask:
    """`typed` are the user's flags, and `task` is the user's too."""
    if task and task != "labels":
        return DetectedTask(task, "as --task says")
    if filesystem.isdir(file.path):
        if beir.is_beir(file.path):
            return DetectedTask("embedder", "queries and documents in BEIR's layout")
        return DetectedTask("labels", "a folder for each label")
    if not task and (detected := _before_any_table(file)):
        return detected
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


def _before_any_table(file: TextFile) -> DetectedTask | None:
    if is_binary_table(file.path):
        return None
    # SQuAD's JSON is one line, which may be too long to read as one.
    if _NESTED_QUESTIONS.search(next(read_chunks(file.path), b"")):
        return DetectedTask("answers", "questions about paragraphs, in SQuAD's layout")
    lines = [line for _, line in first_lines(file)]
    if lines and _NESTED_QUESTIONS.search("".join(lines).encode(errors="replace")):
        return DetectedTask("answers", "questions about paragraphs, in SQuAD's layout")
    rows = [line.split() for line in lines if not line.startswith(("#", "-DOCSTART-"))]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2 or rows[0][0].startswith("{"):
        return None
    tags = {row[-1] for row in rows}
    has_gaps = not all(map(str.strip, itertools.islice(file.lines(), _ROWS_SAMPLED)))
    if mark_chunks(tags) or tags == {"O"} or (has_gaps and not is_table(file.path)):
        return DetectedTask("entities", "a word and its tag on each line")
    return None


def _by_columns(
    table: Table, rows: list[list[str]], explicit: Mapping[str, str]
) -> DetectedTask | None:
    def has(names: tuple[str, ...]) -> bool:
        return table.find(names) is not None

    if explicit.keys() & {"word_column", "tag_column"}:
        return DetectedTask("entities", "as the flags say")
    if "label_column" in explicit:
        return DetectedTask("labels", "as --label_column says")
    if has(("ending0",)):
        return DetectedTask("choices", "a context and its endings in each row")
    columns = list(zip(*rows, strict=True))
    words = table.find(table_columns.WORDS)
    has_words = words is not None and not all(is_number(row[words]) for row in rows)
    if has_words and not _has_tags(table, rows):
        raise _undecided(table, "entities", "labels")
    if has_words or any(map(_holds_spans, columns)):
        return DetectedTask("entities", "words with tags, or texts with spans")
    has_labels = bool(find_label_columns(table, None, False))
    if all(has(FIELD_NAMES[field]) for field in ("question", "context", "answers")):
        if has_labels:
            raise _undecided(table, "answers", "labels")
        return DetectedTask("answers", "a question, its context and its answer in each row")
    if has_labels:
        return DetectedTask("labels", "texts and a column of labels or numbers")
    first, second = table.find(text_sets.FIRSTS), table.find(text_sets.SECONDS)
    is_usual_pair = has(("sentence1", "text1", "text_a")) and len(table.columns) == 2
    if (None not in (first, second) and first != second) or is_usual_pair:
        # A query may well have several matches.
        if any(_could_be_labels(cells) for n, cells in enumerate(columns) if n != first):
            raise _undecided(table, "embedder", "labels --label_column=NAME")
        return DetectedTask("embedder", "pairs of texts that go together, without labels")
    return None


def _could_be_labels(cells: Sequence[str]) -> bool:
    distinct = set(map(str.strip, cells)) - {""}
    return 1 < len(distinct) <= len(cells) / 2 and max(map(len, distinct)) <= _MAX_LABEL_LENGTH


def _holds_spans(cells: tuple[str, ...]) -> bool:
    """Lists of objects or of triples. Hugging Face's answers and Parquet's are no such lists."""
    items = next(filter(None, map(parse_list, cells)), None)
    marks = ("start", "result")
    return is_nested(items) and any(
        isinstance(item, list) or any(str(key).startswith(marks) for key in item)
        for item in items or ()
        if isinstance(item, list | dict)
    )


def _has_tags(table: Table, rows: list[list[str]]) -> bool:
    """A column of words and one of labels may also be short texts to classify."""
    label = table.find(["label", "labels", "category", "class", "sentiment"])
    if label is None or table.find(table_columns.SENTENCES) is not None:
        return True
    cells = [row[label] for row in rows]
    return any(map(parse_list, cells)) or mark_chunks(cells)


def _undecided(table: Table, *tasks: str) -> InputError:
    choices = " or ".join(f"--task={task}" for task in tasks)
    names = listing(map(repr, table.columns))
    return InputError(f"{table.path}: the columns {names} fit two tasks. Pass {choices}.")


def _by_cells(table: Table, rows: list[list[str]]) -> DetectedTask | None:
    """Where no name is known: one column of sentences, and one whose values recur."""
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
