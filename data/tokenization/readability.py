"""Telling whether a vocabulary can read some texts."""

import re
from collections.abc import Iterable, Sequence

from core.errors import InputError, log
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import UNK
from data.tokenization.words import normalize

MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_CHARACTERS_SAMPLED = 1000
# Any large collection has a stray text in another script.
_MAX_UNREADABLE_SHARE = 0.02
_MAX_FOREIGN_LETTERS = 0.2
# Without the parts of addresses, tags and codes.
_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?![^\s.,;:!?])")
_MIN_WORDS = 3
# A rare English word falls into long tokens, and a foreign one into scraps.
_MIN_TOKEN_LENGTH = 3.5
_MAX_SHATTERED_WORDS = 0.3
# Of English tweets and medical claims, up to 7% exceed that. Of Spanish headlines, 81% do.
_MAX_SHATTERED_TEXTS = 0.15


def require_readable(texts: Iterable[str], tokenizer: Tokenizer, source: str) -> None:
    """Stops if the tokenizer makes [UNK] of most of the letters, in more than a stray text."""
    num_texts = num_unreadable = 0
    example = ""
    for text in texts:
        num_texts += 1
        if is_unreadable(text, tokenizer):
            num_unreadable += 1
            example = example or text[:40]
    if not num_unreadable:
        return
    message = (
        f"{source}: the model reads {num_unreadable:,} of {num_texts:,} texts mostly as {UNK}, "
        f"such as {example!r}.\nUse a model for their language, such as {MULTILINGUAL_MINILM}."
    )
    if num_unreadable > _MAX_UNREADABLE_SHARE * num_texts:
        raise InputError(message)
    log.warning("%s", message)


def is_unreadable(text: str, tokenizer: Tokenizer) -> bool:
    """Tells whether the tokenizer makes [UNK] of most of the text's letters."""
    return not text.isascii() and _is_mostly_unknown(_sample(text), tokenizer)


def suits_english_model(texts: Sequence[str], english: Tokenizer) -> bool:
    """Tells whether an English vocabulary has the letters and the words of nearly all the texts."""
    samples = list(map(_sample, texts))
    if sum(map(_has_foreign_letters, samples)) > _MAX_UNREADABLE_SHARE * len(samples):
        return False
    all_words = list(map(_PLAIN_WORD.findall, samples))
    # Names are rare words in any language, so those with a capital say little.
    common = ([word for word in words if word.islower()] for words in all_words)
    judged = [words for words in common if len(words) >= _MIN_WORDS]
    if len(judged) < len(samples) / 4:  # Keywords, or titles.
        judged = [[word for words in all_words for word in words]]
    num_shattered = sum(_is_shattered(words, english) for words in judged)
    return num_shattered <= _MAX_SHATTERED_TEXTS * len(judged)


def _sample(text: str) -> str:
    return normalize(text[:_CHARACTERS_SAMPLED])


def _is_mostly_unknown(text: str, tokenizer: Tokenizer) -> bool:
    unknown = tokenizer.vocab[UNK]
    tokens = tokenizer.encode_with_offsets(text)
    lost = "".join(text[start:end] for token_id, start, end in tokens if token_id == unknown)
    # An overlong word, such as a key or an address, is unknown in any language.
    is_most = 2 * sum(map(str.isalpha, lost)) > sum(map(str.isalpha, text))
    return is_most and _has_foreign_letters(lost)


def _has_foreign_letters(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return sum(not letter.isascii() for letter in letters) > _MAX_FOREIGN_LETTERS * len(letters)


def _is_shattered(words: Sequence[str], english: Tokenizer) -> bool:
    """Tells whether many of the words lose their accents, or fall into tokens of a few letters."""

    def is_foreign(word: str) -> bool:
        num_tokens = len(english.encode(word))
        return not word.isascii() or (num_tokens > 1 and len(word) < _MIN_TOKEN_LENGTH * num_tokens)

    return sum(map(is_foreign, words)) > _MAX_SHATTERED_WORDS * len(words)
