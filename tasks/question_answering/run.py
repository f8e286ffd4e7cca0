"""run_squad.py: SQuAD's questions as windows to train on and to answer."""

from dataclasses import replace
from typing import Any

from core.files import expand_globs, fingerprint_of_items
from data.tokenization.tokenizer import Tokenizer
from inference.evaluation import Scores
from model_io.metadata import ModelMetadata
from tasks.common.fine_tuning import fine_tune
from tasks.common.held_out import hold_out
from tasks.common.task_data import TaskData, TrainingSet
from tasks.question_answering import HEAD
from tasks.question_answering.answer_places import locate_answers
from tasks.question_answering.context_windows import WindowMaker
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.outputs import QuestionFile
from tasks.question_answering.squad import Question, read_questions

_INPUT_SETTINGS = ("max_seq_length", "doc_stride", "max_query_length", "version_2_with_negative")
_OUTPUT_SETTINGS = ("n_best_size", "max_answer_length", "null_score_diff_threshold")


def run(options: SquadOptions) -> Scores:
    return fine_tune(options, HEAD, read_task)


def read_task(options: SquadOptions, tokenizer: Tokenizer, _: ModelMetadata) -> TaskData:
    make_windows = WindowMaker(
        tokenizer, options.max_seq_length, options.doc_stride, options.max_query_length
    )
    splits = []
    if options.predict_file and (options.do_predict or options.needs_dev):
        splits.append(QuestionFile(options.predict_file, make_windows, options).split())
    dev, train = [split for split in splits if split.score], None
    if options.do_train:
        located = _located_questions(options)
        if options.holds_out:
            located, held = hold_out(located, options.eval_fraction, lambda each: each[0].context)
            # Several files may use the same ids.
            numbered = [replace(each, id=str(n)) for n, (each, _) in enumerate(held, 1)]
            dev = [QuestionFile("the held-out questions", make_windows, options, numbered).split()]
        train = _training_set(make_windows, located)
    return TaskData(
        name="SQuAD",
        num_outputs=2,
        labels=None,
        main_metric="f1",
        input_settings={name: getattr(options, name) for name in _INPUT_SETTINGS},
        output_settings={name: getattr(options, name) for name in _OUTPUT_SETTINGS},
        train=train,
        dev=dev,
        test=splits,
        softmax_axis=None,  # A span's score is the sum of two logits, compared across windows.
    )


def _located_questions(options: SquadOptions) -> list[tuple[Question, Any]]:
    located = []
    for path in expand_globs(options.train_file or "", "train_file"):
        questions = read_questions(options.text_file(path), options.version_2_with_negative)
        located += locate_answers(questions, path, options.verbose_logging)
    return located


def _training_set(make_windows: WindowMaker, located: list[tuple[Question, Any]]) -> TrainingSet:
    examples = []
    for question, answer in located:
        windows = make_windows(question.text, question.context)
        windows.aim_at(answer)
        examples += windows.examples
    content = ((question.text, question.context, answer) for question, answer in located)
    texts = [[question.text, question.context] for question, _ in located]
    return TrainingSet(examples, fingerprint_of_items(content), len(located), sources=texts)
