"""Making pre-training records from a corpus of any size."""

import collections
import functools
import math
from collections.abc import Iterator

from core import filesystem
from core.errors import InputError, log
from core.files import expand_globs, fingerprint_of_file, fingerprint_of_items
from core.parallel import parallel_map
from core.progress import Progress
from data.corpus import Block, read_blocks
from data.records.instances import InstanceMaker
from data.records.masking import Masker
from data.records.on_beam import make_on_beam
from data.records.record_format import RecordFormat
from data.records.shards import Shards
from data.tokenization.tokenizer import Tokenizer, warn_of_unknown_share
from model_io.stored_model import tokenizer_for
from tasks.pretraining.options import RecordOptions

# In characters. A block's records are all in memory at once, so long jobs take smaller blocks.
_MAX_BLOCK_SIZE = 8_000_000
_BLOCK_TIMES_DUPE_FACTOR = 80_000_000
_MIN_BLOCK_SIZE = 200_000
_TOO_MANY_RANDOM = 0.75
_TOO_FEW_JOINED = 0.02
# A job goes on only under the same description, so a name added here would orphan stored jobs.
# Describe a new flag that changes the records only when it is not at its default.
_DECIDING_OPTIONS = (
    *("do_whole_word_mask", "dupe_factor", "encoding", "mask_shares", "masked_lm_prob"),
    *("max_predictions_per_seq", "max_seq_length", "num_shards", "objective", "random_seed"),
    *("shard_index", "short_seq_prob"),
)
_FORMAT = (
    "The text should have one sentence a line, and a blank line between documents; "
    "`bertkit prepare-corpus` writes that. For short texts, pass --objective=mlm."
)


def run(options: RecordOptions) -> None:
    paths = expand_globs(options.input_file, "input_file")
    tokenizer = tokenizer_for(options.vocab_file, options.explicit("do_lower_case"))
    has_pairs = options.objective == "mlm_nsp"
    maker = InstanceMaker(
        tokenizer,
        Masker(tokenizer.vocabulary, options.do_whole_word_mask, options.shares()),
        RecordFormat(options.max_seq_length, options.max_predictions_per_seq, has_pairs),
        options.masked_lm_prob,
        options.short_seq_prob,
        options.dupe_factor,
        options.random_seed,
    )
    shards = Shards(options.output_file, options.shard_index, [*paths, options.vocab_file])
    block_size = _BLOCK_TIMES_DUPE_FACTOR // options.dupe_factor
    block_size = min(max(block_size, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)
    as_in_0_1 = {"text": fingerprint_of_items(map(filesystem.size_and_time, paths))}
    with shards.writing(_describe_job(options, paths, tokenizer), as_in_0_1):
        if beam_flags := options.beam_flags():
            paths = list(map(filesystem.absolute, paths))
            read = functools.partial(read_blocks, paths, options.encoding, block_size)
            counts = make_on_beam(beam_flags, read, maker, shards)
        else:
            blocks = read_blocks(paths, options.encoding, block_size)
            num_blocks = sum(map(filesystem.size, paths)) / block_size
            counts = _make_here(options, blocks, num_blocks, maker, shards)
        if not (counts["records"] or counts["blocks_kept"] or counts["blocks_of_others"]):
            shards.discard()
            raise InputError(f"{options.input_file} holds no text.")
        shards.finish()
    _report(counts, options, has_pairs)


def _make_here(
    options: RecordOptions,
    blocks: Iterator[Block],
    expected_blocks: float,
    maker: InstanceMaker,
    shards: Shards,
) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()

    def jobs() -> Iterator[tuple[int, Block]]:
        for number, block in enumerate(blocks):
            if number % options.num_shards != options.shard_index:
                counts["blocks_of_others"] += 1
            elif shards.claim(number):
                yield number, block
            else:
                counts["blocks_kept"] += 1

    results = parallel_map(functools.partial(_numbered, maker), jobs(), options.num_workers)
    own_blocks = math.ceil(expected_blocks / options.num_shards)
    with Progress("Making records", own_blocks, "blocks") as progress:
        for number, records, block_counts in results:
            shards.write(number, records)
            counts.update(block_counts, blocks=1)
            done = counts["blocks"] + counts["blocks_kept"]
            progress.update(done, f"{counts['records']:,} records")
    return counts


def _numbered(
    maker: InstanceMaker, number: int, block: Block
) -> tuple[int, list[bytes], collections.Counter[str]]:
    return number, *maker(number, block)


def _describe_job(
    options: RecordOptions, paths: list[str], tokenizer: Tokenizer
) -> dict[str, object]:
    return {name: getattr(options, name) for name in _DECIDING_OPTIONS} | {
        "do_lower_case": tokenizer.do_lower_case,
        "text": fingerprint_of_items(map(fingerprint_of_file, paths)),
        "vocabulary": fingerprint_of_items(tokenizer.inv_vocab),
    }


def _report(counts: collections.Counter[str], options: RecordOptions, has_pairs: bool) -> None:
    if counts["blocks_kept"]:
        log.info("Kept %d blocks that were already finished.", counts["blocks_kept"])
    text = f"{counts['documents']:,} documents and {counts['sentences']:,} sentences"
    log.info(f"Wrote {counts['records']:,} records to {options.output_file}, from {text}.")
    if not counts["records"]:
        return
    warn_of_unknown_share(counts["unknown"] / counts["tokens"], options.input_file)
    if options.do_whole_word_mask and counts["joined"] < _TOO_FEW_JOINED * counts["tokens"]:
        log.warning(
            "--do_whole_word_mask changes little: %s word has several tokens. Each Chinese "
            "character counts as a word, even in a text with spaces between its words.",
            "hardly any" if counts["joined"] else "no",
        )
    if not has_pairs:
        return
    share = counts["random_next"] / counts["records"]
    log.info("The next sentence is random in %.0f%% of them.", 100 * share)
    are_few = counts["documents"] <= 3 * counts["blocks"]
    are_long = counts["sentences"] > 100 * counts["documents"]
    if (are_few and are_long) or counts["documents"] == 1:
        log.warning(
            "the text is one long document, so a random sentence is from it too.\n%s", _FORMAT
        )
    elif share > _TOO_MANY_RANDOM:
        log.warning("few lines have a next one in their document, or room for it.\n%s", _FORMAT)
