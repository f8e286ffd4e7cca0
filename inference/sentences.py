"""Encoding texts for sentence embeddings, and exact nearest-neighbour search among those."""

from collections.abc import Sequence

import numpy as np

from core.errors import InputError
from data.batches.examples import Example, TextEncoder, build_inputs, check_length, windows_of
from data.tokenization.tokenizer import Token, Tokenizer
from modeling.sentence_settings import ROLES, SentenceSettings

# A part of the documents then stays in the processor's cache.
_NUMBERS_AT_ONCE = 1 << 20


class SentenceEncoder:
    """Makes examples whose output positions are the tokens to be pooled."""

    def __init__(self, tokenizer: Tokenizer, settings: SentenceSettings, length: int) -> None:
        self._tokenizer, self._settings, self._room = tokenizer, settings, length - 2
        self._encode = TextEncoder(tokenizer, length)
        self.summarize = self._encode.summarize
        self._positions = np.arange(length, dtype=np.int32)
        self._prompts = {role: settings.prompt(role) for role in (None, *ROLES, *settings.prompts)}
        # How many leading tokens stay out of the pooling: [CLS] and the prompt.
        self._unpooled = {
            role: 1 + len(tokenizer.encode(self._cased(prompt)))
            for role, prompt in self._prompts.items()
            if prompt and not settings.include_prompt
        }

    def __call__(self, texts: Sequence[str], role: str | None) -> Example:
        """Encodes a text or pair after the prompt of `role`, which may be any prompt's name."""
        [example] = self._encode(
            list(map(self._cased, [self._prompts[role] + texts[0], *texts[1:]]))
        )
        return self._with_positions(example, role)

    def ending(self, text: str, role: str | None) -> Example:
        """Encodes the prompt, and as much of the text's end as fits."""
        prompt, tokens = self._split(text, role)
        num_cut = max(0, len(prompt) + len(tokens) - self._room)
        inputs = build_inputs(self._tokenizer, [token.id for token in prompt + tokens[num_cut:]])
        return self._with_positions(Example(*inputs, self._positions, num_cut=num_cut), role)

    def passages(self, document: str) -> list[Example]:
        """Encodes each overlapping passage after the prompt. The first is the truncated text."""
        check_length(document)
        if not (example := self([document], "document")).num_cut:
            return [example]
        examples = []
        for prompt, passage in self._windows(document):
            inputs = build_inputs(self._tokenizer, [token.id for token in prompt + passage])
            examples.append(Example(*inputs, self._positions))
        return [self._with_positions(example, "document") for example in examples]

    def place(self, document: str, passage: int) -> tuple[int, int]:
        """Returns where in the document one of its passages starts and ends."""
        windows, offset = self._windows(document), len(self._prompts["document"])
        if len(windows) == 1:
            return 0, len(document)
        _, tokens = windows[passage]
        return max(0, tokens[0].start - offset), min(tokens[-1].end - offset, len(document))

    def _windows(self, document: str) -> list[tuple[list[Token], list[Token]]]:
        """Returns the prompt's tokens and the document's, for each passage."""
        prompt, tokens = self._split(document, "document")
        return [(prompt, each) for each in windows_of(tokens, self._room - len(prompt))]

    def _split(self, text: str, role: str | None) -> tuple[list[Token], list[Token]]:
        """Returns the tokens of the role's prompt, and those of the text after it."""
        prompt = self._prompts[role]
        tokens = self._tokenizer.encode_with_offsets(self._cased(prompt + text))
        count = sum(token.end <= len(prompt) for token in tokens[: self._room // 2])
        return tokens[:count], tokens[count:]

    def _with_positions(self, example: Example, role: str | None) -> Example:
        first = min(self._unpooled.get(role, 0), len(example) - 1)
        example.output_positions = self._positions[first : len(example)]
        return example

    def _cased(self, text: str) -> str:
        return text.lower() if self._settings.do_lower_case else text


def require_support(settings: SentenceSettings, name: str) -> None:
    if settings.unsupported:
        raise InputError(
            f"the sentence vector of {name} needs {settings.unsupported}, which bertkit does not "
            "run. A pooling such as mean still gives the encoder's own vectors."
        )


def similarities(queries: np.ndarray, documents: np.ndarray, kind: str) -> np.ndarray:
    """Returns scores [queries, documents]. The higher, the closer, so a distance is negated."""
    if kind in ("euclidean", "manhattan"):
        from scipy.spatial import distance

        metric = "cityblock" if kind == "manhattan" else kind
        return -distance.cdist(queries, documents, metric).astype(np.float32)
    products = queries @ documents.T
    if kind == "dot":
        return products
    return products / _norms(queries)[:, None] / _norms(documents)


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", vectors, vectors)).clip(min=1e-12)


def nearest(
    queries: np.ndarray, documents: np.ndarray, kind: str, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's best documents and their scores, best first. It reads them a part at a time."""
    step = max(count, _NUMBERS_AT_ONCE // max(len(queries), documents.shape[1]))
    indices, scores = np.zeros((len(queries), 0), int), np.zeros((len(queries), 0), np.float32)
    for start in range(0, len(documents), step):
        more = similarities(queries, np.asarray(documents[start : start + step]), kind)
        if scores.shape[1] == count and (more <= scores[:, -1:]).all():
            continue
        numbers = np.broadcast_to(np.arange(more.shape[1]) + start, more.shape)
        indices, scores = np.hstack([indices, numbers]), np.hstack([scores, more])
        # Stable, so that of equal documents the first wins.
        best = np.argsort(-scores, axis=1, kind="stable")[:, :count]
        indices, scores = (np.take_along_axis(each, best, axis=1) for each in (indices, scores))
    return indices, scores
