"""WordPiece tokenization (section 3), exactly as the original does it, with character offsets."""

import itertools
import operator
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from core.arguments import (
    Text,
    as_count,
    as_items,
    as_path,
    as_switch,
    as_texts,
    side_by_side,
    wrong_argument,
)
from core.errors import log
from data.tokenization.rules import NormalizerConfig
from data.tokenization.vocabulary import CLS, PAD, SEP, UNK, Vocabulary
from data.tokenization.words import Span, character_sources, split_words, without_surrogates

_CACHE_ENTRIES = 300_000
_MAX_CACHED_LENGTH = 40
_ALARMING_UNKNOWN_SHARE = 0.1

Value = TypeVar("Value")


class Token(NamedTuple):
    """A token and its place in a text, as `Tokenizer.encode_with_offsets` returns it.

    Args:
        id: Its id in the vocabulary.
        start: The index of its first character.
        end: The index after its last character.

    Example:
        token = tokenizer.encode_with_offsets("The cat")[1]
        "The cat"[token.start : token.end]  # "cat"
    """

    id: int
    start: int
    end: int


class _Cache(dict[str, Value], Generic[Value]):
    """Remembers a function's results. A hit costs one dict lookup and no Python call."""

    def __init__(self, function: Callable[[str], Value]) -> None:
        self._function = function

    def __missing__(self, text: str) -> Value:
        value = self._function(text)
        if len(text) <= _MAX_CACHED_LENGTH:
            if len(self) >= _CACHE_ENTRIES:
                self.clear()
            self[text] = value
        return value


class _AddedTokenFinder:
    """Finds added tokens as Hugging Face does: with a tokenizer of theirs that knows no others."""

    def __init__(self, rules: NormalizerConfig, do_lower_case: bool) -> None:
        import tokenizers

        self._search = search = tokenizers.Tokenizer(tokenizers.models.WordLevel({"": 0}, ""))
        search.normalizer = rules.library_normalizer(do_lower_case)
        search.add_tokens([token.for_library() for token in rules.added_tokens])
        self._strips = rules.strips_accents(do_lower_case)
        self._ids = {search.token_to_id(t.content): t.id for t in rules.added_tokens if t.content}

    def parts(self, text: str) -> Iterator[tuple[int | None, int, int]]:
        """Yields the id, start and end of each added token, and None for the text between them."""
        found, position = self._search.encode(without_surrogates(text)), 0
        for their_id, (start, end) in zip(found.ids, found.offsets, strict=True):
            if their_id in self._ids:
                while self._strips and end < len(text) and unicodedata.category(text[end]) == "Mn":
                    end += 1  # A dropped accent stays with its letter.
                yield None, position, start
                yield self._ids[their_id], start, end
                position = end
        yield None, position, len(text)


class Tokenizer:
    """Splits text into WordPiece tokens. Special tokens typed in the text stay text.

    It stands in for the original's FullTokenizer. For a model's own, use `bertkit.load_tokenizer`.

    Args:
        vocab_file: A vocab.txt, with one token a line.
        do_lower_case: Whether to lower-case the text and strip its accents, as uncased models need.

    Example:
        tokenizer = Tokenizer("uncased_L-12_H-768_A-12/vocab.txt")
        tokenizer.tokenize("Embeddings!")  # ["em", "##bed", "##ding", "##s", "!"]
    """

    def __init__(
        self, vocab_file: str | os.PathLike[str] | Vocabulary, do_lower_case: bool = True
    ) -> None:
        if not isinstance(vocab_file, Vocabulary):
            vocab_file = Vocabulary.from_file(as_path(vocab_file, "vocab_file"))
        self.vocabulary = vocab_file
        self.vocabulary.require(UNK)
        self.do_lower_case = as_switch(do_lower_case or False, "do_lower_case")
        self.vocab = self.vocabulary.ids
        self._unknown = (self.vocab[UNK],)
        self._rules = rules = self.vocabulary.rules
        self._added = _AddedTokenFinder(rules, self.do_lower_case) if rules.added_tokens else None
        new_ids = self.vocabulary.new_ids
        self._starts = {
            token: index for index, token in enumerate(self.inv_vocab) if index not in new_ids
        }
        self._continuations = {
            token[2:]: index for token, index in self._starts.items() if token.startswith("##")
        }
        self._longest_token = max(map(len, self.vocab))
        # No rule reaches across a space, so each chunk between spaces is tokenized once.
        self._word_ids = _Cache(self._word_pieces)
        self._chunk_ids = _Cache(self._encode_chunk)
        self._chunk_tokens = _Cache(self._align_chunk)

    @property
    def inv_vocab(self) -> list[str]:
        """The token of each id."""
        return self.vocabulary.tokens

    @property
    def padding_id(self) -> int:
        """The id that fills a row after its last token."""
        return self.vocab.get(PAD, 0)

    def __call__(
        self,
        texts: str | Iterable[Text],
        text_pairs: str | Iterable[str] | None = None,
        *,
        max_length: int | None = None,
        padding: str = "longest",
    ) -> dict[str, np.ndarray]:
        """Returns a batch for `BertModel`: `input_ids`, `input_mask` and `segment_ids`.

        Each is [texts, length], in int32. Special tokens and truncation are as in the scripts.

        Args:
            texts: A string, or a list of strings or of (first, second) pairs.
            text_pairs: The second text of each pair.
            max_length: The most tokens in a row, special ones included. By default, no limit.
            padding: Pads to the "longest" row, or to "max_length".

        Example:
            encoder(tokenizer(["A cat.", "A very good dog."], max_length=128))
        """
        from data.batches import examples  # It imports this module.

        rows: Sequence[Sequence[str]]
        if text_pairs is None:
            rows = as_texts(texts)
        else:
            rows = side_by_side(texts, text_pairs, ("texts", "text_pairs"))  # type: ignore[arg-type]
        if padding != "longest" and (padding != "max_length" or max_length is None):
            raise wrong_argument("padding", '"longest", or "max_length" with a max_length', padding)
        limit = sys.maxsize if max_length is None else as_count(max_length, "max_length")
        if limit <= (fewest := examples.num_special_tokens(self, is_pair=True)):
            raise wrong_argument("the length", f"more than the {fewest} special tokens", limit)
        encode = examples.TextEncoder(self, limit)
        encoded = [encode(row)[0] for row in rows]
        length = limit if padding == "max_length" else max(map(len, encoded), default=0)
        ids = np.full((len(encoded), length), self.padding_id, np.int32)
        mask, segments = np.zeros_like(ids), np.zeros_like(ids)
        for row, example in enumerate(encoded):
            ids[row, : len(example)] = example.token_ids
            mask[row, : len(example)] = 1
            segments[row, : len(example)] = example.segment_ids
        return {"input_ids": ids, "input_mask": mask, "segment_ids": segments}

    def decode(self, ids: Iterable[int], skip_special_tokens: bool = True) -> str:
        """Returns the text that the ids spell. What tokenizing dropped, such as case, stays lost.

        Args:
            ids: One sequence's token ids.
            skip_special_tokens: Whether to leave out [CLS], [SEP] and padding.

        Example:
            tokenizer.decode(tokenizer("Tokenizing works")["input_ids"][0])
        """
        from tokenizers import decoders

        tokens = self.convert_ids_to_tokens(ids)
        if skip_special_tokens:
            special = {self.vocab.get(name) for name in (CLS, SEP, PAD)}
            tokens = [token for token in tokens if self.vocab[token] not in special]
        library = getattr(self.vocabulary, "library", None)  # That of a tokenizer.json.
        decoder = library.decoder if library and library.decoder else decoders.WordPiece()
        return decoder.decode(tokens)

    def encode(self, text: str) -> list[int]:
        """Returns the text's token ids, without [CLS] or [SEP]."""
        text = as_text(text)
        if self._added is None:
            return self._encode(text)
        ids = []
        for token_id, start, end in self._added.parts(text):
            ids += self._encode(text[start:end]) if token_id is None else [token_id]
        return ids

    def encode_with_offsets(self, text: str) -> list[Token]:
        """Returns the text's tokens, each with the characters of `text` that it came from."""
        text = as_text(text)
        if self._added is None:
            return self._align(text, 0)
        tokens = []
        for token_id, start, end in self._added.parts(text):
            if token_id is None:
                tokens += self._align(text[start:end], start)
            else:
                tokens.append(Token(token_id, start, end))
        return tokens

    def tokenize(self, text: str) -> list[str]:
        """Returns the text's tokens as strings."""
        return self.convert_ids_to_tokens(self.encode(text))

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        """Looks up each token's id. An unknown token raises KeyError, as in the original."""
        tokens = as_items(tokens, "tokens", "strings", lambda token: isinstance(token, str))
        return [self.vocab[token] for token in tokens]

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        """Looks up each id's token."""
        ids = as_items(ids, "ids", "whole numbers", _is_whole)
        return [self.vocabulary.tokens[index] for index in ids]

    def _encode(self, text: str) -> list[int]:
        chunks = map(self._chunk_ids.__getitem__, text.split(" "))
        return list(itertools.chain.from_iterable(chunks))

    def _align(self, text: str, offset: int) -> list[Token]:
        tokens = []
        for chunk in text.split(" "):
            for token_id, start, end in self._chunk_tokens[chunk]:
                tokens.append(Token(token_id, offset + start, offset + end))
            offset += len(chunk) + 1
        return tokens

    def _word_pieces(self, word: str) -> tuple[int, ...]:
        """Splits a word by greedy longest-match-first, or returns [UNK] for all of it."""
        if len(word) > self._rules.longest_word:
            return self._unknown
        ids = []
        entries = self._starts
        while word:
            piece = word[: self._longest_token]
            while piece not in entries and piece:
                piece = piece[:-1]
            if not piece:
                return self._unknown
            ids.append(entries[piece])
            word = word[len(piece) :]
            entries = self._continuations
        return tuple(ids)

    def _encode_chunk(self, chunk: str) -> tuple[int, ...]:
        if chunk.isascii() and chunk.isalnum():
            return self._word_ids[chunk.lower() if self.do_lower_case else chunk]
        words = split_words(chunk, self.do_lower_case, self._rules)
        return tuple(itertools.chain.from_iterable(map(self._word_ids.__getitem__, words)))

    def _align_chunk(self, chunk: str) -> tuple[tuple[int, int, int], ...]:
        sources: Sequence[Span] = character_sources(chunk, self.do_lower_case, self._rules)
        aligned = []
        position = 0
        for word in split_words(chunk, self.do_lower_case, self._rules):
            ids = self._word_ids[word]
            # A single token covers its whole word, also when it is [UNK].
            lengths = [len(self.inv_vocab[token_id]) - len("##") for token_id in ids[1:]]
            for token_id, length in zip(ids, [len(word) - sum(lengths), *lengths], strict=True):
                aligned.append((token_id, sources[position][0], sources[position + length - 1][1]))
                position += length
        return tuple(aligned)


def _is_whole(value: Any) -> bool:
    """Whether it can index a list, as a tensor's element can, which is no `numbers.Integral`."""
    try:
        operator.index(value)
    except TypeError:
        return False
    return True


def as_text(text: str) -> str:
    if not isinstance(text, str):
        raise wrong_argument("text", "a string", text)
    return text


def warn_if_mostly_unknown(
    sequences: Iterable[Sequence[int] | np.ndarray], tokenizer: Tokenizer, source: str
) -> None:
    """Warns if the first sequences are full of [UNK], as under a wrong vocabulary."""
    sample = np.concatenate([[], *itertools.islice(sequences, 2000)])
    if len(sample):
        warn_of_unknown_share(float(np.mean(sample == tokenizer.vocab[UNK])), source)


def warn_of_unknown_share(share: float, source: str) -> None:
    if share > _ALARMING_UNKNOWN_SHARE:
        log.warning(
            "%.0f%% of the tokens from %s are %s. Does the model fit this language and casing?",
            *(100 * share, source, UNK),
        )
