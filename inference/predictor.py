"""What every predictor shares: texts go in as examples, and a backend gives the outputs."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

import numpy as np

from core.arguments import Text, as_count, as_strings, as_texts, wrong_argument
from core.errors import InputError
from core.parallel import in_parts
from core.shared_options import POOLINGS
from data.batches.examples import FIRST_TOKEN, Example, TextEncoder, build_inputs
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.readability import require_readable
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Backend, Outputs
from inference.sentences import SentenceEncoder, require_support, similarities
from model_io.trained_model import TrainedModel
from modeling.config import BertConfig
from modeling.sentence_settings import ROLES


@dataclasses.dataclass(frozen=True)
class Hit:
    """A text that `Predictor.rank` or `SearchIndex.search` found.

    Args:
        index: Its position among the passages searched, from 0.
        score: Its similarity to the query, or a cross-encoder's score. Higher is better.
        text: The whole text.
        fields: For a row of a table, its cells by column name.
        start: Where its best passage, which gave the score, starts in `text`.
        end: Where that passage ends.
        truncated: Whether part of the query or the text went unread.

    Example:
        [hit] = model.rank("lost my card", ["Block a card", "Open an account"], top_k=1)
        print(hit.index, hit.score, hit.text[hit.start : hit.end])
    """

    index: int
    score: float
    text: str
    fields: dict[str, str] = dataclasses.field(default_factory=dict)
    start: int = 0
    end: int | None = None
    truncated: bool = False


class Predictor:
    """A loaded model, from `bertkit.load`. Any number of threads may call it at once.

    Every predictor embeds and ranks texts. A subclass adds its task's `predict`. Set its
    `truncate` to False, and it raises InputError for a text that it would cut.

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
        self.truncate = True
        # For labels, answers and hits. `embed` reads a text as sentence-transformers does.
        self._normalizing = NormalizingTokenizer(self.tokenizer)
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

    @overload
    def embed(
        self, texts: str | Iterable[Text], pooling: str | None = None, *, role: str | None = None
    ) -> np.ndarray: ...

    @overload
    def embed(
        self,
        texts: str | Iterable[Text],
        pooling: str | None = None,
        *,
        role: str | None = None,
        return_truncated: Literal[True],
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def embed(
        self,
        texts: str | Iterable[Text],
        pooling: str | None = None,
        *,
        role: str | None = None,
        return_truncated: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Returns a float32 array with a row for each text, or one vector for one string.

        Args:
            texts: A string, or a list of strings or of (first, second) pairs.
            pooling: Pools the last layer as it is: the "mean" or "max" over all tokens, or the
                vector of "cls". By default, the model's own sentence embedding, or else the mean.
            role: "query", "document" or a stored prompt's name. That prompt goes before each text.
            return_truncated: Also return, for each text, whether it was too long and was cut.

        Example:
            query = model.embed("How do I block my card?", role="query")
        """
        roles = dict.fromkeys([*ROLES, *self._model.sentence.prompts])
        for name, value, choices in (("pooling", pooling, POOLINGS), ("role", role, roles)):
            if value is not None and (not isinstance(value, str) or value not in choices):
                raise wrong_argument(name, f"one of {', '.join(choices)}", value)
        if pooling and role:
            raise InputError("a role is for the model's own vector, so pass no pooling with it.")
        encode = TextEncoder(self.tokenizer, self.max_seq_length) if pooling else self.encoder()
        examples = (
            encode(each)[0] if isinstance(encode, TextEncoder) else encode(each, role)
            for each in as_texts(texts)
        )
        vectors, truncated = self.vectors_of(examples, pooling)
        encode.summarize("embed")
        if isinstance(texts, str):
            vectors, truncated = vectors[0], truncated[0]
        return (vectors, truncated) if return_truncated else vectors

    def rank(self, query: str, passages: Iterable[str], top_k: int | None = None) -> list[Hit]:
        """Returns the passages as `Hit`s, the most relevant first.

        A classifier of pairs scores each with the query. Any other model compares embeddings.
        A long text is read in overlapping passages, and has the score of its best.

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
        # Not by the final scores, since a sigmoid rounds large logits to ties.
        hits = sorted(self.matches(query, texts), key=lambda hit: -hit.score)[:count]
        scores = self._rank_scores(np.array([hit.score for hit in hits])).tolist()
        return [
            dataclasses.replace(hit, score=score) for hit, score in zip(hits, scores, strict=True)
        ]

    def matches(self, query: str, texts: list[str]) -> list[Hit]:
        """Returns a hit for each text, with the score that `rank` sorts by. For bertkit's use."""
        self._require_readable(query, texts)
        encode, hits = self.encoder(normalizes=True), list[Hit]()
        question = encode([query], "query")
        for part in in_parts(texts):
            vector, *groups = self.vectors_by_group([[question], *map(encode.passages, part)])
            for text, vectors in zip(part, groups, strict=True):
                [scores] = similarities(vector, vectors, self._model.sentence.similarity)
                place, truncated = encode.place(text, int(scores.argmax())), question.num_cut > 0
                hits.append(Hit(len(hits), float(scores.max()), text, {}, *place, truncated))
        return hits

    def encoder(self, normalizes: bool = False) -> SentenceEncoder:
        """Returns what makes examples for the sentence embedding. For use inside bertkit."""
        model = self._model
        require_support(model.sentence, model.stored.name)
        tokenizer = self._normalizing if normalizes else self.tokenizer
        return SentenceEncoder(tokenizer, model.sentence, model.sentence_length)

    def vectors_by_group(self, groups: list[list[Example]]) -> list[np.ndarray]:
        """Returns the vectors of each group's examples. For use inside bertkit."""
        vectors, _ = self.vectors_of(itertools.chain.from_iterable(groups))
        return np.split(vectors, np.cumsum(list(map(len, groups)), dtype=int))[:-1]

    def vectors_of(
        self, examples: Iterable[Example], pooling: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each example's vector, and whether it was cut. For use inside bertkit."""
        size, direction = self.config.hidden_size, self.config.direction
        parts = [np.zeros((0, size if pooling else self._model.sentence.size(size)), np.float32)]
        truncated = []
        for part in in_parts(examples):
            self._check(part)
            truncated += [example.num_cut > 0 for example in part]
            if pooling:
                tokens = self._backend.vectors(part)
                parts.append(np.array([pool(each, pooling, direction).copy() for each in tokens]))
            else:
                parts.append(self._backend.sentence_vectors(part))
        return np.concatenate(parts, dtype=np.float32), np.array(truncated, bool)

    def _require_readable(self, query: str, passages: list[str]) -> None:
        require_readable([query], self.tokenizer, "the query")
        require_readable(passages, self.tokenizer, "the passages")

    def _rank_scores(self, relevance: np.ndarray) -> np.ndarray:
        return relevance

    def _check(self, examples: Sequence[Example]) -> None:
        self._model.spec.check_segments(examples)
        if not self.truncate:
            for example in examples:
                if example.num_cut:
                    length = len(example) + example.num_cut
                    raise InputError(f"a text has {length:,} tokens, and {len(example)} are read.")

    def _run(self, examples: Sequence[Example]) -> Outputs:
        self._check(examples)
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
