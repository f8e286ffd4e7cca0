import unicodedata

import pytest

from core.errors import InputError
from data.tokenization.readability import require_readable, suits_english_model

ENGLISH = "the red cat is very good"


@pytest.mark.parametrize(
    ("text", "suits"),
    [
        (ENGLISH, True),
        ("Zbigniew saw a good film in Szczecin 😀", True),
        ("Red Cat Film", True),
        ("Meine Karte ist leider verschwunden", False),
        ("MIJN PAKKET IS KWIJT", False),
        (unicodedata.normalize("NFD", "à thé ìn ís"), False),
        ("中文 the", False),
    ],
)
def test_an_english_model_suits_texts_whose_letters_and_words_it_has(tokenizer, text, suits):
    assert suits_english_model([text], tokenizer) == suits


@pytest.mark.parametrize(("other", "count"), [("где посылка", 5), ("ang ganda ng pelikula", 20)])
def test_a_minority_of_rows_needs_the_multilingual_model(tokenizer, other, count):
    assert not suits_english_model([ENGLISH] * (100 - count) + [other] * count, tokenizer)
    assert suits_english_model([ENGLISH] * 99 + [other], tokenizer)


def test_texts_that_are_mostly_unknown_stop_and_a_stray_one_is_named(tokenizer, caplog):
    with pytest.raises(
        InputError, match=r"(?s)faq: .* 1 of 10 texts .*'где cat где'.*multilingual"
    ):
        require_readable([ENGLISH] * 9 + ["где cat где"], tokenizer, "faq")
    require_readable(["😀", "中文", "a good ж", "é " + "a" * 300], tokenizer, "faq")
    assert not caplog.text
    require_readable([ENGLISH] * 99 + ["где"], tokenizer, "faq")
    assert "1 of 100 texts" in caplog.text
