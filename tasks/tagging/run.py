"""run_ner.py: tagging each word, as for CoNLL-2003 in section 5.3 of the paper."""

import dataclasses
import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from core.errors import log
from core.files import fingerprint_of_items
from core.parallel import in_parts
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
from tasks.tagging.options import NerOptions
from tasks.tagging.outputs import TagSplit, commonest_tags, keys_of
from tasks.tagging.reading import is_tag_table, read_tagged
from tasks.tagging.sentences import Sentence, TaggedFile
from tasks.tagging.tag_set import TagSet, check_tags_are_known, holds_answers, learn_tags
from tasks.tagging.words import encode_words, find_words, word_windows
from training.job import run_job

_PREFERRED_NAMES = ("{}.txt", "eng.{}", "{}.conll", "{}.tsv", "{}.conllu")


def run(options: NerOptions) -> Scores:
    return run_job(TaggingTask(options))


class TaggingTask(StudentTask[NerOptions]):
    head = HEAD
    recipe_flags = ("calibrate",)
    _train_files: Sequence[TaggedFile] = ()

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        options, train, held_out = self.options, None, None
        if options.do_train:
            paths = find_files(options, "train_file", _PREFERRED_NAMES)
            files = [read_tagged(path, options) for path in paths]
            tag_set = self._training_tags(files)
            if options.may_hold_out and not optional_files(options, "eval_file", _PREFERRED_NAMES):
                files, held_out = _hold_out(files, tokenizer, options)
            self._train_files, train = files, _training_set(files, tag_set, tokenizer, options)
        else:
            tag_set = TagSet.of_model(metadata, options.tag_kind)

        def split_of(file: TaggedFile, pattern: str) -> TagSplit:
            return TagSplit(file, _examples(file, tokenizer, options), pattern, tag_set, tokenizer)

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
        stored = InputSettings()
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
            },
            train=train,
            dev=dev,
            test=test,
            output_settings=stored,
        )

    def add_soft_targets(self, teacher: TrainedModel, tokenizer: Tokenizer) -> list[Example]:
        """Matches the two models' outputs by word, since each reads its own windows."""
        assert self.data.train is not None
        options = self.options
        unlabelled = [read_unlabelled(path, options) for path in unlabelled_files(options)]
        added = [example for file in unlabelled for example in _examples(file, tokenizer, options)]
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
        windows = (w for file in files for w in _examples(file, teacher.spec.tokenizer, as_trained))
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
            return learn_tags(files, self.options.tag_kind)
        tag_set = TagSet.of_model(self.teacher.metadata, self.options.tag_kind)
        for file in files:
            check_tags_are_known(file, tag_set)
        return tag_set


def _hold_out(
    files: list[TaggedFile], tokenizer: Tokenizer, options: NerOptions
) -> tuple[list[TaggedFile], TaggedFile]:
    """Holds out sentences, or whole documents where a sentence is read with its neighbours."""
    places = [(number, each) for number, file in enumerate(files) for each in file.sentences]

    def unit_of(place: tuple[int, Sentence]) -> Hashable:
        number, sentence = place
        return (number, sentence.document) if options.document_context else tuple(sentence.words)

    texts: dict[Hashable, list[str]] = {}
    for place in places:
        texts.setdefault(unit_of(place), []).extend(place[1].words)

    def keys(place: tuple[int, Sentence]) -> Keys:
        """Returns a unit's keys at its first sentence, and none at the others."""
        unit = unit_of(place)
        if words := texts.pop(unit, None):
            return keys_of(words if options.document_context else place[1].words, tokenizer)
        return ()

    is_grouped = groups_duplicates(options, ModelMetadata())
    kept, held = hold_out(places, options.eval_fraction, unit_of, keys if is_grouped else None)
    require_held_out(kept, held)
    rest = [
        file.with_only([s for n, s in kept if n == number]) for number, file in enumerate(files)
    ]
    dev = TaggedFile("the held-out sentences", [sentence for _, sentence in held])
    return [file for file in rest if file.sentences], dev


def _examples(file: TaggedFile, tokenizer: Tokenizer, options: NerOptions) -> list[Example]:
    contexts = [[sentence] for sentence in file.sentences]
    if options.document_context:
        documents = itertools.groupby(file.sentences, lambda sentence: sentence.document)
        contexts = [list(sentences) for _, sentences in documents]
        if len(contexts) == 1:
            log.info("%s is one document: no -DOCSTART- or document_id divides it.", file.path)
    examples = []
    for sentences in contexts:
        tokens = [encode_words(sentence.words, tokenizer) for sentence in sentences]
        examples += word_windows(tokens, tokenizer, options.max_seq_length)
    return examples


def _training_set(
    files: Sequence[TaggedFile], tag_set: TagSet, tokenizer: Tokenizer, options: NerOptions
) -> TrainingSet:
    ids = {label: index for index, label in enumerate(tag_set.labels)}
    examples = [example for file in files for example in _examples(file, tokenizer, options)]
    targets = (ids[tag] for file in files for tags in tag_set.gold(file) for tag in tags)
    for example in examples:
        example.targets = list(itertools.islice(targets, len(example.output_positions)))
    sentences = [sentence for file in files for sentence in file.sentences]
    fingerprint = fingerprint_of_items((each.words, each.tags) for each in sentences)
    sources = [Source([" ".join(each.words)], keys_of(each.words, tokenizer)) for each in sentences]
    return TrainingSet(examples, fingerprint, len(examples), sources)


def read_unlabelled(path: str, options: NerOptions) -> TaggedFile:
    """Reads a raw text a line, or any layout that is read for prediction."""
    file = options.text_file(path)
    if is_tag_table(file, options) or _has_a_word_a_line([line for _, line in first_lines(file)]):
        return read_tagged(path, options, is_to_predict=True)
    texts = (text for [text] in read_texts(path, options, ColumnNames(), 1))
    words = ([text[start:end] for start, end in find_words(text)] for text in texts)
    return TaggedFile(path, [Sentence(each, None, [], n) for n, each in enumerate(words) if each])


def _has_a_word_a_line(lines: Sequence[str]) -> bool:
    """Tells CoNLL from raw texts: sentences differ in length, and its lines do not."""
    widths = [len(line.split()) for line in lines if not line.startswith(("#", "-DOCSTART-"))]
    return len(widths) > 3 and len(set(widths)) == 1
