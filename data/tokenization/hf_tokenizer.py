"""The tokenizers of BERT's relatives, which the `tokenizers` library runs from a tokenizer.json."""

import re
from collections.abc import Iterator
from typing import Any

from core.errors import InputError
from data.tokenization.rules import NormalizerConfig
from data.tokenization.tokenizer import Token, Tokenizer, as_text
from data.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK, Vocabulary, tokens_by_id
from data.tokenization.words import without_surrogates

TOKENIZER_FILE = "tokenizer.json"

_THEIR_NAMES = {MASK: "<mask>", PAD: "<pad>", UNK: "<unk>"}
# Byte-level BPE and SentencePiece spell the space before a word so.
_WORD_STARTS = ("Ġ", "▁")


class HuggingFaceVocabulary(Vocabulary):
    """The vocabulary of a tokenizer.json. [CLS] and the like stand for its own special tokens."""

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
        if isinstance(library.model, tokenizers.models.Unigram):
            _split_special_tokens(library)
        super().__init__(tokens_by_id(library.get_vocab()), name)

        single, pair = library.encode(""), library.encode("", "")
        if len(single.ids) != 2 or [*pair.ids[:1], *pair.ids[-1:]] != single.ids:
            raise InputError(f"{name} does not put one special token at each end of a text.")
        self.between_texts, self.second_segment = pair.ids[1:-1], pair.type_ids[-1]
        self.ids |= {ours: self.ids[its] for ours, its in _THEIR_NAMES.items() if its in self.ids}
        if getattr(library.model, "unk_token", None) == UNK:  # MPNet's has <unk> too, unused.
            self.ids[UNK] = self.tokens.index(UNK)
        self.ids[CLS], self.ids[SEP] = single.ids

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.definition, self.name)  # The library would drop our settings.

    def with_rules(self, rules: NormalizerConfig) -> Vocabulary:
        return self

    def continuations(self) -> Iterator[int]:
        if prefix := getattr(self.library.model, "continuing_subword_prefix", None):
            return (index for index, token in enumerate(self.tokens) if token.startswith(prefix))
        special = {self.ids.get(name) for name in (CLS, SEP, *_THEIR_NAMES)}
        inner = (n for n, token in enumerate(self.tokens) if not token.startswith(_WORD_STARTS))
        return (index for index in inner if index not in special)

    def spelled(self, token_id: int) -> str:
        return self.library.decode([token_id], skip_special_tokens=False).strip()


def _split_special_tokens(library: Any) -> None:
    """Has "</s>" in a text cut in two, since a Unigram model would take it for its own entry."""
    from tokenizers import Regex, pre_tokenizers

    special = [t.content for t in library.get_added_tokens_decoder().values() if t.special]
    starts = [f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in special]
    if starts and library.pre_tokenizer:
        split = pre_tokenizers.Split(Regex("|".join(starts)), "merged_with_previous")
        library.pre_tokenizer = pre_tokenizers.Sequence([library.pre_tokenizer, split])


def set_prefix_space(tokenizer: dict[str, Any], adds_space: bool) -> None:
    """Sets whether a byte-level tokenizer.json puts a space before a text's first word."""
    if (tokenizer.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        tokenizer["pre_tokenizer"]["add_prefix_space"] = adds_space
        if "add_prefix_space" in (tokenizer.get("post_processor") or {}):  # It trims the offsets.
            tokenizer["post_processor"]["add_prefix_space"] = adds_space


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, vocabulary: HuggingFaceVocabulary) -> None:
        vocabulary.require(UNK)
        self.vocabulary = self._own = vocabulary
        self.vocab = vocabulary.ids
        self.do_lower_case = False

    def encode(self, text: str) -> list[int]:
        return self._encoded(text).ids

    def encode_with_offsets(self, text: str) -> list[Token]:
        """Returns tokens whose offsets leave out spaces at their ends, so a lone space is empty."""
        encoded, tokens = self._encoded(text), []
        for token_id, (start, end) in zip(encoded.ids, encoded.offsets, strict=True):
            start = end - len(text[start:end].lstrip())
            tokens.append(Token(token_id, start, start + len(text[start:end].rstrip())))
        return tokens

    def _encoded(self, text: str) -> Any:
        return self._own.library.encode(without_surrogates(as_text(text)), add_special_tokens=False)


def tokenizer_of(vocabulary: Vocabulary, do_lower_case: bool) -> Tokenizer:
    if isinstance(vocabulary, HuggingFaceVocabulary):
        return HuggingFaceTokenizer(vocabulary)
    return Tokenizer(vocabulary, do_lower_case)
