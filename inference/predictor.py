"""What every predictor shares: texts go in as examples, and a backend gives the outputs."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from core.arguments import Text, as_count, as_strings, as_texts, wrong_argument
from core.errors import InputError
from core.parallel import in_parts
from core.shared_options import POOLINGS
from data.batches.examples import FIRST_TOKEN, Example, TextEncoder, build_inputs
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Backend, Outputs
from inference.sentences import SentenceEncoder, require_support, similarities
from model_io.trained_model import TrainedModel
from modeling.config import BertConfig
from modeling.sentence_settings import ROLES


@dataclasses.dataclass(frozen=True)
class Hit:
    """A passage that `Predictor.rank` or `SearchIndex.search` found.

    Args:
        index: Its position among the passages searched, from 0.
        score: Its similarity to the query, or a cross-encoder's score. Higher is better.
        text: The passage.
        fields: For a row of a table, its cells by column name.

    Example:
        [hit] = model.rank("lost my card", ["Block a card", "Open an account"], top_k=1)
        print(hit.index, hit.score, hit.text)
    """

    index: int
    score: float
    text: str
    fields: dict[str, str] = dataclasses.field(default_factory=dict)


class Predictor:
    """A loaded model, from `bertkit.load`. Any number of threads may call it at once.

    Every predictor embeds and ranks texts. A subclass adds its task's `predict`.

    Args:
        model: The model's tokenizer, config and settings.
        backend: What computes its outputs: TensorFlow or ONNX Runtime.

    Example:
        model = bertkit.load("sentence-transformers/all-MiniLM-L6-v2")
        vectors = model.embed(["Where is my parcel?", "I was charged twice."])
    """

    def __init__(self, model: TrainedModel, backend: Backend) -> None:
        self.tokenizer: Tokenizer = model.spec.tokenizer
        self.config: BertConfig = model.spec.config
        self.max_seq_length: int = model.max_seq_length
        self._model = model
        self._backend = backend
        self._run([Example(*build_inputs(self.tokenizer, []), FIRST_TOKEN)])  # Builds the graph.

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model's task. Each subclass says what it takes and returns."""
        raise InputError(
            f"{self._model.stored.name} is not fine-tuned for a task, so it cannot predict. "
            "Use embed, or fill_mask if it has its pre-training head."
        )

    def fill_mask(self, *args: Any, **kwargs: Any) -> Any:
        """Guesses the tokens behind [MASK]. Only a `MaskFiller` can."""
        raise InputError(f"{self._model.stored.name} has no masked-LM head to fill masks with.")

    def embed(
        self, texts: str | Iterable[Text], pooling: str | None = None, *, role: str | None = None
    ) -> np.ndarray:
        """Returns a float32 array with a row for each text, or one vector for one string.

        Args:
            texts: A string, or a list of strings or of (first, second) pairs.
            pooling: Pools the last layer as it is: the "mean" or "max" over all tokens, or the
                vector of "cls". By default, the model's own sentence embedding, or else the mean.
            role: "query", "document" or a stored prompt's name. That prompt goes before each text.

        Example:
            query = model.embed("How do I block my card?", role="query")
        """
        roles = dict.fromkeys([*ROLES, *self._model.sentence.prompts])
        for name, value, choices in (("pooling", pooling, POOLINGS), ("role", role, roles)):
            if value is not None and (not isinstance(value, str) or value not in choices):
                raise wrong_argument(name, f"one of {', '.join(choices)}", value)
        if pooling and role:
            raise InputError("a role is for the model's own vector, so pass no pooling with it.")
        inputs = as_texts(texts)
        if pooling:
            matrix = self._pooled(inputs, pooling)
        else:
            matrix = self._sentence_vectors((each, role) for each in inputs)
        return matrix[0] if isinstance(texts, str) else matrix

    def rank(self, query: str, passages: Iterable[str], top_k: int | None = None) -> list[Hit]:
        """Returns the passages as `Hit`s, the most relevant first.

        A classifier of pairs scores each with the query. Any other model compares embeddings.

        Args:
            query: What is searched for.
            passages: The texts to rank.
            top_k: How many to return. By default, all.

        Example:
            hits = model.rank("lost my card", ["Block a card", "Open an account"])
        """
        if not isinstance(query, str):
            raise wrong_argument("query", "a string", query)
        texts = as_strings(passages, "passages")
        count = len(texts) if top_k is None else as_count(top_k, "top_k")
        if not texts:
            return []
        relevance = self.relevance(query, texts)
        scores = self._rank_scores(relevance)
        # Not by the scores, since a sigmoid rounds large logits to ties.
        best = np.argsort(-relevance, kind="stable")[:count].tolist()
        return [Hit(index, float(scores[index]), texts[index]) for index in best]

    def relevance(self, query: str, passages: list[str]) -> np.ndarray:
        """Returns what `rank` sorts by: each passage's similarity. For use inside bertkit."""
        inputs = [([query], "query"), *(([passage], "document") for passage in passages)]
        vectors = self._sentence_vectors(inputs)
        return similarities(vectors[:1], vectors[1:], self._model.sentence.similarity)[0]

    def _rank_scores(self, relevance: np.ndarray) -> np.ndarray:
        return relevance

    def _sentence_vectors(self, inputs: Iterable[tuple[list[str], str | None]]) -> np.ndarray:
        """Returns the sentence embedding of each (texts, role)."""
        model = self._model
        require_support(model.sentence, model.stored.name)
        encode = SentenceEncoder(self.tokenizer, model.sentence, model.sentence_length)
        parts = [np.zeros((0, model.sentence.size(self.config.hidden_size)), np.float32)]
        for part in in_parts(inputs):
            examples = [encode(texts, role) for texts, role in part]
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
        """Returns the outputs of each group of examples. All run together."""
        outputs = iter(self._run([example for group in groups for example in group]))
        return [list(itertools.islice(outputs, len(group))) for group in groups]


def pool(vectors: np.ndarray, pooling: str, direction: str) -> np.ndarray:
    """Pools the vectors of all tokens, special ones included. Layers are concatenated."""
    if pooling == "cls":  # Left to right, [CLS] has seen nothing and the last token all.
        return np.ravel(vectors[-1 if direction == "ltr" else 0])
    return np.ravel(getattr(vectors, pooling)(axis=0))
