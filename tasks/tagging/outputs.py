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
from tasks.tagging.chunks import OUTSIDE, Chunk, retag, scheme_of
from tasks.tagging.sentences import Sentence, TaggedFile, Tags
from tasks.tagging.tag_set import Entity, TagSet, find_entities

_NOTHING = "(none)"
_OTHER_ENDS = "(other ends)"


class TaggedSentence(NamedTuple):
    """A sentence with the model's labels. Its chunks count characters. It may have no truth."""

    sentence: Sentence
    logits: np.ndarray
    labels: list[str]
    entities: list[Entity]
    true_labels: list[str]
    true_chunks: list[Chunk]

    @property
    def chunks(self) -> list[Chunk]:
        return [Chunk(each.start, each.end, each.label) for each in self.entities]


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
    """Scores `file` as it was marked. The model labels the words of `as_read`."""

    has_answers = True

    def __init__(
        self,
        file: TaggedFile,
        as_read: TaggedFile,
        examples: Sequence[Example],
        pattern: str,
        tag_set: TagSet,
        tokenizer: Tokenizer,
    ) -> None:
        keys = [keys_of(sentence.words, tokenizer) for sentence in file.sentences]
        super().__init__(file.path, examples, pattern, keys)
        self._file, self._as_read, self._tag_set = file, as_read, tag_set
        self._ids = {label: index for index, label in enumerate(tag_set.labels)}
        # Each training word's commonest tag, for the report's baseline.
        self.word_tags: dict[str, str] = {}

    def results(
        self, outputs: Iterator[np.ndarray], metadata: ModelMetadata
    ) -> list[TaggedSentence]:
        tag_set, sentences = self._tag_set, self._as_read.sentences
        ends = np.cumsum([len(sentence.words) for sentence in sentences])
        logits = np.split(np.concatenate(list(outputs)), ends[:-1])
        labels = [[tag_set.labels[index] for index in each.argmax(axis=1)] for each in logits]
        entities = [
            find_entities(sentence.located_text, sentence.word_places, own_logits, tag_set)
            for sentence, own_logits in zip(sentences, logits, strict=True)
        ]
        true_labels: Tags = [[] for _ in sentences]
        true_chunks: list[list[Chunk]] = [[] for _ in sentences]
        if self.has_answers:
            true_labels, true_chunks = tag_set.gold(self._as_read), tag_set.marks(self._file)
        return list(
            map(TaggedSentence, sentences, logits, labels, entities, true_labels, true_chunks)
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
        labels = itertools.chain.from_iterable(self._tag_set.gold(self._as_read))
        classes = np.array([self._ids.get(label, -1) for label in labels])
        return np.concatenate(run(self.examples))[classes >= 0], classes[classes >= 0]

    def analyze(self, results: Sequence[TaggedSentence]) -> ErrorAnalysis:
        classes, usual = _classes(results), OUTSIDE
        if not self._tag_set.scheme:
            usual = max(classes, key=lambda tag: classes[tag].support)
        looked_up = []
        for sentence in self._as_read.sentences:
            tags = [self.word_tags.get(word, usual) for word in sentence.words]
            looked_up.append(sentence.in_characters(self._tag_set.chunks(tags)))
        by_rule = count_chunks([each.true_chunks for each in results], looked_up)
        metric, key = ("entity F1", "f1") if self._tag_set.scheme else ("accuracy", "accuracy")
        rule = f"always the tag {usual}"
        if self.word_tags:
            rule = "each word's commonest tag in training"
        score, rule_score = (ClassCounts.total(each.values()).f1 for each in (classes, by_rule))
        baseline = Baseline(metric, score, rule, rule_score, key=key)
        confusions = collections.Counter(pair for each in results for pair in _confusions(each))
        described = list(map(self._describe, results))
        return ErrorAnalysis(described, baseline, classes, confusions, "sentences")

    def write(self, results: Sequence[TaggedSentence], folder: str) -> None:
        if self.has_answers:
            path = os.path.join(folder, self.pattern.format("report.txt"))
            write_class_table(path, "type" if self._tag_set.scheme else "tag", _classes(results))
        files = {"predictions.txt": self._conll_lines(results)}
        if self._file.sentences[0].text is not None:
            files["predictions.jsonl"] = map(_json_line, results)
        for name, lines in files.items():
            write_lines(path := os.path.join(folder, self.pattern.format(name)), lines)
            log.info("Wrote %s.", path)

    def _describe(self, result: TaggedSentence) -> ExampleResult:
        sentence, text = result.sentence, result.sentence.located_text
        true_marks, marks = result.true_chunks, result.chunks
        truth, prediction = (
            "; ".join(f"{text[start:end]} ({kind})" for start, end, kind in side)
            for side in (true_marks, marks)
        )
        entities = [
            (entity.score, mark in true_marks)
            for entity, mark in zip(result.entities, marks, strict=True)
        ]
        weight = float(probabilities(result.logits).max(axis=1).prod())
        row, is_right = str(sentence.row or sentence.line_numbers[0]), true_marks == marks
        return ExampleResult(
            row, [text], truth, prediction, is_right, weight, true_marks, marks, entities
        )

    def _conll_lines(self, results: Sequence[TaggedSentence]) -> Iterator[str]:
        """Spells entities as the file does or, if that has none, as the training file did."""
        scheme, spelling = self._tag_set.scheme, self._tag_set.spelling
        file = self._file if self._file.sentences[0].text is None else self._as_read
        labels = [
            self._tag_set.tags_at(sentence.word_places, result.chunks)
            for sentence, result in zip(file.sentences, results, strict=True)
        ]
        if not scheme:
            return file.with_column(labels)
        if self.has_answers:
            spelling = self._tag_set.spelling_of(self._file)
            usual = self._tag_set.usual_tags(self._file)
            # A small file may fit several schemes, as one in BMES does that has no M.
            if any(retag(tags, scheme) != tags for tags in usual):
                scheme = scheme_of(usual)
        spelled = [list(map(spelling.write, retag(tags, scheme))) for tags in labels]
        return file.with_column(spelled, spelling.outside)


def _json_line(result: TaggedSentence) -> str:
    """Returns a raw text with its entities, as `bertkit predict` gives them."""
    fields = {"line": result.sentence.line_numbers[0], "text": result.sentence.text}
    return json_line(fields | {"entities": list(map(dataclasses.asdict, result.entities))})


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
