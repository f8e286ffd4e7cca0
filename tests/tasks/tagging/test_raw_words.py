import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bertkit
from apps.predict_inputs import InputReader
from core.text import TextFile
from tasks.tagging import HEAD
from tasks.tagging.predictor import EntityAdapter
from tasks.tagging.words import find_words
from tests.support import write_table
from tests.tasks import fakes

LABELS = ("O", "B-X", "I-X")


def words_of(text):
    return [text[start:end] for start, end in find_words(text)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("O'Neill paid 12.40 in the U.S. today.", "O'Neill paid 12.40 in the U.S. today ."),
        ("He left Geneva. Oslo, Rome (Italy) won!", "He left Geneva . Oslo , Rome ( Italy ) won !"),
        ("She is in the U.S.", "She is in the U.S."),
        ('"U.S.-based," said O’Neill’s J. Venn', '" U.S.-based , " said O’Neill ’s J. Venn'),
        ("Oslo,Rome/Lima—Bern...then--so", "Oslo , Rome / Lima — Bern ... then -- so"),
        ("$5.975,70, 1,200 at 9:15: 50%.", "$ 5.975,70 , 1,200 at 9:15 : 50 % ."),
        ("Dr. Anne-Lise of AT&T Inc. met Malcolm X.", "Dr. Anne-Lise of AT&T Inc. met Malcolm X ."),
        ("#rowing @pell: a.b@c.example, C++", "#rowing @pell : a.b@c.example , C++"),
        ("See https://a.example/b?c=1.", "See https://a.example/b?c=1 ."),
        ("'Oslo' 's l'Italie", "' Oslo ' 's l' Italie"),
        ("中文Oslo。Lima😀 ❤️Bern", "中 文 Oslo 。 Lima 😀 ❤️ Bern"),
        ("दिल्ली। Cafe\u0301. Os\u00adlo\u200e \u200b", "दिल्ली । Cafe\u0301 . Os\u00adlo"),
    ],
)
def test_raw_text_is_cut_as_tagged_corpora_are(text, words):
    assert words_of(text) == words.split(" ")


@given(st.text("aB1.,'-#@$_/: \n中’"))
def test_the_words_are_the_text_without_its_spaces(tokenizer, text):
    words = words_of(text)
    assert "".join(words) == "".join(text.split())
    assert [piece for word in words for piece in tokenizer.encode(word)] == tokenizer.encode(text)


@pytest.fixture
def tagger():
    def rule(pieces, read):
        """Right at a word's first piece, as a trained model is, and else wrong."""
        tag = {"u": "B-X", "1": "B-X", "o": "B-X", "new": "B-X", "york": "I-X"}.get(pieces[read])
        return [label == (tag or "O") for label in LABELS]

    return fakes.predictor(HEAD, rule, labels=LABELS)


def places(entities):
    return [(entity.text, entity.start, entity.end) for entity in entities]


def test_an_entity_does_not_end_at_punctuation_inside_a_word(tagger):
    found = tagger.predict("U.S. saw 12.40, O'Neill.")
    assert places(found) == [("U.S.", 0, 4), ("12.40", 9, 14), ("O'Neill", 16, 23)]


def test_lists_of_words_are_read_as_they_are_and_places_count_words(tagger):
    words, text, none = tagger.predict([("in", "new", "york", "1/a b"), "in new york", []])
    assert places(words) == [("new york", 1, 3), ("1/a b", 3, 4)]
    assert places(text) == [("new york", 3, 11)] and none == []
    with pytest.raises(bertkit.InputError, match=r"texts\[0\]\[1\] must be a string"):
        tagger.predict([["in", 5]])


def test_the_command_takes_words_in_a_line_or_a_row(tagger, tmp_path):
    reader = InputReader(EntityAdapter(tagger))
    lines = [{"tokens": ["1 a"]}, {"words": ["in", "1 a"]}, {"text": "1 a", "tokens": ["a"]}]
    inputs = list(reader.read_lines(map(json.dumps, lines), "input"))
    table = write_table(tmp_path / "new.csv", [("id", "tokens"), (1, "['a' 'in' '1 a']")])
    inputs += reader.read_file(TextFile(table))
    results = reader.adapter.results([each.texts for each in inputs])
    found = [(entity["text"], entity["start"]) for each in results for entity in each["entities"]]
    assert found == [("1 a", 0), ("1 a", 1), ("1", 0), ("1 a", 2)]
    [bad] = reader.read_lines(['{"tokens": [1]}'], "input")
    assert "a list of strings in tokens or words" in bad.error
