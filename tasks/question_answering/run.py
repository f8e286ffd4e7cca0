"""run_squad.py: finding an answer's span, as for SQuAD in sections 4.2 and 4.3 of the paper."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from core.errors import InputError, listing, log
from core.files import expand_globs, fingerprint_of_items, write_json
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.words import Span
from inference.error_analysis import Baseline, ErrorAnalysis, ExampleResult
from inference.evaluation import Keys, Scores, Split
from inference.intervals import Interval
from model_io.metadata import ModelMetadata
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.held_out import groups_duplicates, hold_out, require_held_out, row_keys
from tasks.common.task_data import Source, TaskData, TrainingSet
from tasks.question_answering import HEAD, metrics
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.squad import Question, locate_answers, read_questions
from tasks.question_answering.windows import Ranking, WindowMaker, rank_answers
from training.job import run_job

# A question, and its answer's place in the context.
Located = list[tuple[Question, Span | None]]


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
    examples, sources, rows = [], [], []
    for row, (question, answer) in enumerate(located):
        windows = make_windows(question.text, question.context)
        windows.set_targets(answer)
        examples += windows.examples
        rows += [row] * len(windows.examples)
        keys = keys_of(question, windows.examples)
        sources.append(Source([question.text, question.context], keys))
    content = ((question.text, question.context, answer) for question, answer in located)
    fingerprint = fingerprint_of_items(content)
    return TrainingSet(examples, fingerprint, len(located), sources, example_rows=rows)


class Answered(NamedTuple):
    question: Question
    ranking: Ranking
    # Its place among the ranking's candidates.
    chosen: int


def keys_of(question: Question, examples: Sequence[Example]) -> Keys:
    return row_keys([question.text, question.context], (each.token_ids for each in examples))


class QuestionSplit(Split[Answered]):
    """A file's questions or, with the path as a mere name, those `held_out` from training."""

    def __init__(
        self,
        path: str,
        make_windows: WindowMaker,
        options: SquadOptions,
        held_out: list[Question] | None = None,
    ) -> None:
        self._options, self.is_held_out = options, bool(held_out)
        allows_none = options.version_2_with_negative
        questions = held_out or read_questions(options.text_file(path), allows_none)
        self._questions = questions
        self._windows = [make_windows(each.text, each.context) for each in questions]
        examples = [windows.examples for windows in self._windows]
        is_test = options.holds_out and not held_out
        keys = list(map(keys_of, questions, examples))
        pattern = "test_{}" if is_test else "{}"
        super().__init__(path, list(itertools.chain(*examples)), pattern, keys)

        counts = collections.Counter(question.id for question in questions)
        if repeated := [identifier for identifier, count in counts.items() if count > 1]:
            raise InputError(
                f"{path}: each question needs its own id, and {listing(repeated, 3)} recurs."
            )
        num_answered = sum(question.answers is not None for question in questions)
        self.has_answers = num_answered > 0
        if options.needs_dev and not (self.has_answers or is_test):
            raise InputError(f"{path} holds no answers to score against. Use --do_predict alone.")
        if 0 < num_answered < len(questions):
            log.info("%s: only the %d questions with answers are scored.", path, num_answered)

    @functools.cached_property
    def units(self) -> list[int]:
        """A context's questions go together, since a hard context makes them all hard."""
        key_of = functools.cache(lambda context: row_keys([context])[0])
        return [key_of(question.context) for question in self._questions]

    def results(self, outputs: Iterator[np.ndarray], metadata: ModelMetadata) -> list[Answered]:
        options, results = self._options, []
        for question, windows in zip(self._questions, self._windows, strict=True):
            ranking = rank_answers(
                question.context,
                windows,
                list(itertools.islice(outputs, len(windows.examples))),
                options.n_best_size,
                options.max_answer_length,
                options.version_2_with_negative,
            )
            chosen = ranking.choice(options.null_score_diff_threshold)
            results.append(Answered(question, ranking, chosen))
        return results

    def score(self, results: Sequence[Answered]) -> Scores:
        if not (answers := _answers(results)):
            return {}
        if not self._options.version_2_with_negative:
            return metrics.score_version_1(answers, _predictions(results))
        scored = answers, _predictions(results), _null_odds(results)
        return metrics.score_version_2(*scored) | metrics.cross_validated_best(*scored)

    def is_scored(self, result: Answered) -> bool:
        return result.question.answers is not None

    def bounds(self, name: str) -> Interval | None:
        """Scores are in percent. Counts, and what a fitted threshold gives, have no interval."""
        return None if name.endswith("total") or name.startswith("best_") else (0.0, 100.0)

    def analyze(self, results: Sequence[Answered]) -> ErrorAnalysis:
        answers = _answers(results)
        if self._options.version_2_with_negative:
            rule, silence = "never answering", dict.fromkeys(answers, "")
            by_rule = metrics.score_version_2(answers, silence, _null_odds(results))
        else:
            rule = "the whole context"
            contexts = {each.id: each.context for each in self._questions}
            by_rule = metrics.score_version_1(answers, contexts)
        baseline = Baseline("F1", self.score(results)["f1"], rule, by_rule["f1"], 100.0, "f1")
        split = metrics.splitter_for(answers)
        described = [_describe(each, split) for each in results if each.question.id in answers]
        return ErrorAnalysis(described, baseline, method="questions")

    def write(self, results: Sequence[Answered], folder: str) -> None:
        if self.is_held_out:
            return
        files: dict[str, object] = {
            "predictions.json": _predictions(results),
            "nbest_predictions.json": {each.question.id: _n_best(each.ranking) for each in results},
        }
        if self._options.version_2_with_negative:
            files["null_odds.json"] = _null_odds(results)
        for name, content in files.items():
            write_json(os.path.join(folder, name), content, indent=4)
        log.info("Wrote %s in %s.", listing(files), folder)


def _answers(results: Sequence[Answered]) -> metrics.Answers:
    return {each.id: each.answers for each, _, _ in results if each.answers is not None}


def _predictions(results: Sequence[Answered]) -> dict[str, str]:
    return {question.id: ranking.candidates[chosen].text for question, ranking, chosen in results}


def _null_odds(results: Sequence[Answered]) -> dict[str, float]:
    return {
        question.id: each.null_odds for question, each, _ in results if each.null_odds is not None
    }


def _describe(result: Answered, split: Callable[[str], list[str]]) -> ExampleResult:
    question, ranking, chosen = result
    truths, answer = question.answers or ("",), ranking.candidates[chosen]
    start = question.context.find(truths[0], max(question.answer_start or 0, 0))
    start = question.context.find(truths[0]) if start < 0 else start
    spans = (start, start + len(truths[0])), (answer.start, answer.end)
    true_marks, marks = ([(first, end, "")] if 0 <= first < end else [] for first, end in spans)
    texts, is_right = [question.text, question.context], split(answer.text) in map(split, truths)
    confidence = ranking.probabilities()[chosen]
    return ExampleResult(
        question.id, texts, truths[0], answer.text, is_right, confidence, true_marks, marks
    )


def _n_best(ranking: Ranking) -> list[dict[str, object]]:
    return [
        {
            "text": candidate.text,
            "probability": probability,
            "start_logit": candidate.start_logit,
            "end_logit": candidate.end_logit,
        }
        for candidate, probability in zip(ranking.candidates, ranking.probabilities(), strict=True)
    ]
