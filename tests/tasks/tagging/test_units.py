"""A tagger returns from raw text what its training file marked, in any script."""

import json
import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import InputError
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from model_io.metadata import ModelMetadata
from tasks.tagging import HEAD
from tasks.tagging.units import Units
from tests.support import write
from tests.tasks import fakes

LABELS = ("O", "B-X", "I-X")


def spans_file(tmp_path, *rows):
    lines = (
        json.dumps({"text": text, "label": [[*s, "X"] for s in spans]}) for text, spans in rows
    )
    return write(tmp_path / "spans.jsonl", "\n".join(lines))


def targets(task):
    return [" ".join(task.labels[index] for index in each.targets) for each in task.train.examples]


def by_position(*tags):
    return lambda pieces, read: [9 * (label == tags[read - 1]) for label in LABELS]


def found(rule, text, **settings):
    tagger = fakes.predictor(HEAD, rule, labels=LABELS, input_settings=settings)
    return [each.text for each in tagger.predict(text)]


@pytest.mark.parametrize(
    ("content", "units", "tags", "raw", "names"),
    [
        (
            "李小龙 B-X\n到 O\n香港 B-X",
            "words",
            "B-X I-X I-X O B-X I-X",
            "李小龙到香港",
            "李小龙 香港",
        ),
        ("지 B-X\n수 I-X\n가 O\n왔 O", "characters", "B-X I-X O O", "지수가 왔", "지수"),
        ("지 B-X\n\tO\n수 B-X\n가 O", "characters", "B-X B-X O", "지 수가", "지 수"),
        ("ケン B-X\nが O\nきた O", "characters", "B-X I-X O O O", "ケンがきた", "ケン"),
        ("น้ำ B-X\nมา O", "characters", "B-X I-X O O", "น้ำมา", "น้ำ"),
        ("anna/chen B-X\n:) O", "words", "B-X I-X I-X O O", "anna/chen :)", "anna/chen"),
    ],
)
def test_segmented_words_are_learned_where_raw_text_is_read(
    run, tmp_path, content, units, tags, raw, names
):
    path = write(tmp_path / "train", content.replace(" ", "\t"))
    task = run.read(train_file=path, eval_file=path)
    assert task.input_settings["tag_units"] == units and targets(task) == [tags]
    rule = by_position(*tags.split())
    assert found(rule, raw, **task.input_settings) == names.split()
    assert run.report(task, rule)["eval_f1"] == 1
    rows = [line.split("\t") for line in run.written("eval_predictions.txt").splitlines()]
    assert len(rows) == content.count("\n") + 1 and all(row[-1] == row[-2] for row in rows)


@pytest.mark.parametrize(
    ("text", "span", "units", "tags"),
    [
        ("in oslo.", (3, 7), "words", "O B-X O"),
        ("in oslo24", (3, 7), "tokens", "O B-X O O"),
        ("지수가 왔다", (0, 2), "characters", "B-X I-X O O O"),
        ("ケンさんだ", (0, 2), "characters", "B-X I-X O O O"),
    ],
)
def test_spans_get_the_coarsest_units_that_return_them(run, tmp_path, text, span, units, tags):
    task = run.read(train_file=spans_file(tmp_path, (text, [span])))
    assert task.input_settings["tag_units"] == units and targets(task) == [tags]
    assert found(by_position(*tags.split()), text, **task.input_settings) == [text[slice(*span)]]


def test_a_span_inside_a_unit_is_learned_and_scored_as_it_was_marked(run, tmp_path):
    path = spans_file(tmp_path, ("oslos in", [(0, 4)]), ("lima in", [(0, 4)]))
    task = run.read(train_file=path, eval_file=path, tag_units="words")
    assert targets(task) == ["B-X O O", "B-X O"]
    assert run.report(task, by_position("B-X", "O", "O"))["eval_f1"] == 0.5


def test_spans_that_mostly_cut_latin_words_need_the_flag(run, tmp_path):
    path = spans_file(tmp_path, ("oslos", [(0, 4)]))
    with pytest.raises(InputError, match=r"(?s)'oslo' on line 1.*--tag_units=characters"):
        run.read(train_file=path)
    assert targets(run.read(train_file=path, tag_units="characters")) == ["B-X I-X I-X I-X O"]


def test_tags_in_another_spelling_gain_those_of_a_words_later_units(run, tmp_path):
    task = run.read(train_file=write(tmp_path / "train", "中文 B_X\n国 O\n"))
    assert targets(task) == ["B_X I_X O"]


def test_a_run_that_version_0_1_began_keeps_its_words(run, tmp_path):
    run.folder.mkdir()
    ModelMetadata(input_settings={"tag_scheme": "IOB2"}, run={"data": ""}).write(str(run.folder))
    task = run.read(train_file=write(tmp_path / "train", "中文 B-X\n国 O\n"))
    assert targets(task) == ["B-X O"] and task.input_settings["tag_units"] is None


def test_a_particle_is_cut_from_the_token_of_a_name():
    tokenizer = Tokenizer(Vocabulary(["[UNK]", "スの", "##こと"]))
    assert Units("tokens", tokenizer).find("スのこと") == [(0, 1), (1, 2), (2, 4)]


_CASED = Tokenizer(Vocabulary(["[UNK]", *"aé지がス", *(f"##{c}" for c in "aé지がス")]), False)


@given(st.text("aé지がス ."), st.sampled_from(["words", "tokens", "characters"]))
def test_units_cover_the_text_and_ignore_its_unicode_form(text, kind):
    units = Units(kind, _CASED)
    places = units.find(text)
    assert "".join(text[start:end] for start, end in places) == text.replace(" ", "")
    other = "\u200b".join(unicodedata.normalize("NFD", char) for char in text if char != ".")
    plain = text.replace(".", "")
    assert units.encode(other, units.find(other)) == units.encode(plain, units.find(plain))


def one_long_name(pieces, read):
    return [
        label == ("O" if pieces[read] in ("in", *string.punctuation) else "I-X") for label in LABELS
    ]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("in oslo\r\n \r\nanna in", ["oslo", "anna"]),
        ("anna chen\nboris\nlima", ["anna chen", "boris", "lima"]),
        ("in: anna\nboris\nlima", ["anna", "boris", "lima"]),
        ("in new\nyork in", ["new\nyork"]),
    ],
)
def test_an_entity_crosses_a_line_only_in_wrapped_text(text, names):
    assert found(one_long_name, text) == names


def test_entities_that_were_marked_down_several_lines_stay_whole(run, tmp_path):
    task = run.read(train_file=spans_file(tmp_path, ("anna\noslo", [(0, 9)])))
    settings = task.input_settings | task.output_settings
    assert found(one_long_name, "chen\nlima", **settings) == ["chen\nlima"]
    assert found(one_long_name, "chen\nlima", tag_scheme="IOB2") == ["chen\nlima"]  # Version 0.1's.
