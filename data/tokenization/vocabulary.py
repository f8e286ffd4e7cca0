"""A WordPiece vocabulary: one token a line, whose id is its line number from zero."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from core.errors import InputError, listing
from core.text import read_lines
from data.tokenization.rules import PLAIN, NormalizerConfig
from data.tokenization.words import fold

CLS, SEP, MASK, UNK, PAD = "[CLS]", "[SEP]", "[MASK]", "[UNK]", "[PAD]"

# Released cased vocabularies are above 25%, and uncased ones below 0.1%.
_CASED_SHARE = 0.01


def tokens_by_id(ids: Mapping[str, int]) -> list[str]:
    """Lists the tokens in order, with "" for an id that has none."""
    tokens = {index: token for token, index in ids.items()}
    return [tokens.get(index, "") for index in range(max(tokens) + 1)]


class Vocabulary:
    """The tokens and their ids. It carries the tokenizer's `rules`, and their added tokens."""

    # The segment id of a pair's second text.
    second_segment = 1

    def __init__(
        self, tokens: Iterable[str], name: str = "the vocabulary", rules: NormalizerConfig = PLAIN
    ) -> None:
        self.name = name
        self.rules = rules
        self.tokens = list(tokens)
        self.new_ids = {token.id for token in rules.added_tokens if token.is_new}
        self.tokens += [""] * (max(self.new_ids, default=-1) + 1 - len(self.tokens))
        for token in rules.added_tokens:
            if token.is_new and not self.tokens[token.id]:
                # In a form that a line of vocab.txt can hold.
                self.tokens[token.id] = " ".join(token.content.split()) or ascii(token.content)
        # A repeated token keeps its last id, as in the original.
        self.ids = {token: index for index, token in enumerate(self.tokens)}

    @classmethod
    def from_file(cls, path: str) -> Self:
        return cls((line.strip() for line in read_lines(path)), path)

    def with_rules(self, rules: NormalizerConfig) -> "Vocabulary":
        return Vocabulary(self.tokens, self.name, rules)

    @functools.cached_property
    def between_texts(self) -> list[int]:
        """The ids that separate the two texts of a pair."""
        return [self.ids[SEP]]

    def continuations(self) -> Iterator[int]:
        """Yields the ids of the tokens that continue a word."""
        return (index for token, index in self.ids.items() if token.startswith("##"))

    def spelled(self, token_id: int) -> str:
        """Returns a token as it is shown to people."""
        return self.tokens[token_id]

    def word_pieces(self) -> list[str]:
        """Returns the entries, less the added tokens at their end."""
        size = len(self)
        while size - 1 in self.new_ids or (size and not self.tokens[size - 1]):
            size -= 1
        return self.tokens[:size]

    def __len__(self) -> int:
        """Counts the ids in use. Blank lines at the end of the file need no embedding."""
        size = len(self.tokens)
        while size and not self.tokens[size - 1]:
            size -= 1
        return size

    def same_as(self, other: "Vocabulary") -> bool:
        return self.tokens[: len(self)] == other.tokens[: len(other)] and self.rules == other.rules

    def require(self, *tokens: str) -> None:
        if missing := [token for token in tokens if token not in self.ids]:
            raise InputError(
                f"{self.name} lacks {listing(missing)}. "
                "It should be a BERT vocab.txt, with one token a line."
            )

    @functools.cached_property
    def is_cased(self) -> bool:
        """Whether many entries have capitals or accents, which lower-casing would never reach."""
        words = [token for token in self.word_pieces() if not token.startswith(("[", "<"))]
        num_cased = sum(fold(word, True, self.rules) != word for word in words)
        return num_cased > _CASED_SHARE * len(words)
