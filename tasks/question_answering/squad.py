"""SQuAD's JSON: questions about a context, and where their answers stand in it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from core.errors import InputError, listing, log
from core.json_text import read_json

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    id: str
    text: str
    context: str
    # Empty when there is no answer, and None when the file does not say.
    answers: tuple[str, ...] | None = None
    # Where the file says that the first answer starts.
    answer_start: int | None = None


def read_questions(
    path: str, allow_impossible: bool, encoding: str | None = None
) -> list[Question]:
    questions = list(_questions(read_json(path, encoding), path))
    if not questions:
        raise InputError(f"{path} holds no questions.")
    if not any(question.answers for question in questions):
        # A test set often gives every question an empty list.
        return [dataclasses.replace(question, answers=None) for question in questions]
    if not allow_impossible and (impossible := [q.id for q in questions if q.answers == ()]):
        raise InputError(
            f"{path}: {len(impossible)} questions have no answer ({listing(impossible, 3)}), as "
            "in SQuAD 2.0. Pass --version_2_with_negative."
        )
    return questions


def _questions(document: dict[str, Any], path: str) -> Iterator[Question]:
    for a, article in enumerate(_field(document, "data", list, path)):
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{path}, data[{a}]")):
            place = f"{path}, data[{a}].paragraphs[{p}]"
            context = _field(paragraph, "context", str, place)
            for q, entry in enumerate(_field(paragraph, "qas", list, place)):
                yield _question(entry, context, f"{place}.qas[{q}]")


def _question(entry: Any, context: str, place: str) -> Question:
    text = _field(entry, "question", str, place)
    identifier = (
        str(entry["id"]) if type(entry.get("id")) is int else _field(entry, "id", str, place)
    )
    if str(entry.get("is_impossible")).lower() in ("true", "1"):
        return Question(identifier, text, context, ())
    if entry.get("answers") is None:
        return Question(identifier, text, context)
    answers = _field(entry, "answers", list, place)
    texts = tuple(_field(answer, "text", str, f"{place}.answers") for answer in answers)
    start = str(answers[0].get("answer_start")).removesuffix(".0") if answers else ""
    return Question(identifier, text, context, texts, int(start) if start.isdecimal() else None)


def _field(entry: Any, name: str, kind: type[Value], place: str) -> Value:
    value = entry.get(name) if isinstance(entry, dict) else None
    if not isinstance(value, kind):
        wanted = "a list" if kind is list else "a string"
        raise InputError(
            f'{place}: "{name}" must be there and hold {wanted}, as in SQuAD\'s files.'
        )
    return value


def locate_answers(
    questions: Sequence[Question], path: str, verbose: bool
) -> list[tuple[Question, tuple[int, int] | None]]:
    """The questions to train on, each with its first answer's characters if it has one."""
    located: list[tuple[Question, tuple[int, int] | None]] = []
    repaired, skipped = [], []
    for question in questions:
        if question.answers == ():
            located.append((question, None))
            continue
        answer = question.answers[0] if question.answers else ""
        start = _true_start(question.context, answer, question.answer_start)
        if start is None:
            skipped.append(question.id)
            continue
        if start not in (question.answer_start, (question.answer_start or 0) + _indent(answer)):
            repaired.append(question.id)
        located.append((question, (start, start + len(answer.strip()))))
    if not located:
        raise InputError(f"{path} holds no answers that can be found in their contexts.")
    shown = len(questions) if verbose else 5
    if repaired:
        log.warning(
            "%s: repaired %d wrong answer_start: %s.", path, len(repaired), listing(repaired, shown)
        )
    if skipped:
        log.warning(
            "%s: skipped %d questions whose answer has no one place in the context: %s.",
            *(path, len(skipped), listing(skipped, shown)),
        )
    return located


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _true_start(context: str, answer: str, stated: int | None) -> int | None:
    """Where the stated start is wrong, the answer's only occurrence."""
    text = answer.strip()
    if not text:
        return None
    if stated is not None and context.startswith(text, stated + _indent(answer)):
        return stated + _indent(answer)
    start = context.find(text)
    return start if start >= 0 and start == context.rfind(text) else None
