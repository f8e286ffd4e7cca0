"""From the outputs for a file's questions to its scores and the original's JSON files."""

import collections
import itertools
import os

from core.errors import InputError, listing, log
from core.files import write_json
from inference.backend import Outputs
from inference.error_analysis import Baseline, ErrorAnalysis, ExampleResult
from inference.evaluation import Scores, Split
from tasks.question_answering.answer_spans import Ranking, rank_answers
from tasks.question_answering.context_windows import WindowMaker
from tasks.question_answering.metrics import score_version_1, score_version_2, splitter_for
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.squad import Question, read_questions


class QuestionFile:
    """The questions of one file, and what becomes of the model's outputs for them."""

    def __init__(
        self,
        path: str,
        make_windows: WindowMaker,
        options: SquadOptions,
        held_out: list[Question] | None = None,
    ) -> None:
        """With `held_out` questions, the path is only a name."""
        self._path = path
        self._options = options
        self._is_test = options.holds_out and not held_out
        allows_none = options.version_2_with_negative
        questions = held_out or read_questions(options.text_file(path), allows_none)
        self._questions = options.dev_rows(questions)
        self._windows = [make_windows(q.text, q.context) for q in self._questions]
        self._answers = {q.id: q.answers for q in self._questions if q.answers is not None}
        counts = collections.Counter(question.id for question in self._questions)
        if repeated := [identifier for identifier, count in counts.items() if count > 1]:
            raise InputError(
                f"{path}: each question needs its own id, and {listing(repeated, 3)} recurs."
            )
        if options.needs_dev and not (self._answers or self._is_test):
            raise InputError(f"{path} holds no answers to score against. Use --do_predict alone.")
        if 0 < len(self._answers) < len(counts):
            log.warning(
                "%s: only the %d questions with answers are scored.", path, len(self._answers)
            )

    def split(self) -> Split:
        examples = [example for windows in self._windows for example in windows.examples]
        score = self._score if self._answers else None
        write = self._write if self._is_test == self._options.holds_out else None
        return Split(self._path, examples, score, write, analysis=self._findings)

    def _rank(self, outputs: Outputs) -> dict[str, Ranking]:
        options = self._options
        remaining = iter(outputs)
        return {
            question.id: rank_answers(
                question.context,
                windows,
                list(itertools.islice(remaining, len(windows.examples))),
                options.n_best_size,
                options.max_answer_length,
                options.version_2_with_negative,
            )
            for question, windows in zip(self._questions, self._windows, strict=True)
        }

    def _predictions(self, rankings: dict[str, Ranking]) -> dict[str, str]:
        threshold = self._options.null_score_diff_threshold
        return {key: each.candidates[each.choice(threshold)].text for key, each in rankings.items()}

    def _score(self, outputs: Outputs) -> Scores:
        rankings = self._rank(outputs)
        scores = self._official_scores(self._predictions(rankings), rankings)
        return {"test_" * self._is_test + name: value for name, value in scores.items()}

    def _official_scores(self, predictions: dict[str, str], rankings: dict[str, Ranking]) -> Scores:
        if self._options.version_2_with_negative:
            return score_version_2(self._answers, predictions, _null_odds(rankings))
        return score_version_1(self._answers, predictions)

    def _findings(self, outputs: Outputs) -> ErrorAnalysis:
        rankings, options = self._rank(outputs), self._options
        questions = [each for each in self._questions if each.answers is not None]
        rule, simple = "never answering", dict.fromkeys(rankings, "")
        if not options.version_2_with_negative:
            rule, simple = "the whole context", {each.id: each.context for each in questions}
        ours, theirs = (
            self._official_scores(each, rankings)["f1"]
            for each in (self._predictions(rankings), simple)
        )
        split = splitter_for(self._answers)

        def verdict(question: Question) -> ExampleResult:
            ranking, truths = rankings[question.id], question.answers or ("",)
            chosen = ranking.choice(options.null_score_diff_threshold)
            guess, confidence = ranking.candidates[chosen], ranking.probabilities()[chosen]
            start = question.context.find(truths[0], max(question.answer_start or 0, 0))
            start = question.context.find(truths[0]) if start < 0 else start
            spans = (start, start + len(truths[0])), (guess.start, guess.end)
            marks = ([(first, end, "")] if 0 <= first < end else [] for first, end in spans)
            texts, is_right = (
                [question.text, question.context],
                split(guess.text) in map(split, truths),
            )
            return ExampleResult(
                question.id, texts, truths[0], guess.text, is_right, confidence, *marks
            )

        baseline = Baseline("F1", ours, rule, theirs, perfect=100.0)
        return ErrorAnalysis(map(verdict, questions), baseline, method="held-out questions")

    def _write(self, outputs: Outputs, folder: str) -> None:
        rankings = self._rank(outputs)
        files: dict[str, object] = {
            "predictions.json": self._predictions(rankings),
            "nbest_predictions.json": {key: _n_best(each) for key, each in rankings.items()},
        }
        if self._options.version_2_with_negative:
            files["null_odds.json"] = _null_odds(rankings)
        for name, content in files.items():
            write_json(os.path.join(folder, name), content, indent=4)
        log.info("Wrote %s in %s.", listing(files), folder)


def _null_odds(rankings: dict[str, Ranking]) -> dict[str, float]:
    return {key: each.null_odds for key, each in rankings.items() if each.null_odds is not None}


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
