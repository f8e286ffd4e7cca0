"""Pre-training records as a shuffled stream, in constant memory.

Each epoch shuffles the blocks of all files, then the records within each window of blocks. Any
position can be found by arithmetic, so resuming reads one window and replays nothing. A window
holds raw records, and only those taken are decoded.
"""

import functools
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from core import filesystem
from core.errors import InputError
from data.batches.examples import Example
from data.batches.order import shuffled
from data.batches.packing import Extent
from data.records.masking import Masker, masking_budget
from data.records.objectives import masked_afresh, next_words
from data.records.record_files import RECORDS_IN_A_BLOCK, RecordFile

_BLOCKS_IN_A_WINDOW = 128
_REQUESTS_AT_ONCE = 16

_Record = tuple[RecordFile, bytes]


class ShuffledRecords:
    def __init__(
        self,
        files: Sequence[RecordFile],
        seed: int,
        check: Callable[[list[Example], str], object] = lambda examples, path: None,
        masker: Masker | None = None,
        direction: str = "both",
        masking_rate: float | None = None,
    ) -> None:
        """`check` may refuse a file's examples. With a `masker`, each gets new masks.

        They are as many as it had, unless there is a `masking_rate`. With one `direction`, each
        becomes a language model's example instead.
        """
        self._files = files
        self._seed = seed
        self._check = check
        self._masker = masker
        self._direction = direction
        self._masking_rate = masking_rate
        length = max(file.format.max_seq_length for file in files)
        most_masks = max(file.format.max_predictions_per_seq for file in files)
        if masking_rate is not None:
            most_masks = masking_budget(length, masking_rate, length)
        reads = 1 + most_masks if direction == "both" else length
        self.extent = Extent(length, reads, reads)
        self._first_blocks = np.cumsum([0, *(file.num_blocks for file in files)])
        self._block_sizes = np.full(self._first_blocks[-1], RECORDS_IN_A_BLOCK)
        last_blocks = [(file.num_records - 1) % RECORDS_IN_A_BLOCK + 1 for file in files]
        self._block_sizes[self._first_blocks[1:] - 1] = last_blocks
        self._size = sum(file.num_records for file in files)
        self._epoch = functools.lru_cache(2)(self._plan_epoch)
        self._window = functools.lru_cache(2)(self._read_window)
        self._is_remote = any(filesystem.is_remote(file.path) for file in files)
        self._readers = ThreadPoolExecutor(_REQUESTS_AT_ONCE if self._is_remote else 1)
        self._requested: dict[tuple[int, int], list[Future[list[_Record]]]] = {}

    def __len__(self) -> int:
        return self._size

    def take(self, positions: Iterable[int]) -> list[Example]:
        records = {position: self._record_at(position) for position in positions}
        examples: dict[int, Example] = {}
        for format in {file.format for file, _ in records.values()}:
            alike = {at: record for at, record in records.items() if record[0].format == format}
            examples.update(zip(alike, self._decoded(list(alike.values())), strict=True))
        if self._direction != "both":
            return [next_words(examples[position], self._direction) for position in records]
        if self._masker is None:
            return [examples[position] for position in records]
        masked = []
        for position in records:
            rng = random.Random(f"{self._seed}/{position}")
            masked.append(masked_afresh(examples[position], self._masker, rng, self._masking_rate))
        return masked

    def _record_at(self, position: int) -> _Record:
        epoch, index = divmod(position, self._size)
        _, window_starts = self._epoch(epoch)
        window = int(np.searchsorted(window_starts, index, side="right")) - 1
        return self._window(epoch, window)[index - window_starts[window]]

    def _decoded(self, records: list[_Record]) -> list[Example]:
        file = records[0][0]
        try:
            examples = file.format.parse([record for _, record in records], file.path)
            self._check(examples, file.path)
        except InputError:
            for record in records if len(records) > 1 else ():  # To name the right file.
                self._decoded([record])
            raise
        return examples

    def _plan_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The order of the blocks, and the position at which each window starts."""
        order = shuffled(len(self._block_sizes), self._seed, epoch)
        sizes = self._block_sizes[order]
        return order, (np.cumsum(sizes) - sizes)[::_BLOCKS_IN_A_WINDOW]

    def _read_window(self, epoch: int, window: int) -> list[_Record]:
        blocks = self._requested.get((epoch, window)) or self._request(epoch, window)
        if self._is_remote:  # The next window arrives while this one is learned from.
            is_last = window + 1 == len(self._epoch(epoch)[1])
            following = (epoch + 1, 0) if is_last else (epoch, window + 1)
            self._requested = {following: self._request(*following)}
        records = [record for block in blocks for record in block.result()]
        return [records[index] for index in shuffled(len(records), self._seed, epoch, window)]

    def _request(self, epoch: int, window: int) -> list[Future[list[_Record]]]:
        order, _ = self._epoch(epoch)
        blocks = order[window * _BLOCKS_IN_A_WINDOW :][:_BLOCKS_IN_A_WINDOW]
        return [self._readers.submit(self._read_block, block) for block in blocks]

    def _read_block(self, block: int) -> list[_Record]:
        number = int(np.searchsorted(self._first_blocks, block, side="right")) - 1
        file = self._files[number]
        return [(file, record) for record in file.records(int(block - self._first_blocks[number]))]
