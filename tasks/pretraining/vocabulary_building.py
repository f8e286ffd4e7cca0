"""`bertkit build-vocab`: a new vocabulary, or a domain's words added to a model."""

import collections
import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from core.errors import InputError, listing, log
from core.files import check_output_file, expand_globs, new_folder, write_lines
from core.text import TextFile
from data.corpus import read_documents
from data.tokenization.hf_tokenizer import HuggingFaceTokenizer
from data.tokenization.rules import PLAIN, NormalizerConfig
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from data.tokenization.wordpiece_learning import (
    Counts,
    count_words,
    learn_vocabulary,
    require_tensorflow_text,
)
from data.tokenization.words import normalize, split_words
from model_io import checkpoints
from model_io.checkpoints import WORD_EMBEDDINGS
from model_io.metadata import WEIGHTS_PREFIX
from model_io.model_spec import ModelSpec, Overrides
from model_io.stored_model import open_model
from tasks import heads
from tasks.pretraining.options import VocabularyOptions

_UNUSED = re.compile(r"\[unused\d+\]")
# The weights with a row for each word.
_WORD_TABLES = (WORD_EMBEDDINGS, "cls/predictions/output_bias")
_MIN_USES = 2
# Of a text's words. In English Wikipedia 0.4% have an accent, and can do without it.
_MAX_MARKED_SHARE = 0.01


def run(options: VocabularyOptions) -> None:
    paths = []
    if options.input_file:
        paths = expand_globs(options.input_file, "input_file", enters_folders=True)
    if options.init_checkpoint:
        with new_folder(options.output_dir or "") as folder:
            _add_words(options, paths, folder)
        log.info("The model is in %s. Pre-train it, to teach it the words.", options.output_dir)
        return
    require_tensorflow_text("learning a vocabulary", "add words to --init_checkpoint's")
    path = options.output_file or ""
    check_output_file(path, paths)
    counts = _count(paths, options, do_lower_case=False)
    do_lower_case = options.do_lower_case and not _needs_marks(counts, options)
    if do_lower_case:
        counts = _lower_cased(counts)
    tokens = learn_vocabulary(counts, options.vocab_size)
    write_lines(path, tokens)
    tokenizer = Tokenizer(Vocabulary(tokens), do_lower_case)
    per_word = sum(len(tokenizer.encode(word)) * n for word, n in counts.items()) / counts.total()
    log.info(f"Wrote {len(tokens):,} entries to {path}: {per_word:.3f} tokens a word on this text.")
    if len(tokens) < options.vocab_size:
        log.warning("the text has too few words to fill --vocab_size=%d.", options.vocab_size)


def _needs_marks(counts: Counts, options: VocabularyOptions) -> bool:
    """Tells whether many words have accents or vowel signs, which lower-casing would strip."""
    marked = [
        word
        for word in counts
        if "Mn" in map(unicodedata.category, unicodedata.normalize("NFD", word))
        and any(map(str.isalpha, word))
    ]
    if sum(counts[word] for word in marked) <= _MAX_MARKED_SHARE * counts.total():
        return False
    cause = f"lower-casing would strip the marks of words such as {listing(marked, 3)}"
    if "do_lower_case" in options.given:
        raise InputError(f"{options.input_file}: {cause}. Leave out --do_lower_case.")
    log.info("The vocabulary is cased, since %s.", cause)
    return True


def _lower_cased(cased: Counts) -> Counts:
    counts: Counts = collections.Counter()
    for word, count in cased.items():
        for each in split_words(word, do_lower_case=True):
            counts[each] += count
    return counts


def _count(
    paths: list[str],
    options: VocabularyOptions,
    do_lower_case: bool,
    rules: NormalizerConfig = PLAIN,
) -> Counts:
    def paragraphs() -> Iterator[str]:
        for path in paths:
            file = options.text_file(path)
            _, documents = read_documents(file, "line", options.text_column)
            yield from map(normalize, itertools.chain.from_iterable(documents))

    counts = count_words(paragraphs(), do_lower_case, rules)
    if not counts:
        raise InputError(f"{listing(paths, 3)} holds no text.")
    log.info("Counted %s words, %s different ones.", f"{counts.total():,}", f"{len(counts):,}")
    return counts


def _add_words(options: VocabularyOptions, paths: list[str], folder: str) -> None:
    model = open_model(options.init_checkpoint or "", heads(), Overrides.of(options))
    old = model.spec.tokenizer
    if isinstance(old, HuggingFaceTokenizer):
        raise InputError(f"words can be added only to WordPiece, which {model.name} does not use.")
    if options.words_file:
        words = _listed_words(options.text_file(options.words_file), old)
    else:
        counts = _count(paths, options, old.do_lower_case, old.vocabulary.rules)
        words = _most_split_words(counts, old, options.num_new_words)
    if not words:
        raise InputError(f"{model.name} already has these words, so there is nothing to add.")

    tokens = old.inv_vocab[: len(old.vocabulary)]
    unused = [index for index, token in enumerate(tokens) if _UNUSED.fullmatch(token)]
    slots = [*unused, *range(len(tokens), len(tokens) + len(words))][: len(words)]
    tokens += words[len(unused) :]
    for slot, word in zip(slots, words, strict=True):
        tokens[slot] = word
    size = max(model.spec.config.vocab_size, len(tokens))

    weights = {name: model.weights.read(name) for name in model.model_weight_names()}
    for name in weights.keys() & _WORD_TABLES:
        table = weights[name]
        new_rows = np.zeros((size - len(table), *table.shape[1:]), table.dtype)
        grown = np.concatenate([table, new_rows])
        grown[slots] = [table[old.encode(word)].mean(axis=0) for word in words]
        weights[name] = grown
    checkpoints.save(os.path.join(folder, WEIGHTS_PREFIX), weights)
    config = dataclasses.replace(model.spec.config, vocab_size=size)
    spec = ModelSpec(config, Vocabulary(tokens, rules=old.vocabulary.rules), old.do_lower_case)
    metadata = dataclasses.replace(
        model.metadata, do_lower_case=old.do_lower_case, run=None, global_step=0
    )
    spec.write(folder, spec.noted_in(metadata))
    num_filled = min(len(words), len(unused))
    log.info(f"Added {len(words)} words, {num_filled} of them in unused slots: {listing(words)}.")


def _is_new(word: str, tokenizer: Tokenizer) -> bool:
    return word not in tokenizer.vocab and len(word) <= tokenizer.vocabulary.rules.longest_word


def _listed_words(file: TextFile, tokenizer: Tokenizer) -> list[str]:
    """Lists the file's new words. "COVID-19" is several to the tokenizer, so its parts count."""
    settings = tokenizer.do_lower_case, tokenizer.vocabulary.rules
    words = (word for line in file.lines() for word in split_words(line, *settings))
    return [word for word in dict.fromkeys(words) if _is_new(word, tokenizer)]


def _most_split_words(counts: Counts, tokenizer: Tokenizer, limit: int) -> list[str]:
    """Lists the words whose own entries would save the most tokens. An unknown word saves one."""
    savings = {
        word: count * max(1, len(tokenizer.encode(word)) - 1)
        for word, count in counts.items()
        if count >= _MIN_USES and not word.isdigit() and _is_new(word, tokenizer)
    }
    return sorted(savings, key=lambda word: (-savings[word], word))[:limit]
