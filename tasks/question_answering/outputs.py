"""From the outputs for a file's questions to its scores and the original's JSON files."""

import collections
import itertools
import os

from core.errors import InputError, listing, log
from core.files import write_json
from runtime.backends import Outputs
from runtime.evaluation import Scores, Split
from tasks.question_answering.answer_spans import Ranking, rank_answers
from tasks.question_answering.context_windows import WindowMaker
from tasks.question_answering.metrics import score_version_1, score_version_2
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.squad import read_questions


class QuestionFile:
    """The questions of one file, and what becomes of the model's outputs for them."""

    def __init__(self, path: str, make_windows: WindowMaker, options: SquadOptions) -> None:
        self._path = path
        self._options = options
        self._questions = read_questions(options.text_file(path), options.version_2_with_negative)
        self._windows = [make_windows(q.text, q.context) for q in self._questions]
        self._answers = {q.id: q.answers for q in self._questions if q.answers is not None}
        counts = collections.Counter(question.id for question in self._questions)
        if repeated := [identifier for identifier, count in counts.items() if count > 1]:
            raise InputError(
                f"{path}: each question needs its own id, and {listing(repeated, 3)} recurs."
            )
        if options.needs_dev and not self._answers:
            raise InputError(f"{path} holds no answers to score against. Use --do_predict alone.")
        if 0 < len(self._answers) < len(counts):
            log.warning(
                "%s: only the %d questions with answers are scored.", path, len(self._answers)
            )

    def split(self) -> Split:
        examples = [example for windows in self._windows for example in windows.examples]
        return Split(self._path, examples, self._score if self._answers else None, self._write)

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
        if self._options.version_2_with_negative:
            return score_version_2(self._answers, self._predictions(rankings), _null_odds(rankings))
        return score_version_1(self._answers, self._predictions(rankings))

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
