import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertkit import InputError, Tokenizer
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.vocabulary import Vocabulary
from tests.support import TOKENS, write

AWKWARD = "catdog ABÉéßİΣ中文\t\n\u0301\u200b\xad\x00\u2028.,≠한ﬁ"
TEXTS = st.text(st.one_of(st.sampled_from(AWKWARD), st.characters()), max_size=30)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("The CATS, singing!", "the cat ##s , s ##ing ##ing !"),
        ("Fóx", "fox"),
        ("中文cat", "中 文 cat"),
        ("ca\u200bt d\x0bog", "cat dog"),
        ("cat\xa0dog\u2028fox", "cat dog fox"),
        ("catж dog", "[UNK] dog"),
        ("a≠b", "a = b"),
        ("[SEP]", "[ s ##e ##p ]"),
        ("b" * 201, "[UNK]"),
        ("b" * 200, "b" + " ##b" * 199),
    ],
)
def test_text_is_split_by_the_rules_of_the_original(tokenizer, text, pieces):
    assert tokenizer.tokenize(text) == pieces.split()


def test_a_cased_tokenizer_keeps_capitals_and_accents():
    tokenizer = Tokenizer(Vocabulary(["[UNK]", "Café", "cafe"]), do_lower_case=False)
    assert tokenizer.tokenize("Café cafe Cafe") == ["Café", "cafe", "[UNK]"]


def test_offsets_count_characters_of_the_original_string(tokenizer):
    assert tokenizer.encode_with_offsets("éé b")[-1][1:] == (3, 4)


@given(TEXTS, st.booleans())
def test_offsets_are_in_order_and_cover_what_each_piece_came_from(text, lower):
    tokenizer = Tokenizer(Vocabulary(TOKENS), lower)
    tokens = tokenizer.encode_with_offsets(text)
    assert [token.id for token in tokens] == tokenizer.encode(text)
    assert [token.start for token in tokens] == sorted(token.start for token in tokens)
    for token in tokens:
        assert 0 <= token.start < token.end <= len(text)
        piece = tokenizer.inv_vocab[token.id]
        again = "".join(tokenizer.tokenize(text[token.start : token.end])).replace("##", "")
        assert piece == "[UNK]" or piece.removeprefix("##") in again or piece == "#"


def test_only_a_newline_ends_a_vocabulary_entry(tmp_path):
    vocabulary = Vocabulary.from_file(write(tmp_path / "vocab.txt", "a\n\u2028\n\nb\n"))
    assert vocabulary.ids["b"] == 3


def test_a_file_that_is_no_vocabulary_is_named(tmp_path):
    with pytest.raises(InputError, match=r"words\.txt lacks \[UNK\]"):
        Tokenizer(write(tmp_path / "words.txt", "a\nb\n"))


def test_a_batch_has_special_tokens_padding_and_the_originals_truncation(tokenizer):
    batch = tokenizer([("the cat is red", "a good dog"), "fox"], max_length=8)
    assert [" ".join(tokenizer.convert_ids_to_tokens(row)) for row in batch["input_ids"]] == [
        "[CLS] the cat is [SEP] a good [SEP]",
        "[CLS] fox [SEP]" + " [PAD]" * 5,
    ]
    assert batch["input_mask"].tolist() == [[1] * 8, [1] * 3 + [0] * 5]
    assert batch["segment_ids"].tolist() == [[0] * 5 + [1] * 3, [0] * 8]
    assert tokenizer("fox", max_length=8)["input_ids"].shape == (1, 3)
    assert tokenizer("fox", "cat", max_length=8, padding="max_length")["input_ids"].shape == (1, 8)


def test_decoding_joins_the_pieces_of_a_word(tokenizer):
    [ids, _] = tokenizer(["The cats, ж!", "a " * 8])["input_ids"]
    assert tokenizer.decode(ids) == "the cats, [UNK]!"
    assert tokenizer.decode(ids, False) == "[CLS] the cats, [UNK]! [SEP] [PAD] [PAD]"


def test_normalizing_gives_the_ids_of_nfc_and_the_offsets_of_the_text_as_given():
    cased = Tokenizer(Vocabulary(["[UNK]", "Café", "한", "##글"]), do_lower_case=False)
    text = unicodedata.normalize("NFD", "\u200fCa\xadfé 한글\u200b")
    normalizing = NormalizingTokenizer(cased)
    assert cased.encode(text) == [0, 0] and normalizing.encode(text) == [1, 2, 3]
    assert normalizing.encode_with_offsets(text) == [(1, 1, 7), (2, 8, 11), (3, 11, 14)]
