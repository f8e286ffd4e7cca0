"""The tokenizers of BERT's relatives, which the `tokenizers` library runs from a tokenizer.json."""

from collections.abc import Iterator
from typing import Any

from core.errors import InputError
from data.tokenization.rules import NormalizerConfig
from data.tokenization.tokenizer import Token, Tokenizer, as_text
from data.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK, Vocabulary

TOKENIZER_FILE = "tokenizer.json"

_THEIR_NAMES = {MASK: "<mask>", PAD: "<pad>", UNK: "<unk>"}
# Byte-level pieces and SentencePiece's spell the space before a word so.
_WORD_STARTS = ("Ġ", "▁")


class LibraryVocabulary(Vocabulary):
    """BERT's names for the special tokens stand for this vocabulary's own."""

    is_cased = True  # Any lower-casing is the library's.

    def __init__(self, definition: str, name: str) -> None:
        import tokenizers

        try:
            self.library = library = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # It raises nothing narrower.
            raise InputError(f"{name} is not a tokenizer that can be read: {error}") from error
        self.definition = definition
        library.no_padding()
        library.no_truncation()
        library.encode_special_tokens = True  # Typed in a text, they stay text.
        tokens = {index: token for token, index in library.get_vocab().items()}
        super().__init__((tokens.get(index, "") for index in range(max(tokens) + 1)), name)

        single, pair = library.encode(""), library.encode("", "")
        if len(single.ids) != 2 or [*pair.ids[:1], *pair.ids[-1:]] != single.ids:
            raise InputError(f"{name} does not put one special token at each end of a text.")
        self.between_texts, self.second_segment = pair.ids[1:-1], pair.type_ids[-1]
        self.ids |= {ours: self.ids[its] for ours, its in _THEIR_NAMES.items() if its in self.ids}
        self.ids[CLS], self.ids[SEP] = single.ids

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.definition, self.name)  # The library would drop our settings.

    def with_rules(self, rules: NormalizerConfig) -> Vocabulary:
        return self

    def continuations(self) -> Iterator[int]:
        special = {self.ids.get(name) for name in (CLS, SEP, *_THEIR_NAMES)}
        for index, token in enumerate(self.tokens):
            if not token.startswith(_WORD_STARTS) and index not in special:
                yield index

    def spelled(self, token_id: int) -> str:
        return self.library.decode([token_id], skip_special_tokens=False).strip()


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, vocabulary: LibraryVocabulary) -> None:
        vocabulary.require(UNK)
        self.vocabulary = self._own = vocabulary
        self.vocab = vocabulary.ids
        self.do_lower_case = False

    def encode(self, text: str) -> list[int]:
        return self._encoded(text).ids

    def encode_with_offsets(self, text: str) -> list[Token]:
        """A piece's characters leave out the spaces at its ends, so a lone space has none."""
        encoded, tokens = self._encoded(text), []
        for token_id, (start, end) in zip(encoded.ids, encoded.offsets, strict=True):
            start = end - len(text[start:end].lstrip())
            tokens.append(Token(token_id, start, start + len(text[start:end].rstrip())))
        return tokens

    def _encoded(self, text: str) -> Any:
        # The library refuses half of a surrogate pair. A "?" in its place keeps the offsets.
        whole = as_text(text).encode(errors="replace").decode()
        return self._own.library.encode(whole, add_special_tokens=False)


def tokenizer_of(vocabulary: Vocabulary, do_lower_case: bool) -> Tokenizer:
    if isinstance(vocabulary, LibraryVocabulary):
        return HuggingFaceTokenizer(vocabulary)
    return Tokenizer(vocabulary, do_lower_case)
