"""run_squad.py: finding an answer's span, as for SQuAD in sections 4.2 and 4.3 of the paper."""

import functools
from dataclasses import replace
from typing import Any

from core.files import expand_globs, fingerprint_of_items
from data.tokenization.tokenizer import Tokenizer
from inference.evaluation import Keys, Scores
from model_io.metadata import ModelMetadata
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.held_out import groups_duplicates, hold_out, require_held_out, row_keys
from tasks.common.task_data import Source, TaskData, TrainingSet
from tasks.question_answering import HEAD
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.outputs import QuestionSplit, keys_of
from tasks.question_answering.squad import Question, locate_answers, read_questions
from tasks.question_answering.windows import WindowMaker
from training.job import run_job

# A question, and its answer's place in the context.
Located = list[tuple[Question, Any]]


def run(options: SquadOptions) -> Scores:
    return run_job(QuestionAnsweringTask(options))


class QuestionAnsweringTask(FineTuningTask[SquadOptions]):
    head = HEAD

    def read(self, tokenizer: Tokenizer, metadata: ModelMetadata) -> TaskData:
        options = self.options
        make_windows = WindowMaker(
            tokenizer, options.max_seq_length, options.doc_stride, options.max_query_length
        )
        test, train = [], None
        if options.predict_file and (options.do_predict or options.needs_dev):
            test.append(QuestionSplit(options.predict_file, make_windows, options))
        dev = [split for split in test if split.has_answers]
        if options.do_train:
            located: Located = []
            for path in expand_globs(options.train_file or "", "train_file"):
                questions = read_questions(options.text_file(path), options.version_2_with_negative)
                located += locate_answers(questions, path, options.verbose_logging)
            if options.holds_out:
                located, held = _hold_out(located, tokenizer, options)
                dev = [QuestionSplit("the held-out questions", make_windows, options, held)]
            train = _training_set(make_windows, located)
        return TaskData(
            name="SQuAD",
            num_outputs=2,
            labels=None,
            main_metric="f1",
            input_settings={
                "max_seq_length": options.max_seq_length,
                "doc_stride": options.doc_stride,
                "max_query_length": options.max_query_length,
                "version_2_with_negative": options.version_2_with_negative,
            },
            output_settings={
                "n_best_size": options.n_best_size,
                "max_answer_length": options.max_answer_length,
                "null_score_diff_threshold": options.null_score_diff_threshold,
            },
            train=train,
            dev=dev,
            test=test,
            softmax_axis=None,  # A span's score is the sum of two logits, compared across windows.
        )


def _hold_out(
    located: Located, tokenizer: Tokenizer, options: SquadOptions
) -> tuple[Located, list[Question]]:
    """Holds out whole contexts. Their questions get new ids, as several files may share some."""

    @functools.cache
    def context_keys(context: str) -> Keys:
        return row_keys([context], [tokenizer.encode(context)])

    is_grouped = groups_duplicates(options, ModelMetadata())
    keys = (lambda each: context_keys(each[0].context)) if is_grouped else None
    kept, held = hold_out(located, options.eval_fraction, lambda each: each[0].context, keys)
    require_held_out(kept, held)
    return kept, [replace(question, id=str(n)) for n, (question, _) in enumerate(held, 1)]


def _training_set(make_windows: WindowMaker, located: Located) -> TrainingSet:
    examples, sources = [], []
    for question, answer in located:
        windows = make_windows(question.text, question.context)
        windows.aim_at(answer)
        examples += windows.examples
        sources.append(
            Source([question.text, question.context], keys_of(question, windows.examples))
        )
    content = ((question.text, question.context, answer) for question, answer in located)
    return TrainingSet(examples, fingerprint_of_items(content), len(located), sources)
