"""A model's config, vocabulary and casing, from what it stores and the user's flags."""

import contextlib
import dataclasses
import encodings.aliases
import functools
import io
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from core import filesystem
from core.errors import InputError, log
from core.files import fingerprint_of_items, read_chunks, write_bytes, write_lines
from core.json_text import read_json
from core.options import Options
from core.text import TextFile
from data.batches.examples import Example
from data.tokenization.hf_tokenizer import TOKENIZER_FILE, HuggingFaceVocabulary, tokenizer_of
from data.tokenization.rules import PLAIN
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import CLS, SEP, Vocabulary
from model_io.checkpoints import POSITIONS, SEGMENTS, WORD_EMBEDDINGS
from model_io.metadata import CONFIG_FILE, NEEDS_METADATA, VOCAB_FILE, ModelMetadata
from modeling.config import SHAPE_SETTINGS, SIZE_NAMES, BertConfig

if TYPE_CHECKING:
    from model_io.stored_model import StoredModel

# For each size, a weight and the axis that has it.
_SIZES_SHOWN = {
    "vocab_size": (WORD_EMBEDDINGS, 0),
    "hidden_size": ("bert/encoder/layer_0/output/dense/kernel", -1),
    "intermediate_size": ("bert/encoder/layer_0/output/dense/kernel", 0),
    "max_position_embeddings": (POSITIONS, 0),
    "type_vocab_size": (SEGMENTS, 0),
}


class Overrides(NamedTuple):
    """The user's flags that describe a model. The original's checkpoints store none of it."""

    bert_config_file: str | None = None
    vocab_file: str | None = None
    do_lower_case: bool | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(**{name: options.explicit(name) for name in cls._fields})


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """All that describes a model but its weights. Pre-training can do without a vocabulary."""

    config: BertConfig
    vocabulary: Vocabulary | None
    do_lower_case: bool | None

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        if self.vocabulary is None:
            raise InputError("the model has no vocab.txt beside it. Name one with --vocab_file.")
        self.vocabulary.require(CLS, SEP)
        return tokenizer_of(self.vocabulary, bool(self.do_lower_case))

    def check_length(self, max_seq_length: int) -> None:
        if max_seq_length > self.config.max_position_embeddings:
            raise InputError(
                f"--max_seq_length={max_seq_length} is more than the model's "
                f"{self.config.max_position_embeddings} positions. Lower it."
            )

    def check_segments(self, examples: Iterable[Example]) -> None:
        """Refuses pairs that have no segment embedding. XLA would silently read the last row."""
        if not self.config.reads_pairs and any(e.segment_ids.any() for e in examples):
            raise InputError("the model's type_vocab_size is 1, so it cannot read pairs of texts.")

    def noted_in(self, metadata: ModelMetadata) -> ModelMetadata:
        """Returns the metadata with what it must know of the config and the vocabulary."""
        return dataclasses.replace(
            metadata,
            made_with=_describe(self.config, self.vocabulary),
            tokenizer_rules=PLAIN if self.vocabulary is None else self.vocabulary.rules,
        )

    def write(self, folder: str, metadata: ModelMetadata | None = None) -> None:
        config = self.config
        if metadata:
            metadata.write(folder)
            if self._is_misread_without(metadata):
                config = dataclasses.replace(config, extras={**config.extras, NEEDS_METADATA: True})
        write_bytes(os.path.join(folder, CONFIG_FILE), [config.to_json_string().encode()])
        if self.vocabulary is None:
            return
        if isinstance(self.vocabulary, HuggingFaceVocabulary):
            write_bytes(os.path.join(folder, TOKENIZER_FILE), [self.vocabulary.definition.encode()])
            return
        path = os.path.join(folder, VOCAB_FILE)
        if filesystem.exists(self.vocabulary.name) and not self.vocabulary.new_ids:
            write_bytes(path, read_chunks(self.vocabulary.name))
        else:
            write_lines(path, self.vocabulary.tokens)

    def _is_misread_without(self, metadata: ModelMetadata) -> bool:
        belies_casing = self.vocabulary and self.vocabulary.is_cased == self.do_lower_case
        settings = metadata.input_settings, metadata.head_settings, metadata.sentence
        has_rules = metadata.tokenizer_rules != PLAIN
        return any([metadata.labels, *settings, belies_casing, has_rules])


def resolve(model: "StoredModel | None", overrides: Overrides) -> ModelSpec:
    """Builds the spec. The user's flags win, unless they contradict what is stored."""
    vocabulary = _resolve_vocabulary(model, overrides.vocab_file)
    config = _resolve_config(model, overrides.bert_config_file, vocabulary)
    if model and model.metadata.made_with:
        _check_unedited(model.metadata.made_with, config, vocabulary, model.name)
    if vocabulary is not None and len(vocabulary) > config.vocab_size:
        raise InputError(
            f"{vocabulary.name} has {len(vocabulary)} entries, but the model's vocab_size is "
            f"{config.vocab_size}. Use the vocabulary that belongs to this model."
        )
    return ModelSpec(config, vocabulary, resolve_casing(vocabulary, overrides.do_lower_case, model))


def _resolve_vocabulary(model: "StoredModel | None", vocab_file: str | None) -> Vocabulary | None:
    if vocab_file is None:
        return model.vocabulary if model else None
    given = Vocabulary.from_file(vocab_file)
    if model:
        given = given.with_rules(model.metadata.tokenizer_rules)
    if model and model.vocabulary is not None and not _same_ids(given, model.vocabulary):
        raise InputError(
            f"--vocab_file={vocab_file} is not the vocabulary of {model.name}. "
            "Leave the flag out to use the model's own."
        )
    return given


def _same_ids(given: Vocabulary, stored: Vocabulary) -> bool:
    """Whether the ids agree. Filling [unused] slots with one's own words is no conflict."""
    pairs = zip(given.tokens, stored.tokens[: len(stored)], strict=False)
    agrees = all(new == old or old.startswith("[unused") for new, old in pairs)
    return agrees and len(given) >= len(stored)


def _resolve_config(
    model: "StoredModel | None", config_file: str | None, vocabulary: Vocabulary | None
) -> BertConfig:
    stored = model.settings if model else None
    if config_file is None:
        if model is None or stored is None:
            cause = f"{model.name} has no {CONFIG_FILE}" if model else "no model is named"
            raise InputError(f"--bert_config_file is needed, since {cause}.")
        place = f"the config of {model.name}"
        return _checked(_parse(stored, place), place, model)

    if config_file.lower() in SIZE_NAMES and not os.path.isfile(config_file):
        config = BertConfig.named(config_file)
        given = {name: getattr(config, name) for name in SHAPE_SETTINGS}
        if model:
            given["vocab_size"] = model.weights.shapes[WORD_EMBEDDINGS][0]
        elif vocabulary is not None:
            given["vocab_size"] = len(vocabulary)
    else:
        given = read_json(config_file)
        given.pop(NEEDS_METADATA, None)
    # What the user's file leaves out, above all the form of GELU, stays as the model has it.
    config = _parse({**(stored or {}), **given}, config_file)
    if model is None:
        return config
    for name in (*SHAPE_SETTINGS, "direction", "family"):
        if stored and stored.get(name, getattr(config, name)) != getattr(config, name):
            raise InputError(
                f"--bert_config_file={config_file} has {name} {getattr(config, name)}, but "
                f"{model.name} has {stored[name]}. Leave the flag out to use the model's own."
            )
    return _checked(config, f"--bert_config_file={config_file}", model)


def _parse(settings: dict[str, object], place: str) -> BertConfig:
    try:
        return BertConfig.from_dict(settings)
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from error


def _checked(config: BertConfig, place: str, model: "StoredModel") -> BertConfig:
    """Checks the sizes against the weights, before a network of any size could be built."""
    shapes = model.weights.shapes
    shown = {
        size: shapes[name][axis] for size, (name, axis) in _SIZES_SHOWN.items() if name in shapes
    }
    layers = (re.match(r"bert/encoder/layer_(\d+)/", name) for name in shapes)
    if numbers := [int(match[1]) for match in layers if match]:
        shown["num_hidden_layers"] = max(numbers) + 1
    contradictions = [
        f"its {size} is {getattr(config, size)}, and theirs {value}"
        for size, value in shown.items()
        if getattr(config, size) != value
    ]
    if contradictions:
        raise InputError(
            f"{place} contradicts the model's weights: {'; '.join(contradictions)}.\n"
            "Correct it, or use the config that belongs to these weights."
        )
    return config


def resolve_casing(
    vocabulary: Vocabulary | None, explicit: bool | None, model: "StoredModel | None" = None
) -> bool | None:
    """Whether to lower-case: as the flag says, else as stored, else as the vocabulary shows."""
    stored = model.metadata.do_lower_case if model else None
    if vocabulary is None:
        return stored if explicit is None else explicit
    shown = not vocabulary.is_cased
    if explicit is None:
        if stored is None and not shown:
            log.info("%s is cased, so the text keeps its case.", vocabulary.name)
        return shown if stored is None else stored
    if explicit == stored:
        return explicit
    if explicit and vocabulary.is_cased:
        raise InputError(
            f"--do_lower_case is on, but {vocabulary.name} is a cased vocabulary. "
            "Pass --do_lower_case=False, or leave the flag out."
        )
    # Our own record is certain. A Hugging Face folder's is a default, and sometimes wrong.
    if model and (explicit != shown or (stored is not None and model.metadata.run is not None)):
        raise InputError(
            f"--do_lower_case={explicit}, but {model.name} was trained on "
            f"{'cased' if explicit else 'lower-cased'} text. Leave the flag out."
        )
    if explicit != shown:
        log.warning("%s has no capitals, so words with one will be unknown.", vocabulary.name)
    return explicit


def _describe(config: BertConfig, vocabulary: Vocabulary | None) -> dict[str, Any]:
    """Notes what weights were trained with and cannot show by their shapes, to detect an edit."""
    noted: dict[str, Any] = {"num_attention_heads": config.num_attention_heads}
    if config.family != "bert":
        noted["family"] = config.family
    if vocabulary is not None:
        tokens = vocabulary.tokens[: len(vocabulary)]
        unused = _unused_ranges(tokens)
        noted |= {"entries": len(tokens), "unused": unused}
        noted["vocabulary"] = _fingerprint(tokens, unused)
    return noted


def _check_unedited(
    noted: Mapping[str, Any], config: BertConfig, vocabulary: Vocabulary | None, name: str
) -> None:
    """Compares with what `_describe` noted. New words may fill [unused] slots, or come last."""
    if (heads := noted.get("num_attention_heads")) not in (None, config.num_attention_heads):
        raise InputError(
            f"{name} was trained with {heads} attention heads, but its config's "
            f"num_attention_heads is {config.num_attention_heads}. Set it to {heads} again."
        )
    if (family := noted.get("family", "bert")) != config.family:
        raise InputError(f"{name} was trained as {family}. Set its config's family to that again.")
    if vocabulary is not None and not _is_noted(vocabulary.tokens, noted):
        change = f"it has {len(vocabulary):,} entries, not {noted['entries']:,}"
        if len(vocabulary) == noted["entries"]:
            change = "entries were changed or moved"
        raise InputError(
            f"{vocabulary.name} is not the vocabulary that {name} was trained with: {change}.\n"
            "Put that one back. To add words to a model, use `bertkit build-vocab`."
        )


def _is_noted(tokens: Sequence[str], noted: Mapping[str, Any]) -> bool:
    if not noted.keys() >= {"entries", "unused", "vocabulary"}:
        return True
    return _fingerprint(tokens[: noted["entries"]], noted["unused"]) == noted["vocabulary"]


def read_stored_vocabulary(path: str) -> Vocabulary:
    """Reads a folder's vocab.txt, which version 0.1 copied there in any encoding.

    Only the reading that the model was trained with has the fingerprint in its bertkit.json.
    """
    try:
        return Vocabulary.from_file(path)
    except InputError:
        name = f"the vocabulary in {path}"  # Not a path, so that the next model gets it in UTF-8.
        metadata = ModelMetadata.read(os.path.dirname(path)) or ModelMetadata()
        if "vocabulary" not in (noted := metadata.made_with or {}):
            return Vocabulary(map(str.strip, TextFile(path).lines()), name)
        content = b"".join(read_chunks(path))
        for encoding in dict.fromkeys(["utf_8", "cp1252", *encodings.aliases.aliases.values()]):
            with contextlib.suppress(LookupError, UnicodeError):
                text = content.decode(encoding, "ignore").removeprefix("\ufeff")
                tokens = [line.strip() for line in io.StringIO(text, newline=None)]
                if _is_noted(tokens, noted):
                    return Vocabulary(tokens, name)
        raise


def _unused_ranges(tokens: Sequence[str]) -> list[list[int]]:
    ranges, start = [], 0
    for is_unused, run in itertools.groupby(token.startswith("[unused") for token in tokens):
        end = start + len(list(run))
        if is_unused:
            ranges.append([start, end])
        start = end
    return ranges


def _fingerprint(tokens: Sequence[str], unused: list[list[int]]) -> str:
    kept = list(tokens)
    for start, end in unused:
        kept[start:end] = [""] * len(kept[start:end])
    return fingerprint_of_items([kept])
