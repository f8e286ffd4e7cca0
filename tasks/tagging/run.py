"""run_ner.py: tagged files as examples to train on and to tag."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence

from core.errors import log
from core.files import fingerprint_of_items
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from inference.evaluation import Scores
from model_io.metadata import ModelMetadata
from model_io.trained_model import TrainedModel
from tasks.common.distillation import open_teacher, taught_task, unlabelled_files
from tasks.common.fine_tuning import fine_tune
from tasks.common.held_out import hold_out
from tasks.common.split_files import TABLE_NAMES, find_file, find_files, optional_files
from tasks.common.task_data import TaskData, TrainingSet
from tasks.tagging import HEAD
from tasks.tagging.distillation import read_unlabelled, teach
from tasks.tagging.error_analysis import commonest_tags
from tasks.tagging.options import NerOptions
from tasks.tagging.outputs import TagOutputs
from tasks.tagging.reading import read_tagged
from tasks.tagging.sentences import Sentence, TaggedFile
from tasks.tagging.tag_set import TagSet, check_tags_are_known, holds_answers, learn_tags
from tasks.tagging.word_windows import encode_words, word_windows

_USUAL_NAMES = (
    "{}.txt",
    "eng.{}",
    "{}.conll",
    "{}.tsv",
    "{}.conllu",
    "{}",
    *TABLE_NAMES,
    "{}.json",
)


def run(options: NerOptions) -> Scores:
    return fine_tune(options, HEAD, read_task)


def read_task(options: NerOptions, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
    train, teacher = None, open_teacher(options, HEAD)
    held_out, calibrate = None, None
    word_list: dict[str, str] = {}
    if options.do_train:
        files = [
            read_tagged(path, options) for path in find_files(options, "train_file", _USUAL_NAMES)
        ]
        if teacher:
            tag_set = TagSet.of_model(teacher.metadata, options.tag_kind)
            for file in files:
                check_tags_are_known(file, tag_set)
        else:
            tag_set = learn_tags(files, options.tag_kind)
        if options.may_hold_out and not optional_files(options, "eval_file", _USUAL_NAMES):
            files, held_out = _hold_out(files, options)
        train = _training_set(files, tag_set, tokenizer, options)
        for file in files if options.needs_dev else ():
            word_list |= commonest_tags(file.sentences, tag_set.scored_tags(file))
    else:
        tag_set = TagSet.of_model(metadata, options.tag_kind)

    dev, test = [], []
    if options.needs_dev:
        file = held_out or read_tagged(find_file(options, "eval_file", _USUAL_NAMES), options)
        file = file.with_only(options.dev_rows(file.sentences))
        check_tags_are_known(file, tag_set)
        scorer = TagOutputs(file, tag_set, "eval", True, word_list)
        dev.append(scorer.split(examples := _examples(file, tokenizer, options)))
        calibrate = functools.partial(scorer.calibrate, examples) if options.calibrate else None
    if options.do_predict:
        path = find_file(options, "predict_file", _USUAL_NAMES)
        file = read_tagged(path, options, is_to_predict=True)
        scorer = TagOutputs(file, tag_set, "test", holds_answers(file, tag_set))
        test.append(scorer.split(_examples(file, tokenizer, options)))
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
        output_settings={"tag_names": options.tag_names} if options.tag_names else {},
        calibrate=calibrate,
        teach=functools.partial(_taught_by, teacher, files, options, tokenizer)
        if teacher
        else None,
    )


def _hold_out(files: list[TaggedFile], options: NerOptions) -> tuple[list[TaggedFile], TaggedFile]:
    """Whole documents, where a sentence is read with its neighbours."""

    def group_of(place: tuple[int, Sentence]) -> Hashable:
        number, sentence = place
        return (number, sentence.document) if options.document_context else tuple(sentence.words)

    places = [(number, each) for number, file in enumerate(files) for each in file.sentences]
    kept, held = hold_out(places, options.eval_fraction, group_of)
    rest = [
        file.with_only([s for n, s in kept if n == number]) for number, file in enumerate(files)
    ]
    dev = TaggedFile("the held-out sentences", [sentence for _, sentence in held])
    return [file for file in rest if file.sentences], dev


def _taught_by(
    teacher: TrainedModel,
    files: Sequence[TaggedFile],
    options: NerOptions,
    tokenizer: Tokenizer,
    task: TaskData,
) -> TaskData:
    assert task.train is not None
    unlabelled = [read_unlabelled(path, options) for path in unlabelled_files(options)]
    added = [example for file in unlabelled for example in _examples(file, tokenizer, options)]
    as_trained = dataclasses.replace(
        options,
        max_seq_length=teacher.max_seq_length,
        document_context=teacher.setting("document_context", False),
    )
    windows = (
        _examples(file, teacher.spec.tokenizer, as_trained) for file in (*files, *unlabelled)
    )
    teach(teacher, list(itertools.chain.from_iterable(windows)), [*task.train.examples, *added])
    return taught_task(task, added, teacher, options, "modeling.distillation:TaggerStudent")


def _examples(file: TaggedFile, tokenizer: Tokenizer, options: NerOptions) -> list[Example]:
    contexts = [[sentence] for sentence in file.sentences]
    if options.document_context:
        documents = itertools.groupby(file.sentences, lambda sentence: sentence.document)
        contexts = [list(sentences) for _, sentences in documents]
        if len(contexts) == 1:
            log.info("%s is one document: no -DOCSTART- or document_id divides it.", file.path)
    examples = []
    for sentences in contexts:
        pieces = [encode_words(sentence.words, tokenizer) for sentence in sentences]
        examples += word_windows(pieces, tokenizer, options.max_seq_length)
    return examples


def _training_set(
    files: Sequence[TaggedFile], tag_set: TagSet, tokenizer: Tokenizer, options: NerOptions
) -> TrainingSet:
    ids = {label: index for index, label in enumerate(tag_set.labels)}
    examples = [example for file in files for example in _examples(file, tokenizer, options)]
    targets = (ids[tag] for file in files for tags in tag_set.gold(file) for tag in tags)
    for example in examples:
        example.targets = list(itertools.islice(targets, len(example.output_positions)))
    content = ((sentence.words, sentence.tags) for file in files for sentence in file.sentences)
    texts = [[" ".join(sentence.words)] for file in files for sentence in file.sentences]
    return TrainingSet(examples, fingerprint_of_items(content), len(examples), sources=texts)
