"""Opening the records that run_pretraining.py is given, and checking them against the model."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from core.errors import InputError, log
from core.files import expand_globs
from core.progress import Progress
from data.batches.examples import Example
from data.records.objectives import unmasked
from data.records.record_files import RecordBlock, RecordFile, RecordIndex
from modeling.config import BertConfig
from tasks.pretraining.options import PretrainingOptions

_SAMPLED_TOKENS = 2_000_000


def open_records(
    options: PretrainingOptions, flag: str, index: RecordIndex, config: BertConfig
) -> list[RecordFile]:
    if not getattr(options, flag):
        return []
    paths = expand_globs(getattr(options, flag), flag)
    files = []
    with Progress("Indexing records", len(paths), "files") as progress:
        for done, path in enumerate(paths, start=1):
            if file := index.open(path):
                _check_lengths(file, options, config)
                _checked_examples(file.block(0), config)
                files.append(file)
            progress.update(done)
    if not files:
        raise InputError(f"--{flag}: {getattr(options, flag)} holds no records.")
    return files


def _check_lengths(file: RecordFile, options: PretrainingOptions, config: BertConfig) -> None:
    for name in ("max_seq_length", "max_predictions_per_seq"):
        if options.typed(name) not in (None, getattr(file.format, name)):
            raise InputError(
                f"--{name}={options.typed(name)}, but {file.path} was written with "
                f"{getattr(file.format, name)}. Leave the flag out."
            )
    if file.format.max_seq_length > config.max_position_embeddings:
        raise InputError(
            f"{file.path} holds records of length {file.format.max_seq_length}, and the model has "
            f"only {config.max_position_embeddings} positions."
        )


def _checked_examples(block: RecordBlock, config: BertConfig) -> list[Example]:
    examples = block.examples()
    check_ids(examples, block.file.path, config)
    return examples


def check_ids(examples: list[Example], path: str, config: BertConfig) -> None:
    """Under XLA, an id past its table would silently read the last row."""
    words = np.concatenate([part for e in examples for part in (e.token_ids, e.targets)])
    segments = np.concatenate([example.segment_ids for example in examples])
    for name, ids, size in (
        ("token", words, "vocab_size"),
        ("segment", segments, "type_vocab_size"),
    ):
        if (outside := ids[(ids < 0) | (ids >= getattr(config, size))]).size:
            raise InputError(
                f"{path} holds the {name} id {outside[0]}, but the model's {size} is "
                f"{getattr(config, size)}. Make the records with this model's vocabulary."
            )


def sample_text(files: Sequence[RecordFile], config: BertConfig) -> np.ndarray:
    """The token ids of blocks from all over the records, end to end and without masks."""
    total = sum(file.num_records * file.format.max_seq_length for file in files)
    blocks = [(file, number) for file in files for number in range(file.num_blocks)]
    words: list[np.ndarray] = []
    for file, number in blocks[:: math.ceil(total / _SAMPLED_TOKENS)]:
        words += map(unmasked, _checked_examples(file.block(number), config))
    return np.concatenate(words)


def evaluation_examples(
    options: PretrainingOptions, files: Sequence[RecordFile], config: BertConfig
) -> list[Example]:
    wanted = options.max_eval_steps * options.eval_batch_size
    blocks = (file.block(number) for file in files for number in range(file.num_blocks))
    every = (example for block in blocks for example in _checked_examples(block, config))
    examples = list(itertools.islice(every, wanted))
    if not options.eval_file:  # The original goes round again until its batches are full.
        return list(itertools.islice(itertools.cycle(examples), wanted))
    if wanted < (available := sum(file.num_records for file in files)):
        log.info(
            "Scoring the first %d of %d held-out records; see --max_eval_steps.", wanted, available
        )
    return examples
