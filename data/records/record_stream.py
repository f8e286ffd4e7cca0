"""Pre-training records as a shuffled stream, in constant memory.

Each epoch shuffles the blocks of all files, then the records within each window of blocks. Any
position can be found by arithmetic, so resuming reads one window and replays nothing. A window
holds raw records, and only those taken are decoded.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from core import filesystem
from core.errors import InputError
from data.batches.examples import Example
from data.batches.order import ExampleStream, shuffled
from data.batches.packing import MaxSizes
from data.records.dynamic_masking import DynamicMasker
from data.records.masking import Masker, masking_budget
from data.records.record_files import RECORDS_IN_A_BLOCK, RecordFile
from data.records.record_format import Records

_BLOCKS_IN_A_WINDOW = 128
_REQUESTS_AT_ONCE = 16

_Record = tuple[RecordFile, bytes]
# The positions asked for, and for each format the records that have it, with their places there.
_Fetched = tuple[np.ndarray, list[tuple[list[int], Records]]]


class ShuffledRecords(ExampleStream):
    def __init__(
        self,
        files: Sequence[RecordFile],
        seed: int,
        check: Callable[[Records, str], object] = lambda records, path: None,
        masker: Masker | None = None,
        direction: str = "both",
        masking_rate: float | None = None,
    ) -> None:
        """Opens the stream. `check` may refuse a file's records.

        With a `masker`, each record gets new masks: as many as it had, or a share `masking_rate`.
        With one `direction`, it becomes a language model's example instead.
        """
        self._files = files
        self._seed = seed
        self._check = check
        self._dynamic_masker = masker and DynamicMasker(masker, seed, masking_rate)
        self._direction = direction
        length = max(file.format.max_seq_length for file in files)
        max_masks = max(file.format.max_predictions_per_seq for file in files)
        if masking_rate is not None:
            max_masks = masking_budget(length, masking_rate, length)
        output_positions = 1 + max_masks if direction == "both" else length
        self.max_sizes = MaxSizes(length, output_positions, output_positions, has_masked_lm=True)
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

    def fetch(self, positions: Iterable[int]) -> _Fetched:
        asked = np.fromiter(positions, np.int64)
        records = self._records_at(asked)
        by_format = collections.defaultdict(list)
        for place, (file, _) in enumerate(records):
            by_format[file.format].append(place)
        return asked, [(at, self._decoded([records[n] for n in at])) for at in by_format.values()]

    def examples(self, fetched: _Fetched) -> list[Example]:
        positions, by_format = fetched
        examples: dict[int, Example] = {}
        for places, records in by_format:
            if self._direction != "both":
                records = records.next_words(self._direction)
            elif self._dynamic_masker:
                records = self._dynamic_masker(records, positions[places])
            examples.update(zip(places, records, strict=True))
        return [examples[place] for place in range(len(positions))]

    def _records_at(self, positions: np.ndarray) -> list[_Record]:
        found: dict[int, _Record] = {}
        begin = end = 0
        # In rising order, so that no window is read twice.
        for position in np.sort(positions).tolist():
            if position >= end:
                epoch, index = divmod(position, self._size)
                _, window_starts = self._epoch(epoch)
                number = int(np.searchsorted(window_starts, index, side="right")) - 1
                window = self._window(epoch, number)
                begin = epoch * self._size + int(window_starts[number])
                end = begin + len(window)
            found[position] = window[position - begin]
        return [found[position] for position in positions.tolist()]

    def _decoded(self, records: list[_Record]) -> Records:
        file = records[0][0]
        try:
            decoded = file.format.parse([record for _, record in records], file.path)
            self._check(decoded, file.path)
        except InputError:
            for record in records if len(records) > 1 else ():  # To name the right file.
                self._decoded([record])
            raise
        return decoded

    def _plan_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the order of the blocks, and the position at which each window starts."""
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
