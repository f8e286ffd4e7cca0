"""The layouts that questions come in, and where their answers are found."""

import gzip
import json

import pyarrow
import pytest
from pyarrow import parquet

from core.errors import InputError
from core.text import TextFile
from tasks.question_answering.metrics import score_version_1, score_version_2
from tasks.question_answering.squad import locate_answers, read_questions
from tests.support import write, write_table
from tests.table_files import WRITERS

CONTEXT = "A grey heron fished at noon. Mira fed the grey heron bread."
MIRA, NOON, SECOND_HERON = (29, 33), (23, 27), (42, 52)
FLAT = [
    {"id": "a", "question": "Who?", "answers": {"text": ["Mira"], "answer_start": [29]}},
    {
        "id": "b",
        "question": "What?",
        "answers": {"text": ["grey heron", "heron"], "answer_start": [42, 47]},
    },
]
FLAT = [row | {"context": CONTEXT} for row in FLAT]


def spans(path, allow_impossible=False):
    questions = read_questions(TextFile(str(path)), allow_impossible)
    return {each.id: span for each, span in locate_answers(questions, str(path), False)}


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def nested(*answers):
    qas = [{"id": n, "question": "?", "answers": [answer]} for n, answer in enumerate(answers)]
    return json.dumps({"data": [{"paragraphs": [{"context": CONTEXT, "qas": qas}]}]})


@pytest.mark.parametrize(
    "content",
    [
        json_lines(FLAT),
        gzip.compress(json_lines(FLAT).encode()),
        json.dumps(FLAT, indent=1),
        json.dumps({"version": "1", "data": FLAT}),
    ],
    ids=["lines", "gzip", "array", "under data"],
)
def test_hugging_faces_rows_are_read_with_their_starts(tmp_path, content):
    path = write(tmp_path / "questions", content)
    assert spans(path) == {"a": MIRA, "b": SECOND_HERON}
    assert read_questions(TextFile(path), False)[1].answers == ("grey heron", "heron")


def test_hugging_faces_parquet_is_read(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(FLAT), tmp_path / "train.parquet")
    assert spans(tmp_path / "train.parquet") == {"a": MIRA, "b": SECOND_HERON}


@pytest.mark.parametrize(
    "cell",
    [
        '{"text": ["grey heron"], "answer_start": [42]}',
        "{'text': ['grey heron'], 'answer_start': [42]}",
        "{'text': array(['grey heron'], dtype=object), 'answer_start': array([42], dtype=int32)}",
        "{'text': array(['grey heron', 'heron'],\n dtype=object), 'answer_start': array([42, 47])}",
        '[{"text": "grey heron", "answer_start": 42}]',
    ],
)
def test_a_cell_may_hold_the_answers_as_a_program_printed_them(tmp_path, cell):
    rows = [("question", "context", "answers"), ("What?", CONTEXT, cell)]
    assert spans(write_table(tmp_path / "saved.csv", rows)) == {"1": SECOND_HERON}


@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_needs_neither_ids_nor_starts(tmp_path, separator):
    rows = [("Answer", "Question", "Passage"), ("Mira", "Who?", CONTEXT), ("NOON ", "?", CONTEXT)]
    path = write_table(tmp_path / "sheet.txt", rows, delimiter=separator)
    assert spans(path) == {"1": MIRA, "2": NOON}


def test_an_answer_that_recurs_is_taken_first_unless_its_start_is_given(tmp_path, caplog):
    rows = [("question", "context", "answer", "answer_start")]
    rows += [("?", CONTEXT, "grey heron", start) for start in ("", "42", "42.0")]
    found = spans(write_table(tmp_path / "t.csv", rows))
    assert list(found.values()) == [(2, 12), SECOND_HERON, SECOND_HERON]
    assert "1 answers have no answer_start and occur again" in caplog.text


def test_a_whole_word_goes_before_a_part_of_one(tmp_path):
    rows = [("question", "context", "answer"), ("?", "In 2012 she was 12.", "12")]
    assert spans(write_table(tmp_path / "t.csv", rows)) == {"1": (16, 18)}


def test_an_empty_answer_cell_needs_version_2(tmp_path):
    rows = [("question", "context", "answer"), ("Who?", CONTEXT, "Mira"), ("Why?", CONTEXT, "")]
    path = write_table(tmp_path / "t.csv", rows)
    assert spans(path, allow_impossible=True) == {"1": MIRA, "2": None}
    with pytest.raises(InputError, match=r"(?s)line 3: .* --version_2_with_negative"):
        spans(path)


@pytest.mark.parametrize("kind", [int, float, str])
def test_mrqas_ends_are_inclusive_and_its_text_may_differ_in_case(tmp_path, kind):
    detected = [{"text": "Grey Heron", "char_spans": [[kind(42), kind(51)]]}]
    entry = {"qid": "m", "question": "?", "answers": ["Grey Heron"], "detected_answers": detected}
    lines = [{"header": {"dataset": "Birds"}}, {"context": CONTEXT, "qas": [entry]}]
    assert spans(write(tmp_path / "dev.jsonl", json_lines(lines))) == {"m": SECOND_HERON}


def test_cmrc_gives_no_starts_and_may_give_a_number(tmp_path):
    qas = [
        {"query_id": "c0", "query_text": "猫在哪里？", "answers": ["屋顶上", "屋顶"]},
        {"query_id": "c1", "query_text": "几只？", "answers": [30, "30只"]},
    ]
    document = [{"context_id": "c", "context_text": "猫在屋顶上。共有30只。", "qas": qas}]
    path = write(tmp_path / "cmrc.json", json.dumps(document, ensure_ascii=False))
    assert spans(path) == {"c0": (2, 5), "c1": (8, 10)}


def test_an_empty_file_is_called_so(tmp_path):
    with pytest.raises(InputError, match="is empty"):
        spans(write(tmp_path / "dev.json", "\n"))


def test_a_start_may_count_a_leading_space_or_not(tmp_path, caplog):
    answers = ({"text": " grey heron", "answer_start": start} for start in (41, 42))
    assert spans(write(tmp_path / "f.json", nested(*answers))) == dict.fromkeys("01", SECOND_HERON)
    assert not caplog.text


def test_in_squads_layout_a_missing_start_is_the_first_occurrence(tmp_path, caplog):
    path = write(tmp_path / "f.json", nested({"text": "grey heron"}, {"text": "Mira"}))
    assert spans(path) == {"0": (2, 12), "1": MIRA}
    assert "repaired 2" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("reviews.csv", "text,label\ngood,1\n", "no column 'question'"),
        ("tags.jsonl", json_lines([{"tokens": ["a"]}] * 2), "line 1 holds no question"),
        ("answers.json", '{"q1": "Mira"}', "holds no question"),
        ("open.jsonl", json_lines([FLAT[0], {"question": "Who?"}]), 'line 2: "context"'),
        ("yes.jsonl", json_lines([FLAT[0] | {"answers": True}] * 2), "line 1: an answer must"),
    ],
)
def test_another_layout_is_told_those_that_are_read(tmp_path, name, content, place):
    with pytest.raises(InputError, match="SQuAD, MRQA and CMRC") as refusal:
        spans(write(tmp_path / name, content))
    assert place in str(refusal.value)


@pytest.mark.parametrize(
    ("gold", "guess", "exact", "f1"),
    [
        ("红色的小屋", "红色的小", 0, 2 * 4 / 9),
        ("《红楼》", "红楼。", 1, 1),
        ("1998年5月", "1998年", 0, 2 * 2 / 6),
        ("ねこです", "ねこ", 0, 2 * 2 / 6),
        ("แม่น้ำ", "ริมแม่น้ำ", 0, 2 * 6 / 15),
        ("नदी", "नदी।", 1, 1),
        ("старый мост", "«мост»", 0, 2 / 3),
    ],
)
def test_other_scripts_lose_their_punctuation_and_unspaced_ones_count_characters(
    gold, guess, exact, f1
):
    scores = score_version_1({"q": [gold]}, {"q": guess})
    assert scores == pytest.approx({"exact_match": 100 * exact, "f1": 100 * f1})
    assert score_version_2({"q": [gold]}, {"q": guess}, {"q": 0})["f1"] == pytest.approx(100 * f1)


def test_english_data_that_quotes_chinese_keeps_its_official_score():
    answers = {str(number): ["fox"] for number in range(49)} | {"name": ["大元 Yuan"]}
    predictions = dict.fromkeys(answers, "fox") | {"name": "大 Yuan"}
    assert score_version_1(answers, predictions)["f1"] == pytest.approx(100 * 49.5 / 50)


@pytest.mark.parametrize("kind", WRITERS)
def test_questions_are_read_from_workbooks_and_parquet(tmp_path, kind):
    header = ("Question", "Context", "Answer", "Answer start")
    rows = [header, ("Who?", CONTEXT, "Mira", 29), ("What?", CONTEXT, "grey heron", 42)]
    assert spans(WRITERS[kind](tmp_path / f"a.{kind}", rows)) == {"1": MIRA, "2": SECOND_HERON}


def test_answers_that_numpy_printed_stay_apart(tmp_path):
    rows = [("question", "context", "answers"), ("When?", CONTEXT, "['noon' 'at noon']")]
    [question] = read_questions(TextFile(write_table(tmp_path / "a.csv", rows)), False)
    assert question.answers == ("noon", "at noon")


@pytest.mark.parametrize("none", [None, float("nan"), " ", {"text": [""], "answer_start": [-1]}])
def test_a_blank_answer_means_that_there_is_none(tmp_path, none):
    path = write(tmp_path / "a.jsonl", json_lines([FLAT[0], FLAT[1] | {"answers": none}]))
    assert spans(path, allow_impossible=True) == {"a": MIRA, "b": None}
