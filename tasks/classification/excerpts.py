"""Short versions of long training documents, which show the model where to look.

From a few hundred documents, a network learns their labels by heart before it notices the one
sentence that gives them. Counting does notice it. So each document is also learned as a few
excerpts: those around the phrases that go with the targets, and one from anywhere.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from data.batches.examples import FIRST_TOKEN, Example
from tasks.common.task_data import TaskData

# With more documents than this, there are none.
_MAX_VERSIONS = 2000
_MAX_VERSIONS_A_DOCUMENT = 8
_MAX_PHRASES = 3
_MIN_DOCUMENTS = 5
_MIN_LENGTH = 12


def with_excerpts(data: TaskData) -> TaskData:
    """Returns the data with short versions of its documents, if any phrase goes with a target."""
    assert data.train is not None
    documents = [example for example in data.train.examples if example.is_document]
    if not _MIN_DOCUMENTS < len(documents) <= _MAX_VERSIONS:
        return data
    targets = np.array([document.targets for document in documents], np.float32)
    if targets.shape[1] < data.num_outputs:
        targets = targets == np.unique(targets)
    strengths = _phrase_strengths(documents, targets)
    if not any(map(np.any, strengths)):
        return data
    random = np.random.RandomState(0)
    added = [
        _short_version(document, strength, random)
        for document, strength in zip(documents, strengths, strict=True)
        for _ in range(min(_MAX_VERSIONS // len(documents), _MAX_VERSIONS_A_DOCUMENT))
    ]
    examples, size = [*data.train.examples, *added], data.train.epoch_size + len(added)
    train = dataclasses.replace(data.train, examples=examples, epoch_size=size)
    return dataclasses.replace(data, train=train)


def _phrase_strengths(documents: Sequence[Example], targets: np.ndarray) -> list[np.ndarray]:
    """Returns for each token the χ² of it, or of it and the next, with a target. Chance gets 0."""
    from scipy import sparse

    ids = np.concatenate([document.token_ids for document in documents]).astype(np.int64)
    _, phrases = np.unique([ids, (ids + 1) << 32 | np.roll(ids, -1)], return_inverse=True)
    phrases, lengths = phrases.reshape(2, -1), list(map(len, documents))
    owners = np.tile(np.repeat(np.arange(len(documents)), lengths), 2)
    holds = sparse.csr_array((np.ones(len(owners), bool), (phrases.ravel(), owners)))
    counts = holds.sum(axis=1)
    tested = np.flatnonzero((counts >= _MIN_DOCUMENTS) & (counts < len(documents)))
    holds, variances = holds[tested], counts[tested] * (1 - counts[tested] / len(documents))
    columns = [
        each for each in targets.T if np.count_nonzero(each) >= _MIN_DOCUMENTS and each.std()
    ]
    strengths = np.zeros(len(counts))
    for column in columns:
        covariances = holds @ ((column - column.mean()) / column.std())
        strengths[tested] = np.maximum(strengths[tested], covariances**2 / variances)
    # The largest of n such tests is about 2 ln n by chance.
    strengths[strengths < 2 * math.log(10 * max(1, len(tested) * len(columns)))] = 0
    return np.split(strengths[phrases].max(axis=0), np.cumsum(lengths)[:-1])


def _short_version(
    document: Example, strengths: np.ndarray, random: np.random.RandomState
) -> Example:
    """Returns a document of excerpts, of random lengths, with this one's targets."""
    windows, places = document.sequences(), list[int]()
    strengths = strengths.copy()
    while len(places) < _MAX_PHRASES and strengths.any():
        places.append(int(strengths.argmax()))
        strengths[max(0, places[-1] - _MIN_LENGTH) : places[-1] + _MIN_LENGTH] = 0
    places.append(random.randint(len(document)))
    # A document's windows are all of one length.
    numbers, positions = np.divmod(places, len(windows[0]))
    excerpts = [_around(windows[n], at, random) for n, at in zip(numbers, positions, strict=True)]
    short = Example.joined(excerpts, is_document=True)
    return dataclasses.replace(short, targets=document.targets, weights=document.weights)


def _around(window: Example, position: int, random: np.random.RandomState) -> Example:
    """Keeps some of the tokens on each side of the position, and all of a pair's shorter text."""
    reaches = random.uniform(math.log(_MIN_LENGTH), math.log(max(_MIN_LENGTH, len(window))), 2)
    before, after = np.exp(reaches) / 2
    offsets = np.arange(len(window)) - position
    is_special = np.isin(window.token_ids, window.token_ids[[0, -1]])
    parts = np.cumsum(is_special)
    is_other_text = parts != np.bincount(parts).argmax()
    kept = ((-before <= offsets) & (offsets <= after)) | is_special | is_other_text
    return Example(window.token_ids[kept], window.segment_ids[kept], FIRST_TOKEN)
