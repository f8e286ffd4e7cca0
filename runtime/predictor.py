"""What every predictor shares: texts go in as examples, and a back end gives the outputs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from core.argument_types import wrong_argument
from core.errors import InputError
from core.parallel import in_parts
from core.shared_options import POOLINGS
from data.batches.examples import FIRST_TOKEN, Example, TextEncoder, lay_out
from data.tokenization.tokenizer import Tokenizer
from modeling.config import BertConfig
from runtime.arguments import Text, as_texts
from runtime.backends import Backend, Outputs
from runtime.trained_model import TrainedModel


class Predictor:
    """A loaded model. Any number of threads may call it at once. Get one from `bertkit.load`."""

    def __init__(self, model: TrainedModel, backend: Backend) -> None:
        self.tokenizer: Tokenizer = model.spec.tokenizer
        self.config: BertConfig = model.spec.config
        self.max_seq_length: int = model.max_seq_length
        self._model = model
        self._backend = backend
        self._run([Example(*lay_out(self.tokenizer, []), FIRST_TOKEN)])  # Builds the graph.

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The model's task. Each subclass says what it takes and returns."""
        raise InputError(
            f"{self._model.stored.name} is not fine-tuned for a task, so it cannot predict. "
            "Use embed, or fill_mask if it has its pre-training head."
        )

    def fill_mask(self, *args: Any, **kwargs: Any) -> Any:
        """See MaskFiller."""
        raise InputError(f"{self._model.stored.name} has no masked-LM head to fill masks with.")

    def embed(self, texts: str | Iterable[Text], pooling: str = "mean") -> np.ndarray:
        """A float32 array [texts, hidden_size] from the last layer; for one string, one vector.

        `pooling` is the "mean" or "max" over all tokens, or the vector of "cls" alone.
        """
        if not isinstance(pooling, str) or pooling not in POOLINGS:
            raise wrong_argument("pooling", f"one of {', '.join(POOLINGS)}", pooling)
        encode = TextEncoder(self.tokenizer, self.max_seq_length)
        rows = []
        for part in in_parts(as_texts(texts)):
            examples = [encode(each)[0] for each in part]
            self._model.spec.check_segments(examples)
            vectors = self._backend.vectors(examples)
            rows += [pool(each, pooling, self.config.direction).copy() for each in vectors]
        encode.summarize("embed")
        matrix = np.array(rows, np.float32).reshape(-1, self.config.hidden_size)
        return matrix[0] if isinstance(texts, str) else matrix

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
