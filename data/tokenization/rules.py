"""Where a Hugging Face model's tokenizer departs from the original's."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

MAX_WORD_LENGTH = 200


class AddedToken(NamedTuple):
    """Text that is one token wherever it stands, also within a word or across a space."""

    content: str
    id: int
    # Whether it is looked for after lower-casing, and not in the text as typed.
    normalized: bool = True
    # Whether it counts only where no letter or digit touches it.
    single_word: bool = False
    # Whether it lies past the WordPiece vocabulary.
    is_new: bool = True

    def for_library(self) -> Any:
        import tokenizers

        return tokenizers.AddedToken(
            self.content, single_word=self.single_word, normalized=self.normalized
        )


class NormalizerConfig(NamedTuple):
    """The tokenizer's settings, under Hugging Face's names. The defaults are the original's."""

    added_tokens: tuple[AddedToken, ...] = ()
    # None strips them if the text is lower-cased.
    strip_accents: bool | None = None
    tokenize_chinese_chars: bool = True
    # A word of more characters is unknown.
    longest_word: int = MAX_WORD_LENGTH

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        added = tuple(AddedToken(**token) for token in stored["added_tokens"])
        return cls(**{**stored, "added_tokens": added})

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"added_tokens": [token._asdict() for token in self.added_tokens]}

    def strips_accents(self, do_lower_case: bool) -> bool:
        return do_lower_case if self.strip_accents is None else self.strip_accents

    def library_normalizer(self, do_lower_case: bool) -> Any:
        from tokenizers.normalizers import BertNormalizer

        return BertNormalizer(True, self.tokenize_chinese_chars, self.strip_accents, do_lower_case)


PLAIN = NormalizerConfig()
