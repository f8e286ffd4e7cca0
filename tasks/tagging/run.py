"""Tagging each word: named entities, or plain tags such as parts of speech."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Sequence

import numpy as np

from core.errors import InputError, listing, log
from core.files import fingerprint_of_items, write_lines
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from modeling.token_models import Tagger
from runtime.backends.inference import Outputs
from runtime.stored.model_card import ModelCard
from tasks.common.fine_tuning import fine_tune
from tasks.common.options import NerOptions
from tasks.common.split_files import find_file, find_files
from tasks.common.task_data import Scores, Split, Task, TrainingSet, mean_cross_entropy
from tasks.tagging.chunks import OUTSIDE, is_chunk_tag, mark_chunks, retag, scheme_of
from tasks.tagging.conll import ConllFile, read_conll
from tasks.tagging.metrics import table, tally_by_type, total
from tasks.tagging.word_windows import encode_words, word_windows

_USUAL_NAMES = ("{}.txt", "eng.{}", "{}.conll", "{}.tsv", "{}.conllu", "{}")

Tags = list[list[str]]


@dataclasses.dataclass(frozen=True)
class TagSet:
    """A model's tags. Entities are learned in IOB2, whatever `scheme` their file has."""

    labels: tuple[str, ...]
    scheme: str | None

    def gold(self, file: ConllFile) -> Tags:
        """The file's tags as the model spells them."""
        own_scheme = scheme_of([[label] for label in self.labels if not label.startswith("I")])
        return [retag(tags, own_scheme) if self.scheme else tags for tags in _tags(file)]

    def knows(self, tag: str) -> bool:
        if not self.scheme:
            return tag in self.labels
        return is_chunk_tag(tag) and any(label[1:] == tag[1:] for label in self.labels)


def run(options: NerOptions) -> Scores:
    return fine_tune(options, "tagging", read_task)


def read_task(options: NerOptions, tokenizer: Tokenizer, card: ModelCard) -> Task:
    def read(path: str) -> ConllFile:
        return read_conll(path, options.word_column, options.tag_column)

    train = None
    if options.do_train:
        files = [read(path) for path in find_files(options, "train_file", _USUAL_NAMES)]
        tag_set = _learn_tags(files)
        train = _training_set(files, tag_set, tokenizer, options)
    else:
        assert card.labels is not None
        scheme = card.input_settings.get("tag_scheme", "IOB2")
        tag_set = TagSet(card.labels, scheme if mark_chunks(card.labels) else None)

    dev, test = [], []
    if options.needs_dev:
        file = read(find_file(options, "eval_file", _USUAL_NAMES))
        _check_tags_are_known(file, tag_set)
        dev.append(_Scorer(file, tag_set, "eval", True).split(_examples(file, tokenizer, options)))
    if options.do_predict:
        file = read(find_file(options, "predict_file", _USUAL_NAMES))
        scorer = _Scorer(file, tag_set, "test", _holds_answers(file, tag_set))
        test.append(scorer.split(_examples(file, tokenizer, options)))
    return Task(
        name="tagging",
        model_type=Tagger,
        num_outputs=len(tag_set.labels),
        labels=tag_set.labels,
        main_metric="eval_f1" if tag_set.scheme else "eval_accuracy",
        input_settings={
            "max_seq_length": options.max_seq_length,
            "document_context": options.document_context,
            "tag_scheme": tag_set.scheme,
        },
        train=train,
        dev=dev,
        test=test,
    )


def _tags(file: ConllFile) -> Tags:
    if file.sentences[0].tags is None:
        raise InputError(f"{file.path} has no column of tags. See --word_column and --tag_column.")
    return [sentence.tags or [] for sentence in file.sentences]


def _place_of(tag: str, files: Sequence[ConllFile]) -> str:
    return next(
        f"{file.path}, line {sentence.line_numbers[sentence.tags.index(tag)]}"
        for file in files
        for sentence in file.sentences
        if sentence.tags and tag in sentence.tags
    )


def _learn_tags(files: Sequence[ConllFile]) -> TagSet:
    sentences = [tags for file in files for tags in _tags(file)]
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    if len(counts) < 2:
        raise InputError(
            f"{files[0].path}: every word has the tag {listing(counts)}. See --tag_column."
        )
    if mark_chunks(counts):
        suffixes = sorted({tag[1:] for tag in counts if tag != OUTSIDE})
        labels = (OUTSIDE, *(prefix + suffix for suffix in suffixes for prefix in "BI"))
        return TagSet(labels, scheme_of(sentences))
    odd = [tag for tag in counts if not is_chunk_tag(tag)]
    num_typed = sum(count for tag, count in counts.items() if is_chunk_tag(tag) and "-" in tag)
    if odd and num_typed > sum(counts[tag] for tag in odd):
        raise InputError(
            f"{_place_of(odd[0], files)}: the tag {odd[0]!r} is not O, B-TYPE or I-TYPE, "
            "as the others are. Correct it."
        )
    log.info("The tags (%s) mark no entities, so they are scored by accuracy.", listing(counts, 5))
    return TagSet(tuple(sorted(counts)), None)


def _check_tags_are_known(file: ConllFile, tag_set: TagSet) -> None:
    for tag in dict.fromkeys(itertools.chain.from_iterable(_tags(file))):
        if not tag_set.knows(tag):
            raise InputError(
                f"{_place_of(tag, [file])}: the tag {tag!r} is not in the training data "
                f"({listing(tag_set.labels, 20)}). Correct it, or see --tag_column."
            )


def _holds_answers(file: ConllFile, tag_set: TagSet) -> bool:
    """A test file's last column may be something else, or O throughout as a placeholder."""
    tags = [tag for sentence in file.sentences for tag in sentence.tags or () if tag != OUTSIDE]
    known = {tag: tag_set.knows(tag) for tag in set(tags)}
    return sum(known[tag] for tag in tags) > len(tags) / 2


def _examples(file: ConllFile, tokenizer: Tokenizer, options: NerOptions) -> list[Example]:
    contexts = [[sentence] for sentence in file.sentences]
    if options.document_context:
        documents = itertools.groupby(file.sentences, lambda sentence: sentence.document)
        contexts = [list(sentences) for _, sentences in documents]
        if len(contexts) == 1:
            log.info("%s has no -DOCSTART- between sentences, so it is one document.", file.path)
    examples = []
    for sentences in contexts:
        pieces = [encode_words(sentence.words, tokenizer) for sentence in sentences]
        examples += word_windows(pieces, tokenizer, options.max_seq_length)
    return examples


def _training_set(
    files: Sequence[ConllFile], tag_set: TagSet, tokenizer: Tokenizer, options: NerOptions
) -> TrainingSet:
    ids = {label: index for index, label in enumerate(tag_set.labels)}
    examples = [example for file in files for example in _examples(file, tokenizer, options)]
    targets = (ids[tag] for file in files for tags in tag_set.gold(file) for tag in tags)
    for example in examples:
        example.targets = list(itertools.islice(targets, len(example.reads)))
    content = ((sentence.words, sentence.tags) for file in files for sentence in file.sentences)
    return TrainingSet(examples, fingerprint_of_items(content), len(examples))


@dataclasses.dataclass(frozen=True)
class _Scorer:
    """What becomes of the outputs for one file. `part` starts the names of scores and files."""

    file: ConllFile
    tag_set: TagSet
    part: str
    has_answers: bool

    def split(self, examples: list[Example]) -> Split:
        return Split(
            self.file.path, examples, self._score if self.has_answers else None, self._write
        )

    def _guesses(self, outputs: Outputs) -> Tags:
        tags = (self.tag_set.labels[index] for index in np.concatenate(outputs).argmax(axis=1))
        return [list(itertools.islice(tags, len(s.words))) for s in self.file.sentences]

    def _score(self, outputs: Outputs) -> Scores:
        gold, guesses = self.tag_set.gold(self.file), self._guesses(outputs)
        by_word = total(tally_by_type(gold, guesses, entities=False).values())
        scores = {"accuracy": by_word.right / by_word.gold}
        if self.tag_set.scheme:
            scores |= total(tally_by_type(gold, guesses, entities=True).values()).scores()
        ids = {label: index for index, label in enumerate(self.tag_set.labels)}
        if all(tag in ids for tags in gold for tag in tags):
            targets = [ids[tag] for tags in gold for tag in tags]
            scores["loss"] = mean_cross_entropy(list(np.concatenate(outputs)), targets)
        return {f"{self.part}_{name}": value for name, value in scores.items()}

    def _write(self, outputs: Outputs, folder: str) -> None:
        guesses = self._guesses(outputs)
        scheme = self.tag_set.scheme
        if self.has_answers:
            tallies = tally_by_type(self.tag_set.gold(self.file), guesses, entities=bool(scheme))
            lines = table(tallies, "type" if scheme else "tag")
            write_lines(os.path.join(folder, f"{self.part}_report.txt"), lines)
            log.info("%s:\n  %s", self.file.path, "\n  ".join(lines))
        if scheme:
            scheme = scheme_of(_tags(self.file)) if self.has_answers else scheme
            guesses = [retag(tags, scheme) for tags in guesses]
        path = os.path.join(folder, f"{self.part}_predictions.txt")
        write_lines(path, self.file.with_column(guesses))
        log.info("Wrote %s.", path)
