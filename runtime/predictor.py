"""What every predictor shares: a model loaded once, batching, and embeddings."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from core.errors import InputError
from data.batches.examples import FIRST_TOKEN, Example, TextEncoder, lay_out
from data.batches.packing import Batch
from data.tokenization.tokenizer import Tokenizer
from modeling.config import BertConfig
from modeling.types import Tensor
from runtime.backends.inference import Inference, Outputs
from runtime.trained_model import TrainedModel
from tasks.embedding.options import POOLINGS
from tasks.embedding.run import pool, token_vectors

Item = TypeVar("Item")

# A text, or a pair of texts.
Text = str | Sequence[str]

# On a CPU, BERT-Base is no faster on 2,000 tokens at once than on 1,000.
_BATCH_TOKENS = {"CPU": 1024, "GPU": 16384}
_INPUTS_AT_ONCE = 2048


class Predictor:
    """A loaded model. Any number of threads may call it at once. Get one from `bertkit.load`."""

    def __init__(self, model: TrainedModel) -> None:
        self.tokenizer: Tokenizer = model.tokenizer
        self.config: BertConfig = model.blueprint.config
        self.max_seq_length: int = model.max_seq_length
        self._model = model
        self._batch_tokens = _BATCH_TOKENS[model.devices.kind]
        network, devices = model.network, model.devices
        self._embedding = Inference(network, devices, network.last_layer)
        self._inference = (
            Inference(network, devices, self._forward()) if model.card.head else self._embedding
        )
        self._run([Example(*lay_out(self.tokenizer, []), FIRST_TOKEN)])  # Builds the graph.

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """The model's task. Each subclass says what it takes and returns."""
        raise InputError(
            f"{self._model.source.name} is not fine-tuned for a task, so it cannot predict. "
            "Use embed, or fill_mask if it has its pre-training head."
        )

    def fill_mask(self, *args: Any, **kwargs: Any) -> Any:
        """See MaskFiller."""
        raise InputError(f"{self._model.source.name} has no masked-LM head to fill masks with.")

    def embed(self, texts: str | Iterable[Text], pooling: str = "mean") -> np.ndarray:
        """A float32 array [texts, hidden_size] from the last layer; for one string, one vector.

        `pooling` is the "mean" or "max" over all tokens, or the vector of "cls" alone.
        """
        if pooling not in POOLINGS:
            raise InputError(f"pooling must be one of {', '.join(POOLINGS)}, not {pooling!r}.")
        encode = TextEncoder(self.tokenizer, self.max_seq_length)
        rows = []
        for part in in_parts(as_texts(texts)):
            examples = [encode(each)[0] for each in part]
            self._model.blueprint.check_segments(examples)
            vectors = token_vectors(self._embedding, examples, self._batch_tokens)
            rows += [pool(each, pooling, self.config.direction).copy() for each in vectors]
        encode.summarize("embed")
        matrix = np.array(rows, np.float32).reshape(-1, self.config.hidden_size)
        return matrix[0] if isinstance(texts, str) else matrix

    def _forward(self) -> Callable[[Batch], Tensor]:
        return self._model.network

    def _run(self, examples: Sequence[Example]) -> Outputs:
        self._model.blueprint.check_segments(examples)
        return self._inference(examples, self._batch_tokens)

    def _run_groups(self, groups: Sequence[Sequence[Example]]) -> list[Outputs]:
        """The outputs of each input's examples, all packed together."""
        outputs = iter(self._run([example for group in groups for example in group]))
        return [list(itertools.islice(outputs, len(group))) for group in groups]


def in_parts(items: Iterable[Item], size: int = _INPUTS_AT_ONCE) -> Iterator[list[Item]]:
    """So that a list of any length needs little memory beyond its results."""
    remaining = iter(items)
    while part := list(itertools.islice(remaining, size)):
        yield part


def as_strings(texts: str | Iterable[str], name: str) -> list[str]:
    """One string is a list of one."""
    strings = _as_list(texts, name)
    for index, text in enumerate(strings):
        if not isinstance(text, str):
            raise InputError(f"{name}[{index}] must be a string, not {text!r:.60}.")
    return strings


def as_texts(texts: str | Iterable[Text]) -> list[list[str]]:
    """Each text, or pair of texts, as a list."""
    items = _as_list(texts, "texts")
    parts = [as_strings(item, f"texts[{index}]") for index, item in enumerate(items)]
    for index, each in enumerate(parts):
        if len(each) not in (1, 2):
            raise InputError(f"texts[{index}] must be a text or a pair, and has {len(each)} parts.")
    return parts


def side_by_side(
    first: str | Iterable[str], second: str | Iterable[str], names: tuple[str, str]
) -> list[tuple[str, str]]:
    """Two lists of one length as pairs. A lone string goes with each of the other list."""
    left, right = as_strings(first, names[0]), as_strings(second, names[1])
    if isinstance(first, str):
        left *= len(right)
    elif isinstance(second, str):
        right *= len(left)
    if len(left) != len(right):
        raise InputError(f"{names[0]} has {len(left)} texts, and {names[1]} has {len(right)}.")
    return list(zip(left, right, strict=True))


def _as_list(texts: object, name: str) -> list[Any]:
    if isinstance(texts, str):
        return [texts]
    # Iterating over a dict or a data frame would give its keys, and over bytes, numbers.
    if not isinstance(texts, Iterable) or isinstance(texts, bytes | dict) or _is_frame(texts):
        raise InputError(f"{name} must be a string or a list, not {texts!r:.60}.")
    return list(texts)


def _is_frame(value: object) -> bool:
    return hasattr(value, "columns")
