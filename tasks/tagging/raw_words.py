"""Cutting raw text into words as tagged corpora do: "U.S." is one word, and "Geneva." is two.

A tagger learns only at each word's first token. What it says at the "." or the "S" of "U.S." is
noise, so raw text must be read at the same places as the training files were.
"""

import functools
import re
import unicodedata

from data.tokenization.words import CJK_RANGES, Span

_ACCENT, _INVISIBLE = "\x01", "\x00"
_LOOK_ALIKES = {"’": "'", "‐": "-", "‑": "-", "\ufffd": _INVISIBLE}

# It reads the text's shape, which is all ASCII.
_WORD = re.compile(
    r"""
      (?i: https?:// | www\. ) [^ ]* [\w/]
    | (?: [A-Za-z]\. ){2,} (?! [\w-] )                           # U.S.  a.m.
    | [A-Z]\. (?= [ ]+ [A-Z] )                                   # J. Smith
    | (?: Mrs? | Ms | Dr | Prof | St | Mt | [JS]r | Inc | Corp | Co | Ltd | Bros | Ph\.D ) \. (?!\w)
    | ' (?i: s | m | d | re | ve | ll ) \b                       # Orla|'s
    | (?: l | d | qu | dell | all | nell ) ' (?= [A-Z] )         # l'|Italie
    | (?: (?<! [^ (] ) (?: [#@] | [-+.] (?=\d) ) )?              # #rowing  -5
      [A-Za-z0-9]
      (?: \x00* [A-Za-z0-9\x01]
        | (?: [-._&@+] | \.- ) [A-Za-z0-9]                       # Anne-Lise  12.40  AT&T
        | (?<=\d) [,:/] \d                                       # 1,200  9:15
        | ' (?! (?i: s | m | d | re | ve | ll ) \b ) [A-Za-z]    # O'Neill
      )*+
      (?: (?<= [A-Z] ) (?: \$ | \# | \+\+ ) (?! [A-Za-z] ) )?    # US$  C++
    | \.{2,} | -{2,}
    | [^ \x00\x01] \x01*
    """,
    re.VERBOSE,
)


def find_words(text: str) -> list[Span]:
    """Returns where each word starts and ends."""
    return [word.span() for word in _WORD.finditer("".join(map(_shape, text)))]


@functools.lru_cache(maxsize=1 << 16)
def _shape(char: str) -> str:
    """Returns an ASCII character that behaves as this one does."""
    category = unicodedata.category(char)
    if char in "\t\n\r" or category.startswith("Z"):
        return " "
    if category in ("Cc", "Cf"):
        return _INVISIBLE
    if char.isascii() or char in _LOOK_ALIKES:
        return _LOOK_ALIKES.get(char, char)
    # Like a symbol, each Chinese character stands alone.
    if category[0] in "PS" or any(low <= ord(char) <= high for low, high in CJK_RANGES):
        return "!"
    if category.startswith("M"):
        return _ACCENT
    if char.isdecimal():
        return "0"
    return "X" if char.isupper() else "x"
