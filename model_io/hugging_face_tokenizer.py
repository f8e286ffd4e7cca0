"""What a Hugging Face folder says of its tokenizer, in up to four files."""

import functools
import json
import os
from typing import Any

from core import filesystem
from core.errors import InputError, listing, log
from core.json_text import read_json
from data.tokenization.hf_tokenizer import TOKENIZER_FILE, LibraryVocabulary
from data.tokenization.rules import MAX_WORD_LENGTH, PLAIN, AddedToken, NormalizerConfig
from data.tokenization.vocabulary import CLS, MASK, SEP, UNK, Vocabulary
from model_io.metadata import VOCAB_FILE

CONFIG_FILE = "tokenizer_config.json"
_ADDED_TOKENS_FILE = "added_tokens.json"
FILES = (VOCAB_FILE, CONFIG_FILE, TOKENIZER_FILE, _ADDED_TOKENS_FILE, "merges.txt")

# They list these as added too. Typed in a text, ours stay text.
_SPECIAL_TOKENS = ("[PAD]", UNK, CLS, SEP, MASK)
_MIN_LENGTH = 5
_THEIR_LONGEST_WORD = 100
_FOLLOWED_VALUES = {
    "do_basic_tokenize": (None, True),
    "never_split": (None, []),
    "tokenizer_class": (
        None,
        "BertTokenizer",
        "BertTokenizerFast",
        "DistilBertTokenizer",
        "DistilBertTokenizerFast",
    ),
}


class TokenizerFiles:
    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name
        self._config = self._read(CONFIG_FILE)
        self._tokenizer = self._read(TOKENIZER_FILE)

    @property
    def do_lower_case(self) -> bool | None:
        return False if self._is_librarys else self._setting("do_lower_case", "lowercase")

    @property
    def _is_librarys(self) -> bool:
        return isinstance(self.vocabulary, LibraryVocabulary)

    def max_length(self, num_positions: int) -> int | None:
        """None where they set no limit of their own, which they write as a huge number."""
        length = self._config.get("model_max_length")
        is_limit = isinstance(length, int) and _MIN_LENGTH <= length < num_positions
        return length if is_limit else None

    @functools.cached_property
    def vocabulary(self) -> Vocabulary | None:
        """The files tell its kind, whatever the model's. Since version 5 there is no vocab.txt."""
        if filesystem.exists(path := os.path.join(self._folder, VOCAB_FILE)):
            return Vocabulary.from_file(path)
        if not self._tokenizer:
            if filesystem.exists(os.path.join(self._folder, "merges.txt")):
                raise InputError(
                    f"{self._name} has no {TOKENIZER_FILE}. transformers writes one if you load "
                    "the tokenizer with from_pretrained and call save_pretrained."
                )
            return None
        model = self._tokenizer.get("model") or {}
        # Early files name no type.
        is_word_piece = not {"merges", "unk_id"} & model.keys() and model.get("vocab")
        if model.get("type", "WordPiece") != "WordPiece" or not is_word_piece:
            return self._library_vocabulary()
        tokens = {index: token for token, index in model["vocab"].items()}
        in_order = (tokens.get(index, "") for index in range(max(tokens) + 1))
        return Vocabulary(in_order, f"the vocabulary of {self._name}")

    def rules(self, num_embeddings: int, has_their_limit: bool) -> NormalizerConfig:
        """Without `has_their_limit`, a word may be as long as the original allows."""
        if self._is_librarys:
            return PLAIN
        self._warn_of_other_rules()
        strip_accents = self._setting("strip_accents", "strip_accents")
        return NormalizerConfig(
            self._added_tokens(num_embeddings),
            None if strip_accents == self.do_lower_case else strip_accents,
            self._setting("tokenize_chinese_chars", "handle_chinese_chars") is not False,
            _THEIR_LONGEST_WORD if has_their_limit else MAX_WORD_LENGTH,
        )

    def _library_vocabulary(self) -> Vocabulary:
        splitter = self._tokenizer.get("pre_tokenizer") or {}
        if splitter.get("type") == "ByteLevel" and "add_prefix_space" in self._config:
            splitter["add_prefix_space"] = bool(self._config["add_prefix_space"])
        definition = json.dumps(self._tokenizer, ensure_ascii=False)
        return LibraryVocabulary(definition, os.path.join(self._folder, TOKENIZER_FILE))

    def _read(self, name: str) -> dict[str, Any]:
        path = os.path.join(self._folder, name)
        return read_json(path) if filesystem.exists(path) else {}

    def _setting(self, in_config: str, in_normalizer: str) -> bool | None:
        value = self._config.get(in_config)
        if value is None:
            value = (self._tokenizer.get("normalizer") or {}).get(in_normalizer)
        return None if value is None else bool(value)

    def _added_tokens(self, num_embeddings: int) -> tuple[AddedToken, ...]:
        # From the oldest form to the newest, which says most.
        oldest = self._read(_ADDED_TOKENS_FILE).items()
        entries = [{"content": content, "id": index} for content, index in oldest]
        entries += self._tokenizer.get("added_tokens") or []
        decoder = self._config.get("added_tokens_decoder") or {}
        entries += [entry | {"id": index} for index, entry in decoder.items()]
        pieces = self.vocabulary.tokens[: len(self.vocabulary)] if self.vocabulary else []

        tokens, misfits = [], []
        for index, entry in sorted({int(entry["id"]): entry for entry in entries}.items()):
            content, is_new = str(entry["content"]), index >= len(pieces)
            if content in _SPECIAL_TOKENS and not (is_new and pieces):
                continue
            if 0 <= index < num_embeddings and (is_new or pieces[index] == content):
                normalized = bool(entry.get("normalized", not entry.get("special")))
                single_word = bool(entry.get("single_word"))
                tokens.append(AddedToken(content, index, normalized, single_word, is_new))
            else:
                misfits.append(f"{content!r} ({index})")
        if misfits:
            log.warning(
                f"{self._name} adds tokens whose ids have no embedding of their own, so they are "
                f"split as other text is: {listing(misfits, 5)}."
            )
        return tuple(tokens)

    def _warn_of_other_rules(self) -> None:
        others = [
            f"{name} to {self._config[name]}"
            for name, values in _FOLLOWED_VALUES.items()
            if self._config.get(name) not in values
        ]
        normalizer = self._tokenizer.get("normalizer") or {}
        if (kind := normalizer.get("type", "BertNormalizer")) != "BertNormalizer":
            others.append(f"the normalizer to {kind}")
        if normalizer.get("clean_text") is False:
            others.append("clean_text to False")
        for other in others:
            log.warning(
                f"{self._name} sets {other}, which bertkit does not follow, so some ids may differ."
            )
