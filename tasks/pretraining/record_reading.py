"""Opening the records that run_pretraining.py is given, and checking them against the model."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from core.errors import InputError, log
from core.files import expand_globs
from core.progress import Progress
from data.batches.examples import Example
from data.records.record_files import RecordFile, RecordIndex
from data.records.record_format import Records
from modeling.config import BertConfig
from tasks.pretraining.options import PretrainingOptions

_SAMPLED_TOKENS = 16_000_000


def open_records(
    options: PretrainingOptions, flag: str, index: RecordIndex, config: BertConfig
) -> list[RecordFile]:
    if not getattr(options, flag):
        return []
    paths = expand_globs(getattr(options, flag), flag)
    files = []
    with Progress("Indexing records", len(paths), "files") as progress:
        for path in progress.counting(paths):
            if file := index.open(path):
                _check_lengths(file, options, config)
                check_ids(file.examples(0), path, config)
                files.append(file)
    if not files:
        raise InputError(f"--{flag}: {getattr(options, flag)} holds no records.")
    return files


def _check_lengths(file: RecordFile, options: PretrainingOptions, config: BertConfig) -> None:
    for name in ("max_seq_length", "max_predictions_per_seq"):
        if options.explicit(name) not in (None, getattr(file.format, name)):
            raise InputError(
                f"--{name}={options.explicit(name)}, but {file.path} was written with "
                f"{getattr(file.format, name)}. Leave the flag out."
            )
    if file.format.max_seq_length > config.max_position_embeddings:
        raise InputError(
            f"{file.path} holds records of length {file.format.max_seq_length}, and the model has "
            f"only {config.max_position_embeddings} positions."
        )


def check_ids(records: Records, path: str, config: BertConfig) -> None:
    """Refuses ids past their embedding table, whose last row XLA would silently read."""
    for name, ids, size in (
        ("token", records.token_ids, "vocab_size"),
        ("token", records.targets, "vocab_size"),
        ("segment", records.segment_ids * config.reads_segments, "type_vocab_size"),
    ):
        if (outside := ids[(ids < 0) | (ids >= getattr(config, size))]).size:
            raise InputError(
                f"{path} holds the {name} id {outside[0]}, but the model's {size} is "
                f"{getattr(config, size)}. Make the records with this model's vocabulary."
            )


def _blocks_of(
    files: Sequence[RecordFile], config: BertConfig, every_nth_block: int = 1
) -> Iterator[Records]:
    blocks = ((file, block) for file in files for block in range(file.num_blocks))
    for file, block in itertools.islice(blocks, 0, None, every_nth_block):
        records = file.examples(block)
        check_ids(records, file.path, config)
        yield records


def sample_text(files: Sequence[RecordFile], config: BertConfig) -> tuple[np.ndarray, np.ndarray]:
    """Returns token ids from all over the records, end to end: without their masks, and with."""
    total = sum(file.num_records * file.format.max_seq_length for file in files)
    blocks = _blocks_of(files, config, every_nth_block=math.ceil(total / _SAMPLED_TOKENS))
    text, masked = [], []
    for block in blocks:
        is_real = np.arange(block.token_ids.shape[1]) < block.lengths[:, None]
        text.append(block.words()[is_real])
        masked.append(block.token_ids[is_real])
    return np.concatenate(text), np.concatenate(masked)


def evaluation_examples(
    options: PretrainingOptions, files: Sequence[RecordFile], config: BertConfig
) -> list[Example]:
    wanted = options.max_eval_steps * options.eval_batch_size
    blocks = _blocks_of(files, config)
    if config.direction != "both":
        blocks = (block.next_words(config.direction) for block in blocks)
    examples = list(itertools.islice(itertools.chain.from_iterable(blocks), wanted))
    if not options.eval_file:  # The original goes round again until its batches are full.
        return list(itertools.islice(itertools.cycle(examples), wanted))
    if wanted < (available := sum(file.num_records for file in files)):
        log.info(
            "Scoring the first %d of %d held-out records; see --max_eval_steps.", wanted, available
        )
    return examples
