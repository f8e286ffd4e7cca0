"""A tagger's held-out sentences, for the report."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

from inference.error_analysis import Baseline, ClassCounts, ErrorAnalysis, ExampleResult, Mark
from tasks.common.class_counts import total
from tasks.tagging.chunks import OUTSIDE, Chunk, find_chunks
from tasks.tagging.metrics import tally_by_type
from tasks.tagging.sentences import Sentence, Tags

_NOTHING = "(none)"
_OTHER_ENDS = "(other ends)"


def commonest_tags(sentences: Sequence[Sentence], tags: Tags) -> dict[str, str]:
    pairs = (zip(each.words, own, strict=True) for each, own in zip(sentences, tags, strict=True))
    counts = collections.Counter(itertools.chain.from_iterable(pairs))
    return {word: tag for (word, tag), _ in reversed(counts.most_common())}


def error_analysis(
    sentences: Sequence[Sentence],
    sides: tuple[Tags, Tags],
    confidences: Sequence[float],
    has_entities: bool,
    word_list: Mapping[str, str],
) -> ErrorAnalysis:
    """`sides` are the true tags and the guessed ones. `word_list` comes from the training data."""
    truths, guesses = sides
    [(usual, _)] = collections.Counter(itertools.chain(*truths)).most_common(1)
    usual = OUTSIDE if has_entities else usual
    looked_up = [[word_list.get(word, usual) for word in each.words] for each in sentences]
    tallies = tally_by_type(truths, guesses, has_entities)
    baseline = Baseline(
        "entity F1" if has_entities else "accuracy",
        total(tallies.values()).scores()["f1"],
        "each word's commonest tag in training" if word_list else f"always the tag {usual}",
        total(tally_by_type(truths, looked_up, has_entities).values()).scores()["f1"],
    )

    def chunks(tags: list[str]) -> list[Chunk]:
        return (
            find_chunks(tags) if has_entities else [Chunk(n, n + 1, t) for n, t in enumerate(tags)]
        )

    pairs = [(chunks(truth), chunks(guess)) for truth, guess in zip(truths, guesses, strict=True)]
    confusions = collections.Counter(each for pair in pairs for each in _confusions(*pair))
    classes = {name: ClassCounts(t.gold, t.guessed, t.right) for name, t in tallies.items()}
    verdicts = map(_verdict, sentences, pairs, confidences)
    return ErrorAnalysis(verdicts, baseline, classes, confusions, "held-out sentences")


def _confusions(truth: list[Chunk], guess: list[Chunk]) -> Iterator[tuple[str, str]]:
    in_truth, in_guess = (
        {word: chunk for chunk in side for word in range(chunk.start, chunk.end)}
        for side in (truth, guess)
    )
    for chunk in truth:
        found = next(filter(None, map(in_guess.get, range(chunk.start, chunk.end))), None)
        if found is None or found[:2] != chunk[:2]:
            yield chunk.type, _OTHER_ENDS if found else _NOTHING
        else:
            yield chunk.type, found.type
    for chunk in guess:
        if in_truth.keys().isdisjoint(range(chunk.start, chunk.end)):
            yield _NOTHING, chunk.type


def _verdict(
    sentence: Sentence, pair: tuple[list[Chunk], list[Chunk]], confidence: float
) -> ExampleResult:
    text = " ".join(sentence.words)
    starts = [0, *itertools.accumulate(len(word) + 1 for word in sentence.words)]
    marks: list[list[Mark]] = [
        [(starts[chunk.start], starts[chunk.end] - 1, chunk.type) for chunk in side]
        for side in pair
    ]
    truth, guess = ("; ".join(f"{text[a:b]} ({kind})" for a, b, kind in side) for side in marks)
    row = str(sentence.row or sentence.line_numbers[0])
    return ExampleResult(row, [text], truth, guess, pair[0] == pair[1], confidence, *marks)
