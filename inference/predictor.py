"""What every predictor shares: texts go in as examples, and a back end gives the outputs."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from core.argument_types import as_count, wrong_argument
from core.errors import InputError
from core.parallel import in_parts
from core.shared_options import POOLINGS
from data.batches.examples import FIRST_TOKEN, Example, TextEncoder, build_inputs
from data.tokenization.tokenizer import Tokenizer
from inference.arguments import Text, as_strings, as_texts
from inference.backend import Backend, Outputs
from inference.sentences import SentenceEncoder, require_support, similarities
from model_io.trained_model import TrainedModel
from modeling.config import BertConfig
from modeling.sentence_settings import ROLES


@dataclasses.dataclass(frozen=True)
class Hit:
    """A passage, with its `index` among those searched, from 0. A table's row has its `fields`."""

    index: int
    score: float
    text: str
    fields: dict[str, str] = dataclasses.field(default_factory=dict)


class Predictor:
    """A loaded model. Any number of threads may call it at once. Get one from `bertkit.load`."""

    def __init__(self, model: TrainedModel, backend: Backend) -> None:
        self.tokenizer: Tokenizer = model.spec.tokenizer
        self.config: BertConfig = model.spec.config
        self.max_seq_length: int = model.max_seq_length
        self._model = model
        self._backend = backend
        self._run([Example(*build_inputs(self.tokenizer, []), FIRST_TOKEN)])  # Builds the graph.

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The model's task. Each subclass says what it takes and returns."""
        raise InputError(
            f"{self._model.stored.name} is not fine-tuned for a task, so it cannot predict. "
            "Use embed, or fill_mask if it has its pre-training head."
        )

    def fill_mask(self, *args: Any, **kwargs: Any) -> Any:
        """See MaskFiller."""
        raise InputError(f"{self._model.stored.name} has no masked-LM head to fill masks with.")

    def embed(
        self, texts: str | Iterable[Text], pooling: str | None = None, *, role: str | None = None
    ) -> np.ndarray:
        """A float32 array with a row for each text; for one string, one vector.

        By default it is the model's own sentence vector or, if it has none, the mean. The `role`
        "query" or "document", or a stored prompt's name, adds that prompt. A `pooling` gives the
        last layer as it is: the "mean" or "max" over all tokens, or the vector of "cls" alone.
        """
        roles = dict.fromkeys([*ROLES, *self._model.sentence.prompts])
        for name, value, choices in (("pooling", pooling, POOLINGS), ("role", role, roles)):
            if value is not None and (not isinstance(value, str) or value not in choices):
                raise wrong_argument(name, f"one of {', '.join(choices)}", value)
        if pooling and role:
            raise InputError("a role is for the model's own vector, so pass no pooling with it.")
        inputs = as_texts(texts)
        matrix = self._pooled(inputs, pooling) if pooling else self._own_vectors(inputs, role)
        return matrix[0] if isinstance(texts, str) else matrix

    def rank(self, query: str, passages: Iterable[str], top_k: int | None = None) -> list[Hit]:
        """The passages, best first. A classifier of pairs scores each with the query.

        Any other model compares their sentence vectors.
        """
        if not isinstance(query, str):
            raise wrong_argument("query", "a string", query)
        texts = as_strings(passages, "passages")
        count = len(texts) if top_k is None else as_count(top_k, "top_k")
        merits, scores = self._relevance(query, texts) if texts else (np.zeros(0),) * 2
        best = np.argsort(-merits, kind="stable")[:count].tolist()
        return [Hit(index, float(scores[index]), texts[index]) for index in best]

    def _relevance(self, query: str, passages: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """What to sort by, and the scores to show, which may round to ties."""
        vectors = self.embed([query], role="query"), self.embed(passages, role="document")
        [scores] = similarities(*vectors, self._model.sentence.similarity)
        return scores, scores

    def _own_vectors(self, inputs: list[list[str]], role: str | None) -> np.ndarray:
        model = self._model
        require_support(model.sentence, model.stored.name)
        encode = SentenceEncoder(self.tokenizer, model.sentence, model.sentence_length)
        parts = [np.zeros((0, model.sentence.size(self.config.hidden_size)), np.float32)]
        for part in in_parts(inputs):
            examples = [encode(each, role) for each in part]
            model.spec.check_segments(examples)
            parts.append(self._backend.sentence_vectors(examples))
        encode.summarize("embed")
        return np.concatenate(parts)

    def _pooled(self, inputs: list[list[str]], pooling: str) -> np.ndarray:
        encode = TextEncoder(self.tokenizer, self.max_seq_length)
        rows = []
        for part in in_parts(inputs):
            examples = [encode(each)[0] for each in part]
            self._model.spec.check_segments(examples)
            vectors = self._backend.vectors(examples)
            rows += [pool(each, pooling, self.config.direction).copy() for each in vectors]
        encode.summarize("embed")
        return np.array(rows, np.float32).reshape(-1, self.config.hidden_size)

    def _run(self, examples: Sequence[Example]) -> Outputs:
        self._model.spec.check_segments(examples)
        return self._backend.outputs(examples)

    def _run_groups(self, groups: Sequence[Sequence[Example]]) -> list[Outputs]:
        """The outputs of each input's examples, all packed together."""
        outputs = iter(self._run([example for group in groups for example in group]))
        return [list(itertools.islice(outputs, len(group))) for group in groups]


def pool(vectors: np.ndarray, pooling: str, direction: str) -> np.ndarray:
    """One vector from all the tokens', special ones included. Layers are concatenated."""
    if pooling == "cls":  # Left to right, [CLS] has seen nothing and the last token all.
        return np.ravel(vectors[-1 if direction == "ltr" else 0])
    return np.ravel(getattr(vectors, pooling)(axis=0))
