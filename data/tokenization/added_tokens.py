"""Finding added tokens in a text, as Hugging Face's tokenizers do before all else."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence

from data.tokenization.rules import AddedToken, NormalizerConfig
from data.tokenization.words import normal_characters

# A token's id, or None for the text between tokens; and the start and the end.
Part = tuple[int | None, int, int]

_LETTER = re.compile(r"\w")


class AddedTokenFinder:
    def __init__(self, rules: NormalizerConfig, do_lower_case: bool) -> None:
        self._settings = do_lower_case, rules
        tokens = rules.added_tokens
        self._as_typed = _Search({each.content: each for each in tokens if not each.normalized})
        self._normalized = _Search(
            {self._normal(each.content)[0]: each for each in tokens if each.normalized}
        )

    def parts(self, text: str) -> Iterator[Part]:
        """The whole text, in order."""
        for token_id, start, end in _with_gaps(self._as_typed.find(text), 0, len(text)):
            if token_id is None:
                yield from _with_gaps(self._find_normalized(text[start:end], start), start, end)
            else:
                yield token_id, start, end

    def _find_normalized(self, text: str, offset: int) -> Iterator[Part]:
        normal, places = self._normal(text)
        for token_id, start, end in self._normalized.find(normal):
            # A dropped accent stays with its letter.
            following = places[end] if end < len(normal) else len(text)
            yield token_id, offset + places[start], offset + max(following, places[end - 1] + 1)

    def _normal(self, text: str) -> tuple[str, Sequence[int]]:
        """The text as the model sees it, and the place that each of its characters came from."""
        do_lower_case, rules = self._settings
        if text.isascii() and text.isprintable():
            return text.lower() if do_lower_case else text, range(len(text))
        made = list(normal_characters(text, do_lower_case, rules))
        return "".join(made), [place for place, chars in enumerate(made) for _ in chars]


class _Search:
    """The leftmost token and of those the longest. There may be too many for one pattern."""

    def __init__(self, tokens: Mapping[str, AddedToken]) -> None:
        self._tokens = tokens
        lengths = collections.defaultdict(set)
        for content in filter(None, tokens):
            lengths[content[0]].add(len(content))
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}
        self._first = re.compile("|".join(map(re.escape, lengths)) or "(?!)")

    def find(self, text: str) -> Iterator[Part]:
        end = 0
        for start in (first.start() for first in self._first.finditer(text)):
            pieces = (text[start : start + length] for length in self._lengths[text[start]])
            if start < end or not (piece := next(filter(self._tokens.get, pieces), None)):
                continue
            token, end = self._tokens[piece], start + len(piece)
            neighbours = text[max(0, start - 1) : start] + text[end : end + 1]
            if not (token.single_word and _LETTER.search(neighbours)):
                yield token.id, start, end


def _with_gaps(found: Iterator[Part], position: int, last: int) -> Iterator[Part]:
    for token_id, start, end in found:
        if position < start:
            yield None, position, start
        yield token_id, start, end
        position = end
    if position < last:
        yield None, position, last
