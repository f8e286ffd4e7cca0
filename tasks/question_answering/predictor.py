"""Answering questions from a context."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from core.arguments import as_number, side_by_side
from core.parallel import in_parts
from data.tables.table import ColumnRole, Table
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import Fields, PredictionAdapter, RowReader, cells_in
from inference.predictor import Predictor
from tasks.question_answering.options import SquadOptions
from tasks.question_answering.squad import FIELD_NAMES
from tasks.question_answering.windows import Ranking, WindowMaker, rank_answers


@dataclasses.dataclass(frozen=True)
class Answer:
    """A span of the context that a `QuestionAnswerer` found.

    Args:
        text: `context[start:end]`. Empty when there is no answer.
        start: The offset of its first character.
        end: The offset after its last.
        score: Its probability among the run's `n_best_size` best answers.
        truncated: Whether the question was cut to `max_query_length`. The context never is.

    Example:
        model.predict("Who wrote it?", "Mary Shelley wrote Frankenstein.").text
    """

    text: str
    start: int
    end: int
    score: float
    truncated: bool = False


class QuestionAnswerer(Predictor):
    """A model from run_squad.py. A window slides over contexts of any length.

    Example:
        model = bertkit.load("runs/squad")
        answer = model.predict("Who wrote it?", "Mary Shelley wrote Frankenstein.")
    """

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, question: str, context: str, *, null_threshold: float | None = None
    ) -> Answer: ...

    @overload
    def predict(
        self,
        question: Iterable[str],
        context: Iterable[str],
        *,
        null_threshold: float | None = None,
    ) -> list[Answer]: ...

    def predict(
        self,
        question: str | Iterable[str],
        context: str | Iterable[str],
        *,
        null_threshold: float | None = None,
    ) -> Answer | list[Answer]:
        """Returns an `Answer` for two strings, or a list of them if either is a list.

        The run's `max_answer_length` and `n_best_size` hold here too.

        Args:
            question: A string or a list. One string is asked of every context.
            context: A string or a list. One string serves every question.
            null_threshold: The model abstains when "no answer" outscores the best span by more.
                By default it is the run's for a model trained on SQuAD 2.0; others never abstain.

        Example:
            model.predict(["Who wrote it?", "When?"], "Shelley wrote Frankenstein in 1818.")
        """
        pairs = side_by_side(question, context, ("question", "context"))
        answers = [best for [best] in self.best_answers(pairs, 1, null_threshold)]
        return answers[0] if isinstance(question, str) and isinstance(context, str) else answers

    def best_answers(
        self, pairs: Iterable[Sequence[str]], top_k: int, threshold: float | None = None
    ) -> Iterator[list[Answer]]:
        """Yields the `top_k` answers for each (question, context). For use inside bertkit."""
        if threshold is not None:
            threshold = as_number(threshold, "null_threshold")
        elif self._setting("version_2_with_negative"):
            threshold = self._setting("null_score_diff_threshold")
        query_length = self._setting("max_query_length")
        make_windows = WindowMaker(
            self.tokenizer,
            self.max_seq_length,
            self._setting("doc_stride"),
            query_length if query_length + 3 < self.max_seq_length else self.max_seq_length // 4,
        )
        limits = max(top_k, self._setting("n_best_size")), self._setting("max_answer_length")
        for part in in_parts(pairs):
            windows = [make_windows(*pair) for pair in part]
            outputs = self._run_groups([each.examples for each in windows])
            for (_, context), each, logits in zip(part, windows, outputs, strict=True):
                ranking = rank_answers(context, each, logits, *limits, threshold is not None)
                truncated = each.examples[0].num_cut > 0
                yield _chosen_first(ranking, threshold or 0.0, truncated)[:top_k]

    def _setting(self, name: str) -> Any:
        return self._model.settings.get(name, getattr(SquadOptions, name))


def _chosen_first(ranking: Ranking, threshold: float, truncated: bool) -> list[Answer]:
    answers = [
        Answer(each.text, each.start, each.end, score, truncated)
        for each, score in zip(ranking.candidates, ranking.probabilities(), strict=True)
    ]
    chosen = answers.pop(ranking.choice(threshold))
    return [chosen, *answers]


class AnswerAdapter(PredictionAdapter):
    fields = ("question", "context")
    ranks = True
    usual_columns = (*FIELD_NAMES["question"], *FIELD_NAMES["context"])

    def row_reader(
        self, table: Table, explicit: ColumnNames, learned: ColumnNames, needs_pairs: bool
    ) -> RowReader:
        question = table.require(ColumnRole(FIELD_NAMES["question"], "text_column"), explicit.text)
        context = table.require(
            ColumnRole(FIELD_NAMES["context"], "text_pair_column"), explicit.text_pair
        )
        return cells_in(table, [question, context])

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        results = []
        for answers in self.predictor.best_answers(inputs, self.top_k or 1):
            candidates = list(map(dataclasses.asdict, answers))
            results.append(candidates[0] | ({"candidates": candidates} if self.top_k else {}))
        return results

    def readable(self, result: Fields) -> list[str]:
        shown = result.get("candidates", [result])
        return [f"{each['score']:.3f}  {each['text'] or '(no answer)'}" for each in shown]
