"""A WordPiece vocabulary: one token a line, whose id is its line number from zero."""

import functools
from collections.abc import Iterable
from typing import Self

from core.errors import InputError, listing
from core.text import read_lines
from data.tokenization.words import uncase

CLS, SEP, MASK, UNK = "[CLS]", "[SEP]", "[MASK]", "[UNK]"

# Released cased vocabularies are above 25%, and uncased ones below 0.1%.
_CASED_SHARE = 0.01


class Vocabulary:
    def __init__(self, tokens: Iterable[str], name: str = "the vocabulary") -> None:
        self.name = name
        self.tokens = list(tokens)
        # A repeated token keeps its last id, as in the original.
        self.ids = {token: index for index, token in enumerate(self.tokens)}

    @classmethod
    def from_file(cls, path: str) -> Self:
        return cls((line.strip() for line in read_lines(path)), path)

    def __len__(self) -> int:
        """The number of ids in use. Blank lines at the end of the file need no embedding."""
        size = len(self.tokens)
        while size and not self.tokens[size - 1]:
            size -= 1
        return size

    def same_as(self, other: "Vocabulary") -> bool:
        return self.tokens[: len(self)] == other.tokens[: len(other)]

    def require(self, *tokens: str) -> None:
        if missing := [token for token in tokens if token not in self.ids]:
            raise InputError(
                f"{self.name} lacks {listing(missing)}. "
                "It should be a BERT vocab.txt, with one token a line."
            )

    @functools.cached_property
    def is_cased(self) -> bool:
        """Whether many entries have capitals or accents, which lower-casing would never reach."""
        words = [token for token in self.tokens if not token.startswith(("[", "<"))]
        return sum(uncase(word) != word for word in words) > _CASED_SHARE * len(words)
