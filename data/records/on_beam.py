"""Making the blocks' records on Apache Beam, whose workers write the shards themselves."""

import contextlib
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from core import filesystem
from core.errors import InputError, listing, log
from core.files import write_json
from core.json_text import read_json
from core.lazy_import import PACKAGE_PREFIX
from data.corpus import Block
from data.records.instances import InstanceMaker
from data.records.shards import Shards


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
    counts_file, fault_file = (f"{shards.job_file}.{name}" for name in ("counts", "fault"))
    for path in filter(filesystem.exists, (counts_file, fault_file)):
        filesystem.remove(path)
    # Listed now, since a runner may try a block again after its shard was written.
    kept = shards.existing()

    def numbered_blocks(_: None) -> Iterator[tuple[int, Block]]:
        try:
            yield from enumerate(read())
        except InputError as error:  # Raised, it would be retried, and shown in tracebacks.
            if not filesystem.isdir(shards.folder):
                raise
            write_json(fault_file, {"message": str(error)})

    def make_shard(numbered: tuple[int, Block]) -> tuple[int, dict[str, int]]:
        number, block = numbered
        if number in kept:
            return number, {"blocks_kept": 1}
        records, counts = maker(number, block)
        shards.write(number, records)
        return number, {**counts, "blocks": 1}

    pipeline = _new_pipeline(flags)
    _ = (
        pipeline
        | beam.Create([None])
        # A block may span files, and its number seeds it, so one worker reads them in order.
        | "Read blocks" >> beam.FlatMap(numbered_blocks)
        | "Spread blocks" >> beam.Reshuffle()
        | "Stop after a fault" >> beam.Filter(lambda _: not filesystem.exists(fault_file))
        | "Make records" >> beam.Map(make_shard)
        | beam.combiners.ToDict()
        | "Write counts" >> beam.Map(lambda counts: write_json(counts_file, counts))
    )
    _run(pipeline)
    if not filesystem.exists(counts_file):
        raise InputError(
            f"Beam's workers left nothing in {shards.folder}. "
            "Put --output_file where they and this machine can reach it, such as in a bucket."
        )
    counts_by_block = _read_and_remove(counts_file)
    if filesystem.exists(fault_file):
        raise InputError(_read_and_remove(fault_file)["message"])
    total: Counter[str] = Counter()
    for number in sorted(counts_by_block, key=int):
        shards.claim(int(number))
        total.update(counts_by_block[number])
    return total


def _read_and_remove(path: str) -> Any:
    value = read_json(path)
    filesystem.remove(path)
    return value


def _run(pipeline: Any) -> None:
    """Runs the pipeline and waits for it. Ctrl-C cancels it, or a cluster would go on."""
    log.info("Making records on Beam.")
    try:
        job = pipeline.run()
        try:
            job.wait_until_finish()
        except KeyboardInterrupt:
            job.cancel()
            raise
    except Exception as error:  # Each runner has a type of its own.
        _, _, cause = str(error).strip().rpartition("\n")  # The end of the worker's traceback.
        raise InputError(
            f"the Beam pipeline failed: {cause}\n"
            "Every worker must reach the text and the output folder. Finished blocks are kept."
        ) from error


def _new_pipeline(flags: list[str]) -> Any:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners import DirectRunner, create_runner
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    known = PipelineOptions([]).get_all_options()
    # The local runner's other modes open ports to the whole network, with no authentication.
    options = PipelineOptions(flags, save_main_session=False, direct_running_mode="in_memory")
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            given = options.get_all_options(retain_unknown_options=True)
    except SystemExit as error:  # It is argparse's way to refuse a value.
        _, _, cause = usage.getvalue().strip().partition(": error: ")
        raise InputError(f"--beam_pipeline_options: {cause}") from error
    try:
        runner = create_runner(given["runner"] or "DirectRunner")
        if isinstance(runner, DirectRunner | FnApiRunner):
            # Only a cluster's runner can have options that the library does not know.
            if unknown := sorted(given.keys() - known.keys()):
                raise ValueError(f"DirectRunner has no option {listing(unknown)}.")
            log.info("Beam's local runner stays in one process. Without Beam, all cores work.")
            runner = FnApiRunner()  # DirectRunner's own choice would download Prism.
        elif not PACKAGE_PREFIX and given["environment_type"] != "LOOPBACK":
            raise ValueError(
                "a cluster's workers cannot import a clone. Install bertkit with pip, here and in "
                "their image, and use the `bertkit` command."
            )
        return beam.Pipeline(runner, options)
    except (ValueError, TypeError, ImportError, AttributeError) as error:
        raise InputError(f"--beam_pipeline_options: {error}") from error
