"""Making the blocks' records on Apache Beam, whose workers write the shards themselves."""

import contextlib
import io
import logging
import os
import re
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from core import filesystem
from core.errors import InputError, listing, log
from core.files import write_json
from core.json_text import read_json
from core.late import IMPORT_ROOT
from data.corpus.blocks import Block
from data.records.instances import InstanceMaker
from data.records.shards import Shards, write_records

# A worker's error arrives as the text of its traceback, with the step's name after the message.
_WORKERS_INPUT_ERROR = re.compile(r".*errors\.InputError: (.*?) \[while running ", re.DOTALL)


def make_on_beam(
    flags: list[str], read: Callable[[], Iterable[Block]], maker: InstanceMaker, shards: Shards
) -> Counter[str]:
    """Returns the counts of what was made. `read` is called on a worker."""
    try:
        import apache_beam as beam
    except ImportError as error:
        raise InputError(
            f"--beam_pipeline_options needs Apache Beam ({error}). "
            "Install bertkit with its extra `beam`, or: pip install apache-beam"
        ) from error

    # Not every runner reports metrics, so the counts come back in a file.
    counts_file = _unique_path(shards)
    with _running(flags) as pipeline:
        _ = (
            pipeline
            | beam.Create([None])
            # A block may span files, and its number seeds it, so one worker reads them in order.
            | "Read blocks" >> beam.FlatMap(lambda _: enumerate(read()))
            | "Spread blocks" >> beam.Reshuffle()
            | "Make records" >> beam.Map(lambda numbered: _make_shard(maker, shards, *numbered))
            | beam.combiners.ToDict()
            | "Write counts" >> beam.Map(lambda counts: write_json(counts_file, counts))
        )
    if not filesystem.exists(counts_file):
        raise InputError(
            f"Beam's workers left nothing in {shards.folder or '.'}. "
            "Put --output_file where they and this machine can reach it, such as in a bucket."
        )
    counts_by_block = read_json(counts_file)
    filesystem.remove(counts_file)
    total: Counter[str] = Counter()
    for number in sorted(counts_by_block, key=int):
        shards.claim(int(number))
        total.update(counts_by_block[number])
    return total


def _make_shard(
    maker: InstanceMaker, shards: Shards, number: int, block: Block
) -> tuple[int, dict[str, int]]:
    if filesystem.exists(shards.path(number)):
        return number, {"blocks_kept": 1}
    records, counts = maker(number, block)
    own = _unique_path(shards)  # A runner may give one block to two workers at once.
    write_records([own], records)
    filesystem.rename(own, shards.path(number))
    return number, {**counts, "blocks": 1}


def _unique_path(shards: Shards) -> str:
    return os.path.join(shards.folder, f".beam-{uuid.uuid4().hex}")


@contextlib.contextmanager
def _running(flags: list[str]) -> Iterator[Any]:
    """Yields a pipeline. When the block ends, runs it and waits for it."""
    pipeline = _new_pipeline(flags)
    log.info("Making records on Beam.")
    try:
        with _importable_by_children(), _input_errors_unlogged(), pipeline:
            yield pipeline
    except Exception as error:  # Each runner has a type of its own.
        report = "".join(traceback.format_exception_only(error)).strip()
        if found := _WORKERS_INPUT_ERROR.match(report):
            raise InputError(found[1]) from error
        raise InputError(
            f"the Beam pipeline failed: {report.splitlines()[-1]}\n"
            "Finished blocks are kept, and the same command goes on."
        ) from error


def _new_pipeline(flags: list[str]) -> Any:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners import DirectRunner, create_runner

    known = PipelineOptions([]).get_all_options()
    # The workers need nothing of the program that started them, and the result is needed here.
    options = PipelineOptions(flags, save_main_session=False, no_wait_until_finish=False)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            given = options.get_all_options(retain_unknown_options=True)
    except SystemExit as error:  # It is argparse's way to refuse a value.
        _, _, cause = usage.getvalue().strip().partition(": error: ")
        raise InputError(f"--beam_pipeline_options: {cause}") from error
    try:
        runner = create_runner(given["runner"] or "DirectRunner")
        if isinstance(runner, DirectRunner):
            # Only a cluster's runner can have options that the library does not know.
            if unknown := sorted(given.keys() - known.keys()):
                raise ValueError(f"DirectRunner has no option {listing(unknown)}.")
            # Its Python engine. Left to choose, it would download another, Prism, and run that.
            runner = create_runner("FnApiRunner")
        return beam.Pipeline(runner, options)
    except (ValueError, TypeError, ImportError, AttributeError) as error:
        raise InputError(f"--beam_pipeline_options: {error}") from error


@contextlib.contextmanager
def _importable_by_children() -> Iterator[None]:
    """Local worker processes must find this code, and no data.py of the user's before it."""
    path = os.pathsep.join(filter(None, (IMPORT_ROOT, os.environ.get("PYTHONPATH"))))
    changes = {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _input_errors_unlogged() -> Iterator[None]:
    """Beam logs each error of a worker several times, with its traceback."""

    def is_other(record: logging.LogRecord) -> bool:
        return "errors.InputError: " not in logging.Formatter().format(record)

    with contextlib.ExitStack() as filters:
        for handler in logging.root.handlers:
            handler.addFilter(is_other)
            filters.callback(handler.removeFilter, is_other)
        yield
