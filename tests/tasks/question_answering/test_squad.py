import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import InputError
from core.text import TextFile
from tasks.question_answering.squad import Question, locate_answers, read_questions
from tasks.question_answering.windows import WindowMaker
from tests.support import squad, write


@pytest.mark.parametrize("start", [4, 3, -1, 99, None])
def test_a_wrong_start_is_repaired_and_named(caplog, start):
    [(_, span)] = locate_answers([Question("q7", "?", "red fox", ("fox",), start)], "file", False)
    assert span == (4, 7)
    assert ("repaired 1 wrong answer_start: q7" in caplog.text) == (start not in (4, None))


@pytest.mark.parametrize(("start", "found"), [(1, 0), (10, 11), (4, 0), (99, 11)])
def test_a_wrong_start_moves_to_the_nearest_occurrence(start, found):
    question = Question("q", "?", "fox, foxy, fox", ("fox",), start)
    assert locate_answers([question], "file", False)[0][1] == (found, found + 3)


def test_an_answer_that_is_not_in_its_context_is_skipped_and_named(caplog):
    questions = [
        Question(id, "?", "red fox", (text,), 4) for id, text in (("q1", "cat"), ("q2", "fox"))
    ]
    assert [span for _, span in locate_answers(questions, "file", False)] == [(4, 7)]
    assert "skipped 1 questions" in caplog.text and "q1" in caplog.text


def test_version_2_data_names_its_flag(tmp_path):
    with pytest.raises(InputError, match="--version_2_with_negative"):
        read_questions(TextFile(write(tmp_path / "file", squad(20, impossible_share=0.5))), False)


def test_a_missing_field_is_placed(tmp_path):
    content = json.dumps({"data": [{"paragraphs": [{"context": "a", "qas": [{"id": "1"}]}]}]})
    with pytest.raises(InputError, match=r'paragraphs\[0\], qas\[0\]: "question"'):
        read_questions(TextFile(write(tmp_path / "file", content)), False)


@given(st.integers(0, 60), st.integers(8, 30), st.integers(1, 40))
def test_no_token_of_a_context_is_skipped(tokenizer, num_words, length, stride):
    windows = WindowMaker(tokenizer, length, stride, 4)("who " * 9, "cat " * num_words)
    assert all(len(example) <= length for example in windows.examples)
    assert {piece for held in windows.ranges for piece in held} == set(range(num_words))
    assert all(piece in windows.ranges[owner] for piece, owner in enumerate(windows.owners()))


def test_a_window_without_the_whole_answer_points_at_cls(tokenizer):
    windows = WindowMaker(tokenizer, 8, 2, 4)("who", "a a a new york a")
    windows.set_targets((6, 14))
    assert [example.targets for example in windows.examples] == [(0, 0), (4, 5)]
