"""Questions about a context: in SQuAD's JSON, MRQA's and CMRC's, or one to a row of a table."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from core.errors import BadRows, InputError, listing, log
from core.json_text import parse_json
from core.text import TextFile
from data.tables.cells import as_cell, is_filled, parse_list, parse_number
from data.tables.header import FirstLines, column_key
from data.tables.table import ColumnRole, Table, detect_format, first_lines, open_table
from data.tokenization.words import Span, split_words
from tasks.question_answering.metrics import normalized_words

# A start that should be there, and is missing or no number.
WRONG_START = -1

# Each field's names in the layouts that are read, the surest first.
FIELD_NAMES = {
    "question": ("question", "query_text", "query", "question_text"),
    "context": ("context", "context_text", "passage", "paragraph"),
    "answers": ("answers", "answer", "answer_text", "answers.text"),
    "answer_start": ("answer_start", "answers.answer_start"),
    "id": ("id", "qid", "query_id", "question_id"),
}
_LAYOUTS = (
    "This command reads the JSON of SQuAD, MRQA and CMRC, and tables or JSON Lines with a "
    "question, a context and an answer in each row."
)
# As pandas writes Hugging Face's answers in a cell: array([28], dtype=int32).
_ARRAY_WRAPPING = re.compile(r"array\((?=\[)|(?<=\]),\s*dtype=\w+\)|(?<=\d\])\)")
_NESTED_QUESTIONS = re.compile(r'"(qas|paragraphs)"\s*:\s*\[')
_REPAIRED = "%s: repaired %d wrong answer_start: %s."
_FIRST_TAKEN = "%s: %d answers have no answer_start and occur again, so the first is taken: %s."
_SKIPPED = "%s: skipped %d questions whose answer is not in the context: %s."

_key = functools.lru_cache(1024)(column_key)


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    id: str
    text: str
    context: str
    # Empty when there is no answer, and None when the file does not say.
    answers: tuple[str, ...] | None = None
    # Where the file says that the first answer starts. None in a layout without starts.
    answer_start: int | None = None
    # Only MRQA gives ends. Its span may hold any of the answers, spelled another way.
    answer_end: int | None = None
    # Its answer is empty or null, which may also mean that nobody has given one yet.
    is_blank: bool = False


class _Entry:
    """A JSON object or a table's row, and its place in the file."""

    def __init__(self, value: Any, place: str) -> None:
        if not isinstance(value, dict):
            raise InputError(f"{place}: expected a JSON object, not {value!r:.40}.\n{_LAYOUTS}")
        self.place = place
        self._fields = {_key(str(name)): field for name, field in value.items()}

    def is_blank(self, field: str) -> bool:
        """Tells whether the field is there, but empty, null or NaN."""
        values = [self._fields[key] for key in map(_key, FIELD_NAMES[field]) if key in self._fields]
        return bool(values) and not any(as_cell(value).strip() for value in values)

    def get(self, field: str) -> Any:
        values = (self._fields.get(_key(name)) for name in FIELD_NAMES.get(field, [field]))
        return next((value for value in values if value is not None), None)

    def text(self, field: str) -> str:
        if type(value := self.get(field)) not in (str, int, float):
            raise InputError(f'{self.place}: "{field}" must be there and hold a text.\n{_LAYOUTS}')
        return str(value)

    def children(self, field: str) -> Iterator["_Entry"]:
        if not isinstance(values := self.get(field), list):
            raise InputError(f'{self.place}: "{field}" must hold a list.\n{_LAYOUTS}')
        for index, value in enumerate(values):
            yield _Entry(value, f"{self.place}, {field}[{index}]")


def is_squad_json(file: TextFile) -> bool:
    """Tells whether a text file nests questions under paragraphs, as SQuAD and MRQA do."""
    return bool(_NESTED_QUESTIONS.search(file.start()))


def holds_questions(table: Table) -> bool:
    fields = ("question", "context", "answers")
    return all(table.find(FIELD_NAMES[field]) is not None for field in fields)


def read_questions(file: TextFile, allow_impossible: bool) -> list[Question]:
    """Reads a file of any layout. Questions without an id are numbered from 1."""
    found = itertools.chain.from_iterable(map(_questions_in, _entries(file)))
    questions, first_impossible = [], ""
    for number, (entry, context) in enumerate(found, 1):
        questions.append(_question(entry, context, number))
        if questions[-1].answers == ():
            first_impossible = first_impossible or entry.place
    if not questions:
        raise InputError(f"{file} holds no questions.")
    if not any(question.answers for question in questions):
        # A test set often gives every question an empty list.
        return [dataclasses.replace(question, answers=None) for question in questions]
    if not allow_impossible and (impossible := [q.id for q in questions if q.answers == ()]):
        raise InputError(
            f"{first_impossible}: {len(impossible)} questions have no answer "
            f"({listing(impossible, 3)}), as in SQuAD 2.0.\nIf their contexts hold none, pass "
            "--version_2_with_negative. If they are not annotated, remove them."
        )
    return questions


def _entries(file: TextFile) -> Iterator[_Entry]:
    head: FirstLines = []
    with contextlib.suppress(InputError):  # It is no text, or one JSON object too long for a line.
        head = first_lines(file)
    if detect_format(file) != "json":
        yield from _rows(file)
    elif len(head) > 1 and _is_object(head[0][1]):
        for number, line in filter(is_filled, enumerate(file.lines(), 1)):
            yield _Entry(parse_json(line, file.path, number), f"{file}, line {number}")
    elif isinstance(document := parse_json(file.text(), file.path), list):
        yield from (_Entry(each, f"{file}, entry {n}") for n, each in enumerate(document, 1))
    else:
        yield _Entry(document, file.path)


def _is_object(line: str) -> bool:
    try:
        return isinstance(parse_json(line, ""), dict)
    except InputError:
        return False


def _rows(file: TextFile) -> Iterator[_Entry]:
    table = open_table(file, list(itertools.chain(*FIELD_NAMES.values())))
    found = {field: table.find(names) for field, names in FIELD_NAMES.items()}
    columns = {field: column for field, column in found.items() if column is not None}
    for field in ("question", "context"):
        table.require(ColumnRole(FIELD_NAMES[field], layout=_LAYOUTS))
    log.info("%s: reading %s.", file, table.describe(columns.values()))
    if (column := table.find(["is_impossible"])) is not None:
        columns["is_impossible"] = column
    for line, cells in table.rows(BadRows(file.path, None)):
        row = {field: cells[column] for field, column in columns.items()}
        filled = {field: cell for field, cell in row.items() if cell.strip() or field == "answers"}
        yield _Entry(filled, f"{file}, line {line}")


def _questions_in(entry: _Entry) -> Iterator[tuple[_Entry, str]]:
    """Yields the questions at any depth of SQuAD's nesting, each with its context."""
    nested = [field for field in ("data", "paragraphs") if entry.get(field) is not None]
    if entry.get("qas") is not None:
        context = entry.text("context")
        yield from ((each, context) for each in entry.children("qas"))
    elif nested and entry.get("context") is None:
        for child in entry.children(nested[0]):
            yield from _questions_in(child)
    elif entry.get("question") is not None or entry.get("answers") is not None:
        yield entry, entry.text("context")
    elif entry.get("header") is None:  # MRQA's first line.
        raise InputError(f"{entry.place} holds no question.\n{_LAYOUTS}")


def _question(entry: _Entry, context: str, number: int) -> Question:
    identifier = str(number) if entry.get("id") is None else entry.text("id")
    question = functools.partial(Question, identifier, entry.text("question"), context)
    if str(entry.get("is_impossible")).lower() in ("true", "1"):
        return question(())
    if entry.is_blank("answers"):
        return question((), is_blank=True)
    if entry.get("answers") is None:
        return question()
    texts, start = _answers(entry, context)
    if span := _detected_span(entry, context, texts):
        return question(texts, *span)
    return question(texts, start)


def _answers(entry: _Entry, context: str) -> tuple[tuple[str, ...], int | None]:
    """Returns the answers' texts, and the start of the first."""
    answers: Any = entry.get("answers")
    starts = entry.get("answer_start")
    if isinstance(answers, str) and answers.startswith(("[", "{")) and answers not in context:
        answers = _parse_cell(answers)
    if isinstance(answers, dict):  # Hugging Face's: a list of texts beside a list of starts.
        answers, starts = answers.get("text"), answers.get("answer_start")
        answers = [] if answers == [""] else answers
    if not isinstance(answers, list):
        answers = [answers]
    objects = [each for each in answers if isinstance(each, dict)]
    if answers and len(objects) == len(answers):  # SQuAD's.
        starts = str(objects[0].get("answer_start"))
        answers = [each.get("text") for each in objects]
    if not all(type(answer) in (str, int, float) for answer in answers):
        raise InputError(
            f'{entry.place}: an answer must be a text from the context, or hold one as "text".'
            f"\n{_LAYOUTS}"
        )
    texts = tuple(map(str, answers))
    if starts is None or starts == []:
        return texts, None
    return texts, _position(starts)


def _position(value: Any) -> int:
    """Parses an offset, or the first of a list of them. A table's cell holds either as text."""
    first, *_ = parse_list(str(value)) or [value]
    number = parse_number(str(first), ".")
    return int(number) if number is not None and number >= 0 else WRONG_START


def _parse_cell(cell: str) -> Any:
    """Parses a list or an object, as JSON, Python or NumPy writes it. Anything else is a text."""
    if cell.startswith("["):
        return cell if (items := parse_list(cell)) is None else items
    objects = parse_list(f"[{cell}]") or parse_list(f"[{_ARRAY_WRAPPING.sub('', cell)}]")
    return objects[0] if objects else cell


def _detected_span(entry: _Entry, context: str, texts: tuple[str, ...]) -> tuple[int, int] | None:
    """Returns the first of MRQA's spans, whose ends are inclusive, if it does hold an answer."""
    match entry.get("detected_answers"):
        case [{"char_spans": [[first, last], *_]}, *_]:
            start, end = _position(first), _position(last) + 1
            words = normalized_words(context[start:end])
            if start != WRONG_START and words and words in map(normalized_words, texts):
                return start, end
    return None


def locate_answers(
    questions: Sequence[Question], path: str, verbose: bool
) -> list[tuple[Question, Span | None]]:
    """Returns the questions to train on, each with its first answer's characters if it has one."""
    located: list[tuple[Question, Span | None]] = []
    noted: dict[str, list[str]] = {_REPAIRED: [], _FIRST_TAKEN: [], _SKIPPED: []}
    for question in questions:
        span, note = (None, None) if question.answers == () else _locate(question)
        if note:
            noted[note].append(question.id)
        if note != _SKIPPED:
            located.append((question, span))
    if not located:
        raise InputError(
            f"{path} holds no answers that can be found in their contexts.\n"
            'To train, a question needs an "answer" or "answers" copied from its context.'
        )
    for note, ids in noted.items():
        if ids:
            log.warning(note, path, len(ids), listing(ids, len(ids) if verbose else 5))
    return located


def _locate(question: Question) -> tuple[Span | None, str | None]:
    """Returns the answer's span, and what to tell the user of it."""
    context, stated, answers = question.context, question.answer_start, question.answers or ("",)
    if stated is not None and question.answer_end is not None:
        return (stated, question.answer_end), None
    if stated is not None and stated >= 0 and (text := answers[0].strip()):
        # A start may count the spaces that its answer begins with, or not.
        for start in (stated + answers[0].index(text), stated):
            if context.startswith(text, start):
                return (start, start + len(text)), None
    if not (places := _occurrences(context, answers)):
        return None, _SKIPPED
    if stated is None:
        return places[0], _FIRST_TAKEN if places[1:] else None
    return min(places, key=lambda place: abs(place[0] - stated)), _REPAIRED


def _occurrences(context: str, answers: Sequence[str]) -> list[Span]:
    """Returns the places of the first answer that has any: whole words first, then exact case."""
    for text in filter(None, map(str.strip, answers)):
        pattern = r"\s+".join(map(re.escape, text.split()))
        places: dict[tuple[bool, bool], list[Span]] = {}
        for found in re.finditer(pattern, context, re.IGNORECASE):
            cuts_a_word = any(_is_inside_a_word(context, edge) for edge in found.span())
            places.setdefault((cuts_a_word, found[0] != text), []).append(found.span())
        if places:
            return places[min(places)]
    return []


def _is_inside_a_word(context: str, position: int) -> bool:
    around = context[max(0, position - 1) : position + 1]
    return len(around) == 2 and split_words(around, do_lower_case=False) == [around]
