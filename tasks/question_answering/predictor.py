"""Answering questions from a context."""

import dataclasses
from collections.abc import Iterable
from typing import overload

from core.parallel import in_parts
from runtime.arguments import side_by_side
from runtime.backends import Outputs
from runtime.json_form import Fields, JsonForm
from runtime.predictor import Predictor
from tasks.question_answering.answer_spans import rank_answers
from tasks.question_answering.context_windows import WindowMaker, Windows
from tasks.question_answering.options import SquadOptions


@dataclasses.dataclass(frozen=True)
class Answer:
    """`text` is `context[start:end]`, and empty when there is no answer.

    `score` is its probability among the twenty best answers.
    """

    text: str
    start: int
    end: int
    score: float


class QuestionAnswerer(Predictor):
    """A model from run_squad.py. A window slides over contexts of any length."""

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
        """An answer for two strings, or a list if either is a list.

        The model abstains when no answer outscores the best span by more than `null_threshold`.
        By default that is 0 for a model that we trained on SQuAD 2.0, and others never abstain.
        """
        if null_threshold is None and self._model.setting("version_2_with_negative", False):
            null_threshold = 0.0
        query_length = self._model.setting("max_query_length", SquadOptions.max_query_length)
        make_windows = WindowMaker(
            self.tokenizer,
            self.max_seq_length,
            self._model.setting("doc_stride", SquadOptions.doc_stride),
            query_length if query_length + 3 < self.max_seq_length else self.max_seq_length // 4,
        )
        answers = []
        for part in in_parts(side_by_side(question, context, ("question", "context"))):
            windows = [make_windows(*pair) for pair in part]
            outputs = self._run_groups([each.examples for each in windows])
            for (_, text), each, logits in zip(part, windows, outputs, strict=True):
                answers.append(_best_answer(text, each, logits, null_threshold))
        return answers[0] if isinstance(question, str) and isinstance(context, str) else answers


def _best_answer(
    context: str, windows: Windows, logits: Outputs, threshold: float | None
) -> Answer:
    limits = SquadOptions.n_best_size, SquadOptions.max_answer_length
    ranking = rank_answers(context, windows, logits, *limits, allow_null=threshold is not None)
    index = ranking.choice(threshold or 0.0)
    best = ranking.candidates[index]
    return Answer(best.text, best.start, best.end, ranking.probabilities()[index])


class AnswerForm(JsonForm):
    fields = ("question", "context")

    def results(self, inputs: list[list[str]]) -> list[Fields]:
        questions, contexts = [texts[0] for texts in inputs], [texts[1] for texts in inputs]
        return list(map(dataclasses.asdict, self.predictor.predict(questions, contexts)))

    def readable(self, result: Fields) -> list[str]:
        return [f"{result['score']:.3f}  {result['text'] or '(no answer)'}"]
