"""A few held-out sentences with a word hidden, and what the model puts in its place."""

import itertools
from collections.abc import Iterator

from core.errors import log
from core.shared_options import LoadOptions
from core.text import read_lines
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import MASK
from tasks.loading import load_backend, predictor_for
from tasks.pretraining.predictor import MaskFiller

_SENTENCES = 4
_GUESSES = 4
_MAX_SENTENCE_LENGTH = 90
_MIN_TOKENS = 7
# So that the sentences are not all from one document.
_LINES_APART = 25
_MAX_LINES = 2000


def show_filled_masks(model: str, held_out_file: str) -> None:
    """Logs a few held-out sentences with a word masked, and the model's guesses."""
    backend = load_backend(LoadOptions.of(model=model))
    filler = predictor_for(backend.model, backend)
    if not isinstance(filler, MaskFiller) or filler.config.direction != "both":
        return
    candidates = list(_with_a_word_masked(held_out_file, filler.tokenizer))
    spacing = max(1, min(_LINES_APART, len(candidates) // _SENTENCES))
    for text, word in candidates[::spacing][:_SENTENCES]:
        guesses = ", ".join(guess.token for guess in filler.fill_mask(text, _GUESSES))
        log.info("\n%s\n  It was: %s. The model says: %s", text, word, guesses)


def _with_a_word_masked(path: str, tokenizer: Tokenizer) -> Iterator[tuple[str, str]]:
    """Yields short sentences, each without its longest token, which is seldom a mere "the"."""
    for line in itertools.islice(read_lines(path, "utf-8"), _MAX_LINES):
        sentence = line.strip()
        if len(sentence) > _MAX_SENTENCE_LENGTH or MASK in sentence:
            continue
        tokens = tokenizer.encode_with_offsets(sentence)
        if len(tokens) >= _MIN_TOKENS:
            word = max(tokens, key=lambda token: token.end - token.start)
            hidden = sentence[: word.start] + MASK + sentence[word.end :]
            yield hidden, sentence[word.start : word.end]
