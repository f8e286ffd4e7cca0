"""Where the answers to train on stand in their contexts."""

import re
from collections.abc import Sequence

from core.errors import InputError, listing, log
from data.tokenization.words import Span, split_words
from tasks.question_answering.squad import Question

_REPAIRED = "%s: repaired %d wrong answer_start: %s."
_FIRST_TAKEN = "%s: %d answers have no answer_start and occur again, so the first is taken: %s."
_SKIPPED = "%s: skipped %d questions whose answer is not in the context: %s."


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
