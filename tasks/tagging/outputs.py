"""From the logits for a file's words to its scores, its report and its predictions."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from core.errors import log
from core.files import write_lines
from core.json_text import json_line
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Outputs
from inference.error_analysis import (
    Baseline,
    ClassCounts,
    ErrorAnalysis,
    ExampleResult,
    count_classes,
)
from inference.evaluation import Keys, Scores, Split
from model_io.metadata import ModelMetadata
from reporting.text_tables import write_class_table
from tasks.common.held_out import row_keys
from tasks.common.logits import mean_cross_entropy, probabilities
from tasks.tagging.chunks import OUTSIDE, Chunk, find_chunks, retag, scheme_of
from tasks.tagging.sentences import Sentence, TaggedFile, Tags
from tasks.tagging.tag_set import TagSet, find_entities
from tasks.tagging.words import find_words

_NOTHING = "(none)"
_OTHER_ENDS = "(other ends)"


class TaggedSentence(NamedTuple):
    """A sentence with the model's labels for it. Without known tags, it has no truth."""

    sentence: Sentence
    logits: np.ndarray
    labels: list[str]
    chunks: list[Chunk]
    true_labels: list[str]
    true_chunks: list[Chunk]


def keys_of(words: Sequence[str], tokenizer: Tokenizer) -> Keys:
    text = " ".join(words)
    return row_keys([text], [tokenizer.encode(text)])


def commonest_tags(sentences: Sequence[Sentence], tags: Tags) -> dict[str, str]:
    pairs = (zip(each.words, own, strict=True) for each, own in zip(sentences, tags, strict=True))
    counts = collections.Counter(itertools.chain.from_iterable(pairs))
    return {word: tag for (word, tag), _ in reversed(counts.most_common())}


def count_chunks(
    truths: Sequence[list[Chunk]], found: Sequence[list[Chunk]]
) -> dict[str, ClassCounts]:
    """Counts as conlleval does: an entity is right when its type and both its ends are."""
    return count_classes(zip(truths, found, strict=True), lambda chunk: chunk.type)


class TagSplit(Split[TaggedSentence]):
    has_answers = True

    def __init__(
        self,
        file: TaggedFile,
        examples: Sequence[Example],
        pattern: str,
        tag_set: TagSet,
        tokenizer: Tokenizer,
    ) -> None:
        keys = [keys_of(sentence.words, tokenizer) for sentence in file.sentences]
        super().__init__(file.path, examples, pattern, keys)
        self._file, self._tag_set = file, tag_set
        self._ids = {label: index for index, label in enumerate(tag_set.labels)}
        # Each training word's commonest tag, for the report's baseline.
        self.word_tags: dict[str, str] = {}

    def results(
        self, outputs: Iterator[np.ndarray], metadata: ModelMetadata
    ) -> list[TaggedSentence]:
        tag_set, sentences = self._tag_set, self._file.sentences
        ends = np.cumsum([len(sentence.words) for sentence in sentences])
        logits = np.split(np.concatenate(list(outputs)), ends[:-1])
        labels = [[tag_set.labels[index] for index in each.argmax(axis=1)] for each in logits]
        chunks = map(self._chunks, map(tag_set.usual_labels, labels) if tag_set.scheme else labels)
        true_labels: Tags = [[] for _ in sentences]
        true_tags = true_labels
        if self.has_answers:
            true_labels, true_tags = tag_set.gold(self._file), tag_set.scored_tags(self._file)
        true_chunks = map(self._chunks, true_tags)
        return list(
            map(TaggedSentence, sentences, logits, labels, chunks, true_labels, true_chunks)
        )

    def score(self, results: Sequence[TaggedSentence]) -> Scores:
        if not self.has_answers:
            return {}
        truths = [label for each in results for label in each.true_labels]
        labels = [label for each in results for label in each.labels]
        scores = {"accuracy": float(np.mean(np.array(truths, object) == np.array(labels, object)))}
        if self._tag_set.scheme:
            scores |= ClassCounts.total(_classes(results).values()).scores()
        if self._ids.keys() >= set(truths):
            logits = [row for each in results for row in each.logits]
            scores["loss"] = mean_cross_entropy(logits, [self._ids[label] for label in truths])
        return scores

    def labelled_logits(
        self, run: Callable[[Sequence[Example]], Outputs]
    ) -> tuple[np.ndarray, np.ndarray]:
        labels = itertools.chain.from_iterable(self._tag_set.gold(self._file))
        classes = np.array([self._ids.get(label, -1) for label in labels])
        return np.concatenate(run(self.examples))[classes >= 0], classes[classes >= 0]

    def analyze(self, results: Sequence[TaggedSentence]) -> ErrorAnalysis:
        classes, usual = _classes(results), OUTSIDE
        if not self._tag_set.scheme:
            usual = max(classes, key=lambda tag: classes[tag].support)
        looked_up = [
            self._chunks([self.word_tags.get(word, usual) for word in each.sentence.words])
            for each in results
        ]
        by_rule = count_chunks([each.true_chunks for each in results], looked_up)
        baseline = Baseline(
            "entity F1" if self._tag_set.scheme else "accuracy",
            ClassCounts.total(classes.values()).f1,
            "each word's commonest tag in training"
            if self.word_tags
            else f"always the tag {usual}",
            ClassCounts.total(by_rule.values()).f1,
        )
        confusions = collections.Counter(pair for each in results for pair in _confusions(each))
        described = list(map(self._describe, results))
        return ErrorAnalysis(described, baseline, classes, confusions, "dev sentences")

    def write(self, results: Sequence[TaggedSentence], folder: str) -> None:
        if self.has_answers:
            path = os.path.join(folder, self.pattern.format("report.txt"))
            write_class_table(path, "type" if self._tag_set.scheme else "tag", _classes(results))
        files = {"predictions.txt": self._conll_lines([each.labels for each in results])}
        if self._file.sentences[0].text is not None:
            files["predictions.jsonl"] = map(self._json_line, results)
        for name, lines in files.items():
            write_lines(path := os.path.join(folder, self.pattern.format(name)), lines)
            log.info("Wrote %s.", path)

    def _chunks(self, tags: list[str]) -> list[Chunk]:
        """Returns the entities that the tags mark. A plain tag stands for one word."""
        if self._tag_set.scheme:
            return find_chunks(tags)
        return [Chunk(index, index + 1, tag) for index, tag in enumerate(tags)]

    def _describe(self, result: TaggedSentence) -> ExampleResult:
        sentence, words = result.sentence, result.sentence.words
        text = " ".join(words)
        starts = [0, *itertools.accumulate(len(word) + 1 for word in words)]
        true_marks, marks = (
            [(starts[chunk.start], starts[chunk.end] - 1, chunk.type) for chunk in chunks]
            for chunks in (result.true_chunks, result.chunks)
        )
        truth, prediction = (
            "; ".join(f"{text[start:end]} ({kind})" for start, end, kind in side)
            for side in (true_marks, marks)
        )
        places = [(index, index + 1) for index in range(len(words))]
        entities = [
            (each.score, Chunk(each.start, each.end, each.label) in result.true_chunks)
            for each in find_entities(words, places, result.logits, self._tag_set)
        ]
        weight = float(probabilities(result.logits).max(axis=1).prod())
        row, is_right = str(sentence.row or sentence.line_numbers[0]), true_marks == marks
        return ExampleResult(
            row, [text], truth, prediction, is_right, weight, true_marks, marks, entities
        )

    def _conll_lines(self, labels: Tags) -> Iterator[str]:
        """Spells entities as the file does or, if that has none, as the training file did."""
        scheme, spelling = self._tag_set.scheme, self._tag_set.spelling
        if not scheme:
            return self._file.with_column(labels)
        if self.has_answers:
            spelling = self._tag_set.spelling_of(self._file)
            usual = self._tag_set.usual_tags(self._file)
            # A small file may fit several schemes, as one in BMES does that has no M.
            if any(retag(tags, scheme) != tags for tags in usual):
                scheme = scheme_of(usual)
        retagged = (retag(self._tag_set.usual_labels(each), scheme) for each in labels)
        spelled = [list(map(spelling.write, tags)) for tags in retagged]
        return self._file.with_column(spelled, spelling.outside)

    def _json_line(self, result: TaggedSentence) -> str:
        """Returns a raw text with its entities, as `bertkit predict` gives them."""
        text = result.sentence.text or ""
        entities = find_entities(text, find_words(text), result.logits, self._tag_set)
        fields = {"line": result.sentence.line_numbers[0], "text": text}
        return json_line(fields | {"entities": list(map(dataclasses.asdict, entities))})


def _classes(results: Sequence[TaggedSentence]) -> dict[str, ClassCounts]:
    return count_chunks([each.true_chunks for each in results], [each.chunks for each in results])


def _confusions(result: TaggedSentence) -> Iterator[tuple[str, str]]:
    """Yields the true and the predicted type of each entity, be it true or predicted."""
    in_truth, in_prediction = (
        {word: chunk for chunk in side for word in range(chunk.start, chunk.end)}
        for side in (result.true_chunks, result.chunks)
    )
    for chunk in result.true_chunks:
        found = next(filter(None, map(in_prediction.get, range(chunk.start, chunk.end))), None)
        if found is None or found[:2] != chunk[:2]:
            yield chunk.type, _OTHER_ENDS if found else _NOTHING
        else:
            yield chunk.type, found.type
    for chunk in result.chunks:
        if in_truth.keys().isdisjoint(range(chunk.start, chunk.end)):
            yield _NOTHING, chunk.type
