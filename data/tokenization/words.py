"""The original's "basic" tokenization: cleaning text and splitting it into words."""

import functools
import re
import string
import unicodedata
from collections.abc import Callable

from data.tokenization.rules import PLAIN, NormalizerConfig

CJK_RANGES = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)

_ASCII_WORD = re.compile(r"[A-Za-z0-9]+|[^A-Za-z0-9 ]")
# Soft hyphens, zero-width spaces and direction marks. The two joiners are spelling, as in Persian.
INVISIBLE = re.compile("[\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")

Span = tuple[int, int]


class _Translation(dict[int, str]):
    """A table for `str.translate` that works out each character when it first meets it."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        self[code] = replacement = self._rule(chr(code))
        return replacement


def _clean(splits_chinese: bool, char: str) -> str:
    category = unicodedata.category(char)
    if char in "\t\n\r" or category.startswith("Z"):
        return " "
    if char == "\ufffd" or category in ("Cc", "Cf"):
        return ""
    # Chinese has no spaces, so each character is a word.
    if splits_chinese and any(low <= ord(char) <= high for low, high in CJK_RANGES):
        return f" {char} "
    return char


def _is_punctuation(char: str) -> bool:
    # All ASCII symbols count, also those such as $ and ^ that Unicode files elsewhere.
    return char in string.punctuation or unicodedata.category(char).startswith("P")


# By whether Chinese is split.
_CLEAN = {splits: _Translation(functools.partial(_clean, splits)) for splits in (False, True)}
_DROP_ACCENTS = _Translation(lambda char: "" if unicodedata.category(char) == "Mn" else char)
_ISOLATE_PUNCTUATION = _Translation(lambda char: f" {char} " if _is_punctuation(char) else char)


def fold(text: str, do_lower_case: bool, rules: NormalizerConfig = PLAIN) -> str:
    """Lower-cases and strips accents, as far as the model does."""
    if do_lower_case:
        text = text.lower()
    if rules.strips_accents(do_lower_case):
        text = unicodedata.normalize("NFD", text).translate(_DROP_ACCENTS)
    return text


def split_words(text: str, do_lower_case: bool, rules: NormalizerConfig = PLAIN) -> list[str]:
    if text.isascii() and text.isprintable():
        return _ASCII_WORD.findall(text.lower() if do_lower_case else text)
    text = text.translate(_CLEAN[rules.tokenize_chinese_chars])
    return fold(text, do_lower_case, rules).translate(_ISOLATE_PUNCTUATION).split()


def character_sources(
    text: str, do_lower_case: bool, rules: NormalizerConfig = PLAIN
) -> list[Span]:
    """Returns the span of `text` that each character of its `split_words` came from."""
    sources: list[Span] = []
    # Neighbours can change which characters one turns into (a final sigma), but not how many.
    for index, char in enumerate(text):
        cleaned = _CLEAN[rules.tokenize_chinese_chars][ord(char)]
        count = len(fold(cleaned, do_lower_case, rules).strip(" "))
        sources += [(index, index + 1)] * count
        is_dropped_accent = count == 0 and unicodedata.category(char) == "Mn"
        if is_dropped_accent and sources and sources[-1][1] == index:
            sources[-1] = (sources[-1][0], index + 1)  # It stays with its letter.
    return sources


def normalize(text: str) -> str:
    """Returns one form for texts that look the same: NFC, without invisible marks."""
    return text if text.isascii() else unicodedata.normalize("NFC", INVISIBLE.sub("", text))


def is_combining(char: str) -> bool:
    """Tells an accent or vowel sign, or the vowel or last consonant of a Hangul syllable in NFD."""
    return unicodedata.category(char).startswith("M") or "\u1160" <= char <= "\u11ff"


def without_surrogates(text: str) -> str:
    """Puts "?" for half a surrogate pair, which the `tokenizers` library refuses. Offsets stay."""
    return text.encode(errors="replace").decode()
