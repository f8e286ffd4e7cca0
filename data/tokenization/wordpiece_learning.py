"""Learning a WordPiece vocabulary from word counts, with tensorflow-text's learner."""

import collections
import functools
import heapq
import importlib.util
import itertools
import math
from collections.abc import Callable, Iterable

from core.errors import InputError
from core.parallel import in_parts
from data.tokenization.rules import PLAIN, NormalizerConfig
from data.tokenization.vocabulary import CLS, MASK, SEP, UNK
from data.tokenization.words import split_words

Counts = collections.Counter[str]

_LINES_AT_ONCE = 100_000
_MAX_WORDS = 2_000_000
_MAX_WORD_LENGTH = 50
# As in the released vocabularies, which puts [UNK], [CLS], [SEP] and [MASK] at 100 to 103.
_UNUSED_SLOTS = 99
# A missing character makes its whole word [UNK], so it earns an entry with fewer uses than a word.
_CHARACTER_WORTH = 10
_MAX_TRIES = 6
_CLOSE_ENOUGH = 1.05


def require_tensorflow_text(purpose: str, way_out: str) -> None:
    if importlib.util.find_spec("tensorflow_text") is None:
        raise InputError(
            f"{purpose} needs tensorflow-text, which is not installed and has no build for "
            f"Windows.\nInstall it on Linux, macOS or WSL, or {way_out}."
        )


def count_words(
    lines: Iterable[str], do_lower_case: bool, rules: NormalizerConfig = PLAIN
) -> Counts:
    """Counts words as the tokenizer splits them. Of very many, the rarest are forgotten."""
    counts: Counts = collections.Counter()
    for part in in_parts(lines, _LINES_AT_ONCE):
        for chunk, count in collections.Counter(" ".join(part).split(" ")).items():
            for word in split_words(chunk, do_lower_case, rules):
                counts[word] += count
        if len(counts) > 2 * _MAX_WORDS:
            counts = collections.Counter(dict(counts.most_common(_MAX_WORDS)))
    return counts


def learn_vocabulary(counts: Counts, size: int) -> list[str]:
    """Returns `size` entries, or fewer if the text has too few words to fill them."""
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    unused = [f"[unused{index}]" for index in range(min(_UNUSED_SLOTS, size // 10))]
    reserved = ["[PAD]", *unused, UNK, CLS, SEP, MASK]
    alphabet = _alphabet(counts, size - len(reserved))
    known = {piece[-1] for piece in alphabet}
    words = [
        (word, count)
        for word, count in counts.most_common(_MAX_WORDS)
        if 1 < len(word) <= _MAX_WORD_LENGTH and known.issuperset(word)
    ]
    settings = learner.Params(*[None] * len(learner.Params._fields))._replace(
        num_iterations=4,
        max_token_length=_MAX_WORD_LENGTH,
        include_joiner_token=True,
        joiner="##",
        reserved_tokens=[],
    )

    @functools.cache
    def pieces_above(threshold: int) -> list[str]:
        """Returns the subwords of several characters that occur so often, commonest first."""
        pieces = learner.learn_with_thresh(words, threshold, settings)
        return [piece for piece in pieces if len(piece.removeprefix("##")) > 1]

    room = size - len(reserved) - len(alphabet)
    first_guess = 2 * words[room][1] if room < len(words) else 1
    return reserved + alphabet + _fill(pieces_above, room, first_guess)


def _alphabet(counts: Counts, room: int) -> list[str]:
    """Returns the characters that spell all words. The very rarest give way to subwords."""
    uses: Counts = collections.Counter()
    for word, count in counts.items():
        for piece in (word[0], *(f"##{char}" for char in word[1:])):
            uses[piece] += count
    # A letter seen in one place of a word may turn up in the other.
    for piece in list(uses):
        if piece.startswith("##"):
            uses[piece[-1]] += 0
        elif len(split_words(piece * 2, do_lower_case=False)) == 1:
            uses[f"##{piece}"] += 0
    ranked = uses.most_common()
    covered = itertools.accumulate(count for _, count in ranked)
    total = uses.total()
    needed = next(place for place, count in enumerate(covered, 1) if count >= 0.999 * total)
    if needed > room:
        raise InputError(
            f"the text's characters alone need {needed:,} entries. Raise --vocab_size."
        )
    word_uses = heapq.nlargest(room, (count for word, count in counts.items() if len(word) > 1))
    least = word_uses[-1] / _CHARACTER_WORTH if len(word_uses) == room else 0
    rare = [
        piece
        for piece, _ in ranked[needed:]
        if piece.isascii() or uses[piece[-1]] + uses[f"##{piece[-1]}"] >= least
    ]
    return sorted([piece for piece, _ in ranked[:needed]] + rare[: max(0, room // 4 - needed)])


def _fill(pieces_above: Callable[[int], list[str]], room: int, threshold: int) -> list[str]:
    """Looks for the highest threshold that fills the room. Each try reads all the words."""
    enough, too_high = 1, math.inf
    for _ in range(_MAX_TRIES if room else 0):
        found = len(pieces_above(threshold))
        if found >= room:
            enough = threshold
        else:
            too_high = threshold
        if room <= found <= room * _CLOSE_ENOUGH or too_high - enough <= 1:
            break
        # Word frequencies follow a power law, and so does the number of pieces.
        guess = threshold * (found / room / math.sqrt(_CLOSE_ENOUGH)) ** 1.4
        threshold = int(min(max(guess, enough + 1), too_high - 1))
    return pieces_above(enough)[:room]
