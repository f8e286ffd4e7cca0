"""From the logits for some words to the entities among them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from data.tokenization.words import Span
from tasks.common.logits import probabilities
from tasks.tagging.chunks import Chunk, find_chunks
from tasks.tagging.tag_set import TagSet


@dataclasses.dataclass(frozen=True)
class Entity:
    """A span that an `EntityTagger` found.

    Args:
        label: The entity's type, such as PER.
        text: What stands at `[start:end]` in the input, be that a string or a list of words.
        start: The offset of its first character or word.
        end: The offset after its last.
        score: The mean over its words of their tags' probabilities.

    Example:
        [(each.label, each.text) for each in model.predict("Orla left Oslo.")]
    """

    label: str
    text: str
    start: int
    end: int
    score: float


def find_entities(
    source: str | list[str], places: Sequence[Span], logits: np.ndarray, tag_set: TagSet
) -> list[Entity]:
    """`places` are the words' in `source`. With plain tags, each word is a result."""
    scores = probabilities(logits)
    labels = [tag_set.labels[index] for index in scores.argmax(axis=1)]
    if tag_set.scheme:
        chunks = find_chunks(tag_set.usual_labels(labels))
    else:
        chunks = [Chunk(index, index + 1, label) for index, label in enumerate(labels)]
    entities = []
    for first, after, label in chunks:
        start, end = places[first][0], places[after - 1][1]
        text = source[start:end] if isinstance(source, str) else " ".join(source[start:end])
        score = float(scores[first:after].max(axis=1).mean())
        entities.append(Entity(label, text, start, end, score))
    return entities
