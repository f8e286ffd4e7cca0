"""run_ner.py: tagging each word, as for CoNLL-2003 in section 5.3 of the paper."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from core.errors import BadRows, InputError, log
from core.files import fingerprint_of_items
from core.parallel import in_parts
from core.text import TextFile
from data.batches.examples import Example
from data.tables.table import first_lines
from data.tables.text_columns import ColumnNames
from data.tokenization.tokenizer import Tokenizer
from inference.backend import backend_for
from inference.evaluation import Keys, Scores
from model_io.metadata import InputSettings, ModelMetadata
from model_io.trained_model import TrainedModel
from tasks.common.distillation import StudentTask, read_texts, set_soft_targets, unlabelled_files
from tasks.common.held_out import groups_duplicates, hold_out, require_held_out
from tasks.common.split_files import find_file, find_files, optional_files
from tasks.common.task_data import Source, TaskData, TrainingSet
from tasks.tagging import HEAD
from tasks.tagging.conll import is_conll
from tasks.tagging.options import NerOptions
from tasks.tagging.outputs import TagSplit, commonest_tags, keys_of
from tasks.tagging.reading import is_tag_table, read_tagged
from tasks.tagging.sentences import DOCUMENT_START, Sentence, TaggedFile
from tasks.tagging.spans import SpannedText, tag_texts
from tasks.tagging.tag_set import (
    TagSet,
    check_tags_are_known,
    holds_answers,
    learn_tags,
    split_at_lines,
)
from tasks.tagging.units import Units, choose_units
from tasks.tagging.words import word_windows
from training.job import run_job

_PREFERRED_NAMES = ("{}.txt", "eng.{}", "{}.conll", "{}.tsv", "{}.conllu")


def run(options: NerOptions) -> Scores:
    return run_job(TaggingTask(options))


class TaggingTask(StudentTask[NerOptions]):
    head = HEAD
    recipe_flags = ("calibrate",)
    # Cut into the model's units.
    _train_files: Sequence[TaggedFile] = ()
    _units: Units
    _tag_set: TagSet

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        options, train, held_out = self.options, None, None
        if options.do_train:
            paths = find_files(options, "train_file", _PREFERRED_NAMES)
            files = [read_tagged(path, options) for path in paths]
            tag_set = self._training_tags(files)
            units = Units(self._training_units(files, tag_set, tokenizer), tokenizer)
            if options.may_hold_out and not optional_files(options, "eval_file", _PREFERRED_NAMES):
                files, held_out = _hold_out(files, tokenizer, options)
            self._train_files = [units.to_learn(file, tag_set) for file in files]
            tag_set = self._with_tags_of_units(tag_set)
            # A run that 0.1 began has no units.
            tag_set = dataclasses.replace(tag_set, uses_viterbi=units.kind is not None)
            train = _training_set(files, self._train_files, tag_set, units, options)
        else:
            tag_set = TagSet.of_model(metadata, options.tag_kind)
            units = Units(options.tag_units, tokenizer)
        self._units, self._tag_set = units, tag_set

        def split_of(file: TaggedFile, pattern: str) -> TagSplit:
            as_read = units.to_score(file, tag_set)
            examples = _examples(as_read, units, options)
            return TagSplit(file, as_read, examples, pattern, tag_set, tokenizer)

        dev, test = [], []
        if options.needs_dev:
            file = held_out or read_tagged(
                find_file(options, "eval_file", _PREFERRED_NAMES), options
            )
            check_tags_are_known(file, tag_set)
            dev.append(split := split_of(file, "eval_{}"))
            split.is_held_out = held_out is not None
            for each in self._train_files:
                split.word_tags |= commonest_tags(each.sentences, tag_set.scored_tags(each))
        if options.do_predict:
            path = find_file(options, "predict_file", _PREFERRED_NAMES)
            file = read_tagged(path, options, is_to_predict=True)
            test.append(split := split_of(file, "test_{}"))
            split.has_answers = holds_answers(file, tag_set)
        stored = InputSettings(multiline_entities=tag_set.multiline_entities)
        if options.tag_names:
            stored["tag_names"] = options.tag_names
        if options.missing_labels:
            stored["missing_labels"] = options.missing_labels
        return TaskData(
            name="tagging",
            num_outputs=len(tag_set.labels),
            labels=tag_set.labels,
            main_metric="eval_f1" if tag_set.scheme else "eval_accuracy",
            input_settings={
                "max_seq_length": options.max_seq_length,
                "document_context": options.document_context,
                "tag_scheme": tag_set.scheme,
                "tag_units": units.kind,
            },
            train=train,
            dev=dev,
            test=test,
            output_settings=stored,
        )

    def add_soft_targets(self, teacher: TrainedModel, tokenizer: Tokenizer) -> list[Example]:
        """Matches the two models' outputs by unit, since each reads its own windows."""
        assert self.data.train is not None
        options = self.options
        unlabelled = [read_unlabelled(path, options) for path in unlabelled_files(options)]
        unlabelled = [self._units.to_score(file, self._tag_set) for file in unlabelled]
        added = [
            each
            for file in unlabelled
            for each in _examples(file, self._units, options, to_learn=True)
        ]
        examples = [*self.data.train.examples, *added]
        log.info(
            f"The teacher reads {sum(len(each.output_positions) for each in examples):,} words."
        )
        as_trained = dataclasses.replace(
            options,
            max_seq_length=teacher.max_seq_length,
            document_context=teacher.metadata.input_settings.get("document_context", False),
        )
        files = (*self._train_files, *unlabelled)
        units = Units.of_model(teacher.metadata, teacher.spec.tokenizer)
        windows = (each for file in files for each in _examples(file, units, as_trained))
        backend = backend_for(teacher, "auto")
        by_word = (
            row for part in in_parts(windows) for each in backend.outputs(part) for row in each
        )
        for example in examples:
            logits = list(itertools.islice(by_word, len(example.output_positions)))
            set_soft_targets(example, np.stack(logits))
        return added

    def student_network(self, teacher: TrainedModel) -> str:
        return "modeling.distillation:TaggerStudent"

    def _training_tags(self, files: Sequence[TaggedFile]) -> TagSet:
        if not self.teacher:
            tag_set = learn_tags(files, self.options.tag_kind)
            return dataclasses.replace(tag_set, multiline_entities=_has_multiline(files, tag_set))
        tag_set = TagSet.of_model(self.teacher.metadata, self.options.tag_kind)
        for file in files:
            check_tags_are_known(file, tag_set)
        return tag_set

    def _training_units(
        self, files: Sequence[TaggedFile], tag_set: TagSet, tokenizer: Tokenizer
    ) -> str | None:
        """Returns the kind of units. A run that was begun keeps its own, as does a teacher."""
        if self.options.tag_units:
            return self.options.tag_units
        stored = ModelMetadata.read(self.options.output_dir)
        if stored and stored.run:
            return stored.input_settings.get("tag_units")
        if self.teacher:
            return self.teacher.metadata.input_settings.get("tag_units")
        return choose_units(files, tag_set, tokenizer)

    def _with_tags_of_units(self, tag_set: TagSet) -> TagSet:
        """Adds the tags that only a word's later units have, as I_PER where a file has B_PER."""
        needed = {tag for file in self._train_files for tags in tag_set.gold(file) for tag in tags}
        added = sorted(needed.difference(tag_set.labels))
        if added and self.teacher:
            raise InputError(f"the teacher lacks the tag {added[0]!r}. Train without --teacher.")
        return dataclasses.replace(tag_set, labels=(*tag_set.labels, *added))


def _has_multiline(files: Sequence[TaggedFile], tag_set: TagSet) -> bool:
    """Tells whether an entity was marked across a blank line or down a list, as addresses are."""
    return any(
        len(list(split_at_lines(chunk, sentence.located_text, sentence.word_places))) > 1
        for file in files
        for sentence, tags in zip(file.sentences, tag_set.scored_tags(file), strict=True)
        for chunk in tag_set.chunks(tags)
    )


def _hold_out(
    files: list[TaggedFile], tokenizer: Tokenizer, options: NerOptions
) -> tuple[list[TaggedFile], TaggedFile]:
    """Holds out sentences, or whole documents where a sentence is read with its neighbours."""
    places = [(number, each) for number, file in enumerate(files) for each in file.sentences]

    def unit_of(place: tuple[int, Sentence]) -> Hashable:
        number, sentence = place
        return (number, sentence.document) if options.document_context else tuple(sentence.words)

    documents: dict[Hashable, list[str]] = collections.defaultdict(list)
    for number, sentence in places:
        documents[number, sentence.document] += sentence.words

    @functools.cache
    def unit_keys(unit: Any) -> Keys:
        return keys_of(documents[unit] if options.document_context else unit, tokenizer)

    is_grouped = groups_duplicates(options, ModelMetadata())
    keys = (lambda place: unit_keys(unit_of(place))) if is_grouped else None
    kept, held = hold_out(places, options.eval_fraction, unit_of, keys)
    require_held_out(kept, held)
    rest = [
        file.with_only([s for n, s in kept if n == number]) for number, file in enumerate(files)
    ]
    dev = TaggedFile("the held-out sentences", [sentence for _, sentence in held])
    return [file for file in rest if file.sentences], dev


def _examples(
    file: TaggedFile, units: Units, options: NerOptions, to_learn: bool = False
) -> list[Example]:
    contexts = [[sentence] for sentence in file.sentences]
    if options.document_context:
        documents = itertools.groupby(file.sentences, lambda sentence: sentence.document)
        contexts = [list(sentences) for _, sentences in documents]
        if len(contexts) == 1:
            log.info("%s is one document: no -DOCSTART- or document_id divides it.", file.path)
    examples = []
    for sentences in contexts:
        tokens = [units.encode(each.located_text, each.word_places) for each in sentences]
        examples += word_windows(tokens, units.tokenizer, options.max_seq_length, to_learn)
    return examples


def _training_set(
    files: Sequence[TaggedFile],
    in_units: Sequence[TaggedFile],
    tag_set: TagSet,
    units: Units,
    options: NerOptions,
) -> TrainingSet:
    ids = {label: index for index, label in enumerate(tag_set.labels)}
    examples = [
        each for file in in_units for each in _examples(file, units, options, to_learn=True)
    ]
    targets = (ids[tag] for file in in_units for tags in tag_set.gold(file) for tag in tags)
    for example in examples:
        example.targets = list(itertools.islice(targets, len(example.output_positions)))
    sentences = [sentence for file in files for sentence in file.sentences]
    fingerprint = fingerprint_of_items((each.words, each.tags) for each in sentences)
    sources = [
        Source([each.located_text], keys_of(each.words, units.tokenizer)) for each in sentences
    ]
    rows = _sentences_read(examples, in_units)
    return TrainingSet(examples, fingerprint, len(examples), sources, example_rows=rows)


def _sentences_read(examples: Sequence[Example], files: Sequence[TaggedFile]) -> list[int]:
    """Returns, for each training window, the index of the sentence whose words it tags."""
    ends = np.cumsum([len(each.word_places) for file in files for each in file.sentences])
    last_words = np.cumsum([len(each.output_positions) for each in examples])
    return list(np.searchsorted(ends, last_words))


def read_unlabelled(path: str, options: NerOptions) -> TaggedFile:
    """Reads a raw text a line, or any layout that is read for prediction."""
    file = options.text_file(path)
    if is_tag_table(file, options) or _has_a_word_per_line(file):
        return read_tagged(path, options, is_to_predict=True)
    rows = enumerate(read_texts(path, options, ColumnNames(), 1))
    texts = [SpannedText(number, text, None) for number, [text] in rows]
    sentences = tag_texts(path, texts, BadRows(path, None), allows_overlaps=False)
    if not sentences:
        raise InputError(f"{path} holds no words.")
    return TaggedFile(path, sentences)


def _has_a_word_per_line(file: TextFile) -> bool:
    """Tells CoNLL from raw texts: its lines are single words, or all have the same columns."""
    lines = (line for _, line in first_lines(file) if not line.startswith(("#", DOCUMENT_START)))
    widths = [len(line.split()) for line in lines]
    return len(widths) > 3 and len(set(widths)) == 1 and (widths[0] == 1 or is_conll(file))
