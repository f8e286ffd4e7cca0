"""Making the blocks' records on Apache Beam, whose workers write the shards themselves."""

import contextlib
import io
import os
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from core import filesystem
from core.errors import InputError, listing, log
from core.files import write_json
from core.json_text import read_json
from core.lazy_import import IMPORT_ROOT
from data.corpus import Block
from data.records.instances import InstanceMaker
from data.records.shards import Shards, write_records

# Local worker processes share the terminal.
_QUIET_WORKERS = (
    "--default_sdk_harness_log_level=ERROR",
    '--sdk_harness_log_level_overrides={"bertkit": "WARNING"}',
)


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

    # Runners differ in how they report metrics and errors, so both come back in files.
    counts_file, fault_file = _unique_path(shards), _unique_path(shards)

    def numbered_blocks(_: None) -> Iterator[tuple[int, Block]]:
        try:
            yield from enumerate(read())
        except InputError as error:  # Raised, it would be retried, and shown in tracebacks.
            write_json(fault_file, {"message": str(error)})

    with _running(flags) as pipeline:
        _ = (
            pipeline
            | beam.Create([None])
            # A block may span files, and its number seeds it, so one worker reads them in order.
            | "Read blocks" >> beam.FlatMap(numbered_blocks)
            | "Spread blocks" >> beam.Reshuffle()
            | "Stop after a fault" >> beam.Filter(lambda _: not filesystem.exists(fault_file))
            | "Make records" >> beam.Map(lambda numbered: _make_shard(maker, shards, *numbered))
            | beam.combiners.ToDict()
            | "Write counts" >> beam.Map(lambda counts: write_json(counts_file, counts))
        )
    if not filesystem.exists(counts_file):
        raise InputError(
            f"Beam's workers left nothing in {shards.folder or '.'}. "
            "Put --output_file where they and this machine can reach it, such as in a bucket."
        )
    counts_by_block = _taken(counts_file)
    if filesystem.exists(fault_file):
        raise InputError(_taken(fault_file)["message"])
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


def _taken(path: str) -> Any:
    value = read_json(path)
    filesystem.remove(path)
    return value


@contextlib.contextmanager
def _running(flags: list[str]) -> Iterator[Any]:
    """Yields a pipeline. When the block ends, runs it and waits for it."""
    pipeline = _new_pipeline(flags)
    log.info("Making records on Beam.")
    try:
        with _importable_by_children(), pipeline:
            yield pipeline
    except Exception as error:  # Each runner has a type of its own.
        _, _, cause = str(error).strip().rpartition("\n")  # The end of the worker's traceback.
        raise InputError(
            f"the Beam pipeline failed: {cause}\n"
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
            runner = _local_runner(flags)
        return beam.Pipeline(runner, options)
    except (ValueError, TypeError, ImportError, AttributeError) as error:
        raise InputError(f"--beam_pipeline_options: {error}") from error


def _local_runner(flags: list[str]) -> Any:
    """DirectRunner's Python engine. Left to choose, it would download another, Prism."""
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_provision_api_pb2
    from apache_beam.runners.portability.fn_api_runner import fn_runner
    from apache_beam.runners.portability.portable_runner import JobServiceHandle

    values = PipelineOptions([*_QUIET_WORKERS, *flags]).get_all_options(drop_default=True)
    encoded = JobServiceHandle.encode_pipeline_options(values)
    for_workers = beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded)
    return fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(for_workers))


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
