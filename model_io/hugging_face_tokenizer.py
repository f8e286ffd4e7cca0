"""Reading the tokenizer of a Hugging Face folder. A setting is either followed or refused."""

import json
import os
from collections.abc import Mapping
from typing import Any, NoReturn

from core import filesystem
from core.errors import InputError, listing, log
from core.json_text import read_optional_json
from data.tokenization.hf_tokenizer import TOKENIZER_FILE, HuggingFaceVocabulary, set_prefix_space
from data.tokenization.rules import MAX_WORD_LENGTH, PLAIN, AddedToken, NormalizerConfig
from data.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK, Vocabulary, tokens_by_id
from model_io.metadata import VOCAB_FILE

CONFIG_FILE = "tokenizer_config.json"
_ADDED_TOKENS_FILE = "added_tokens.json"
FILES = (VOCAB_FILE, CONFIG_FILE, TOKENIZER_FILE, _ADDED_TOKENS_FILE, "merges.txt")

# They list these as added too. Typed in a text, ours stay text.
_SPECIAL_TOKENS = (PAD, UNK, CLS, SEP, MASK, "<s>", "</s>", "<pad>", "<unk>", "<mask>")
_MIN_LENGTH = 5
_THEIR_MAX_WORD_LENGTH = 100

# The classes that add no step of their own, without "Fast". The generic ones run tokenizer.json.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend", "MPNetTokenizer")
_WITH_SEGMENT_IDS = ("Bert", "Electra", "MobileBert", "SqueezeBert", "ConvBert", "DebertaV2")
_WITHOUT_SEGMENT_IDS = ("DistilBert", "Roberta", "XLMRoberta", "Camembert", "Albert", "GPT2")
_BERT_STEPS = {"normalizer": "BertNormalizer", "pre_tokenizer": "BertPreTokenizer"}


class TokenizerFiles:
    """The vocabulary and the rules that up to four files describe.

    `overrides` replace settings of tokenizer_config.json. With `has_long_words`, a word may be as
    long as the original allows.
    """

    def __init__(
        self,
        folder: str,
        name: str,
        model_config: Mapping[str, Any],
        overrides: Mapping[str, Any],
        num_embeddings: int,
        has_long_words: bool,
    ) -> None:
        self._folder, self._name = folder, name
        self._config = read_optional_json(folder, CONFIG_FILE) | dict(overrides)
        self._tokenizer = read_optional_json(folder, TOKENIZER_FILE)
        self.vocabulary: Vocabulary | None = None
        self.do_lower_case: bool | None = False
        self.rules = PLAIN
        # Only our own reading of their JSON is in here, so any such error is the files' fault.
        try:
            self._read_class(model_config)
            truncation = self._tokenizer.get("truncation") or {}
            side = self._config.get("truncation_side") or truncation.get("direction", "right")
            self.truncates_left = side.lower() == "left"
            if not (definition := self._library_definition()):
                self._read_word_piece(num_embeddings, has_long_words)
        except InputError:
            raise
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"the tokenizer's files in {folder} are not as transformers writes them "
                f"({error!r}). Save them again with save_pretrained."
            ) from error
        if definition:
            path = os.path.join(folder, TOKENIZER_FILE)
            self.vocabulary = HuggingFaceVocabulary(definition, path)

    @property
    def overrides_segments(self) -> bool:
        """Whether a pair's segment ids are not those that the model's family usually gets."""
        marks_second_text = self.vocabulary is not None and self.vocabulary.second_segment == 1
        return marks_second_text and self.gives_segment_ids != self._is_bert

    def max_length(self, num_positions: int) -> int | None:
        """Returns None where they set no limit of their own, which they write as a huge number."""
        length = self._config.get("model_max_length")
        is_limit = isinstance(length, int) and _MIN_LENGTH <= length < num_positions
        return length if is_limit else None

    def _read_class(self, model_config: Mapping[str, Any]) -> None:
        self._is_bert = model_config.get("model_type", "bert") in ("bert", "electra")
        named = self._config.get("tokenizer_class") or model_config.get("tokenizer_class")
        kind = (named or "").removesuffix("Fast")
        self._is_generic = kind in _GENERIC_CLASSES
        if not named:
            self.gives_segment_ids = self._is_bert
        elif self._is_generic:  # It gave them until transformers 5, and so did our exports.
            major_version = str(model_config.get("transformers_version", "4")).split(".")[0]
            self.gives_segment_ids = self._is_bert and int(major_version) < 5
        elif (kind := kind.removesuffix("Tokenizer")) in _WITH_SEGMENT_IDS + _WITHOUT_SEGMENT_IDS:
            self.gives_segment_ids = kind in _WITH_SEGMENT_IDS
        else:
            self._refuse(f"the tokenizer class {named}")
        if input_names := self._config.get("model_input_names"):
            self.gives_segment_ids = "token_type_ids" in input_names
        if self._config.get("auto_map"):
            self._refuse("a tokenizer with code of its own")

    def _library_definition(self) -> str | None:
        """Returns the tokenizer.json for the library to run, or None if ours gives the same ids."""
        tokenizer, model = self._tokenizer, self._tokenizer.get("model") or {}
        # Early files name no type.
        is_word_piece = model.get("type", "WordPiece") == "WordPiece"
        if is_word_piece and not {"merges", "unk_id"} & model.keys():
            if not (departure := self._departure_from_bert()):
                return None
            if not self._is_generic:  # Versions of transformers disagree on which of the two wins.
                self._refuse(f"BERT's tokenizer class, but {departure} in {TOKENIZER_FILE}")
        if "add_prefix_space" in self._config:
            set_prefix_space(tokenizer, bool(self._config["add_prefix_space"]))
        reserved = {*_SPECIAL_TOKENS, *self._named_tokens().values()}
        for token in tokenizer.get("added_tokens") or []:
            # Tokens that are marked special stay text, and a user's own markers must be found.
            token["special"] = token.get("special", False) and token["content"] in reserved
        return json.dumps(tokenizer, ensure_ascii=False)

    def _departure_from_bert(self) -> str | None:
        tokenizer = self._tokenizer
        match tokenizer.get("normalizer"):  # sentence-transformers may lower-case once more.
            case {"normalizers": [{"type": "Lowercase"}, {"lowercase": True} as normalizer]}:
                tokenizer["normalizer"] = normalizer
        for step, berts in _BERT_STEPS.items():
            if tokenizer.get(step, {}) is None:
                return f"no {step}"
            if (kind := tokenizer.get(step, {}).get("type", berts)) != berts:
                return f"the {step} {kind}"
        if tokenizer.get("normalizer", {}).get("clean_text") is False:
            return "clean_text false"
        if (tokenizer.get("model") or {}).get("continuing_subword_prefix", "##") != "##":
            return "another prefix than ##"
        if self._is_generic and tokenizer and not tokenizer.get("post_processor"):
            return "no post_processor"
        if self._is_generic and tokenizer and CLS not in json.dumps(tokenizer["post_processor"]):
            return f"another first token than {CLS}"
        return None

    def _read_word_piece(self, num_embeddings: int, has_long_words: bool) -> None:
        if self._config.get("do_basic_tokenize") is False:
            self._refuse("do_basic_tokenize false")
        if words := set(self._config.get("never_split") or ()) - {*_SPECIAL_TOKENS}:
            self._refuse(f"words in never_split ({listing(sorted(words), 3)})")
        for name, token in self._named_tokens().items():
            if name in ("cls", "sep", "unk") and token != f"[{name.upper()}]":
                self._refuse(f"the {name}_token {token}")
        self.vocabulary = self._word_piece_vocabulary()
        self.do_lower_case = self._switch("do_lower_case", "lowercase")
        strip_accents = self._switch("strip_accents", "strip_accents")
        self.rules = NormalizerConfig(
            self._added_tokens(num_embeddings),
            None if strip_accents == self.do_lower_case else strip_accents,
            self._switch("tokenize_chinese_chars", "handle_chinese_chars") is not False,
            MAX_WORD_LENGTH if has_long_words else _THEIR_MAX_WORD_LENGTH,
        )

    def _word_piece_vocabulary(self) -> Vocabulary | None:
        if filesystem.exists(path := os.path.join(self._folder, VOCAB_FILE)):
            return Vocabulary.from_file(path)
        if self._tokenizer:  # Since version 5 they write no vocab.txt.
            ids = self._tokenizer["model"]["vocab"]
            return Vocabulary(tokens_by_id(ids), f"the vocabulary of {self._name}")
        if filesystem.exists(os.path.join(self._folder, "merges.txt")):
            raise InputError(
                f"{self._name} has no {TOKENIZER_FILE}. transformers writes one if you load "
                "the tokenizer with from_pretrained and call save_pretrained."
            )
        return None

    def _added_tokens(self, num_embeddings: int) -> tuple[AddedToken, ...]:
        # From the oldest form to the newest, which says most.
        oldest = read_optional_json(self._folder, _ADDED_TOKENS_FILE).items()
        entries = [{"content": content, "id": index} for content, index in oldest]
        entries += self._tokenizer.get("added_tokens") or []
        decoder = self._config.get("added_tokens_decoder") or {}
        entries += [entry | {"id": index} for index, entry in decoder.items()]
        known = self.vocabulary.tokens[: len(self.vocabulary)] if self.vocabulary else []

        tokens, untrained = [], []
        for index, entry in sorted({int(entry["id"]): entry for entry in entries}.items()):
            content, is_new = str(entry["content"]), index >= len(known)
            if content in (PAD, UNK, CLS, SEP, MASK) and not (is_new and known):
                continue
            if index < 0 or not (is_new or known[index] == content):
                self._refuse(f"the added token {content!r} at the id {index}, which is not free")
            if index < num_embeddings:
                normalized = bool(entry.get("normalized", not entry.get("special")))
                single_word = bool(entry.get("single_word"))
                tokens.append(AddedToken(content, index, normalized, single_word, is_new))
            else:
                untrained.append(f"{content!r} ({index})")
        if untrained:
            log.warning(
                f"{self._name} adds tokens that have no embedding, so the model has never read "
                f"them. They are split as other text is: {listing(untrained, 5)}."
            )
        return tuple(tokens)

    def _named_tokens(self) -> dict[str, str]:
        """Returns the special tokens that the config names, such as {"cls": "[CLS]"}."""
        return {
            key.removesuffix("_token"): value["content"] if isinstance(value, dict) else value
            for key, value in self._config.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }

    def _switch(self, in_config: str, in_normalizer: str) -> bool | None:
        """Reads a setting of the normalizer. A generic class heeds tokenizer.json alone."""
        value = None if self._is_generic else self._config.get(in_config)
        if value is None:
            value = self._tokenizer.get("normalizer", {}).get(in_normalizer)
        return None if value is None else bool(value)

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(
            f"{self._name} has {what}, so bertkit cannot give it the token ids that it was trained "
            f"on.\nChoose another model. If the setting is wrong, correct it in {self._folder}."
        )
