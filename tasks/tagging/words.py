"""The words that a tagger reads: cut from raw text, and laid into windows of tokens."""

import bisect
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from data.batches.examples import Example, build_inputs
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import UNK
from data.tokenization.words import CJK_RANGES, Span, is_combining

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
_CHARACTER = re.compile(r"[^ \x00\x01]\x01*")


def find_words(text: str) -> list[Span]:
    """Returns the words' places, as in tagged corpora: "U.S." is one, "Geneva." two."""
    return [word.span() for word in _WORD.finditer("".join(map(_shape, text)))]


def find_characters(text: str) -> list[Span]:
    """Returns where each visible character starts and ends, together with its accents."""
    return [each.span() for each in _CHARACTER.finditer("".join(map(_shape, text)))]


def split_at(places: Iterable[Span], offsets: Iterable[int]) -> list[Span]:
    """Returns the places, cut wherever one of the offsets lies inside one."""
    cuts = sorted(set(offsets))
    parts: list[Span] = []
    for start, end in places:
        inner = cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, end)]
        parts += itertools.pairwise([start, *inner, end])
    return parts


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
    if is_combining(char):
        return _ACCENT
    if char.isdecimal():
        return "0"
    return "X" if char.isupper() else "x"


def encode_words(words: Sequence[str], tokenizer: Tokenizer) -> list[list[int]]:
    # Byte-level tokens hold the space before a word. A word of invisible characters has no tokens,
    # and still needs its tag.
    return [tokenizer.encode(f" {word}") or [tokenizer.vocab[UNK]] for word in words]


def word_windows(
    sentences: Sequence[Sequence[Sequence[int]]],
    tokenizer: Tokenizer,
    max_seq_length: int,
    to_learn: bool = False,
) -> list[Example]:
    """Returns windows over some sentences in a row, each a list of its words' tokens.

    A window reads one sentence, or a part of a long one. The tokens on both sides fill the rest
    of it. Taken in order, the windows' output positions are all the words. Sentences that have
    the same window share it, unless they are `to_learn`: a training batch counts sentences.
    """
    room = max_seq_length - 2
    words = [word for sentence in sentences for word in sentence]
    tokens = [piece for word in words for piece in word]
    starts = [0, *itertools.accumulate(map(len, words))]
    # Each window's first token, and the first tokens of the words that it reads.
    windows: list[tuple[int, list[int]]] = []
    for first, last in _word_ranges(sentences, starts, room):
        spare = room - (starts[last] - starts[first])
        begin = max(0, min(starts[first] - max(spare, 0) // 2, len(tokens) - room))
        if to_learn or not windows or windows[-1][0] != begin:
            windows.append((begin, []))
        windows[-1][1].extend(starts[first:last])
    return [
        Example(
            *build_inputs(tokenizer, tokens[begin : begin + room]),
            np.array(read, np.int32) - begin + 1,
        )
        for begin, read in windows
    ]


def _word_ranges(
    sentences: Sequence[Sequence[Sequence[int]]], starts: list[int], room: int
) -> Iterator[tuple[int, int]]:
    """Yields the range of words that each window reads."""
    first = 0
    for end in itertools.accumulate(map(len, sentences)):
        # A part takes half the window, so that the words at its edges have context too.
        limit = room if starts[end] - starts[first] <= room else room // 2
        while first < end:
            last = first + 1
            while last < end and starts[last + 1] - starts[first] <= limit:
                last += 1
            yield first, last
            first = last
