"""--dry_run: timing a run's first steps, to say what all of it will take."""

import statistics
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from core import stopwatch
from core.errors import log
from core.parallel import in_parts
from core.progress import duration
from core.shared_options import TrainingOptions
from data.batches.examples import Example
from devices.replicas import Devices
from inference.evaluation import Evaluation, Split
from modeling.task_model import TaskModel
from reporting.text_tables import format_table
from training.input_pipeline import InputPipeline
from training.loop import max_steps_per_call
from training.plan import Plan
from training.run_folder import RunFolder
from training.step import TrainingStep

_SAMPLED_EXAMPLES = 2048
_MIN_STEPS = 4
_MIN_SECONDS = 10.0
# Speed drifts, so a long run is timed for this share of its length, up to a limit.
_TIMED_SHARE = 0.03
_MAX_SECONDS = 120.0
# A TPU's longer calls gain no more speed, and would make the timing long.
_MAX_STEPS_PER_CALL = 100


class _Timing(NamedTuple):
    # For tracing, and for compiling every shape.
    start_seconds: float
    # The part of that which the first call took. Scoring has such a start of its own.
    first_seconds: float
    seconds_per_token: float


def estimate(
    model: TaskModel,
    devices: Devices,
    options: TrainingOptions,
    plan: Plan,
    evaluation: Evaluation,
) -> dict[str, float]:
    """Prints and returns the figures for what is left of the run. The weights are spoiled."""
    done = max(RunFolder(options.output_dir).saved_steps(), default=0)
    last = done if plan.metadata.global_step is not None else plan.num_steps
    steps = range(done, last)
    if not steps:
        log.info("The run in %s has no steps to take.", options.output_dir)
        return {"steps": 0, "seconds": 0.0}
    pipeline = InputPipeline(plan.stream, model.config, options, devices, plan.num_steps)
    step = TrainingStep(model, devices, options, plan.schedule, pipeline)
    preparing = stopwatch.seconds()
    steps_per_call = min(
        max_steps_per_call(model, devices, options), _MAX_STEPS_PER_CALL, len(steps)
    )
    timing = _time_steps(step, pipeline, devices, steps, steps_per_call)

    num_examples = len(steps) * options.train_batch_size * plan.stream.examples_per_row
    sample = plan.stream.take(range(min(num_examples, _SAMPLED_EXAMPLES)))
    tokens = num_examples * statistics.fmean(map(len, sample))
    operations = num_examples * statistics.fmean(example_flops(model, each) for each in sample)
    scorings = 1 + (sum(map(plan.validation.is_due, steps[1:])) if plan.validation else 0)
    scored_tokens = scorings * _tokens(evaluation.dev) + _tokens(evaluation.test_only)
    forward_share = model.config.num_hidden_layers / model.layer_passes
    scoring = scored_tokens * timing.seconds_per_token + timing.first_seconds
    parts = {
        "starting": preparing + timing.start_seconds,
        "training": tokens * timing.seconds_per_token,
        "scoring": scoring * forward_share if scored_tokens else 0.0,
    }
    figures = {
        "steps": len(steps),
        "tokens": tokens,
        "tokens_per_second": 1 / timing.seconds_per_token,
        "operations": operations,
        "memory": _peak_memory(devices.kind),
        "seconds": sum(parts.values()),
    }
    if options.price_per_hour is not None:
        figures["price"] = options.price_per_hour * figures["seconds"] / 3600
    if devices.is_chief:
        print(*_report(figures, parts), sep="\n")
    return figures


def _tokens(splits: Sequence[Split]) -> int:
    return sum(len(example) for split in splits for example in split.examples)


def _time_steps(
    step: TrainingStep, pipeline: InputPipeline, devices: Devices, steps: range, steps_per_call: int
) -> _Timing:
    # The first call with each shape also compiles, so it is timed apart. Each has tokens, seconds.
    firsts: list[tuple[int, float]] = []
    step_seconds: list[float] = []
    num_tokens, seen = 0, set[object]()
    # A run of few steps goes round again, until enough have been timed.
    numbers = (n for _ in range(_MIN_STEPS + 1) for n in steps)
    started = time.monotonic()
    for call in in_parts(pipeline.ahead(numbers, steps_per_call), steps_per_call):
        step(call, steps.start)
        now = time.monotonic()
        tokens, seconds, started = sum(map(pipeline.num_tokens, call)), now - started, now
        shapes: set[object] = {None}
        if pipeline.compiles:
            shapes = {share["token_ids"].shape[1:] for shares in call for share in shares}
        if shapes <= seen:
            num_tokens += tokens
            step_seconds += [seconds / len(call)] * len(call)
        else:
            firsts.append((tokens, seconds))
            seen |= shapes
        is_enough = _is_enough(step_seconds, len(steps))
        if devices.all_have(is_enough) and is_enough:
            break
    seconds_per_token = sum(step_seconds) / num_tokens
    extras = [max(0.0, seconds - tokens * seconds_per_token) for tokens, seconds in firsts]
    num_unseen = max(0, len(pipeline.bucket_plan.buckets) - len(seen))
    return _Timing(sum(extras) + num_unseen * min(extras), extras[0], seconds_per_token)


def _is_enough(step_seconds: Sequence[float], num_steps: int) -> bool:
    seconds = sum(step_seconds)
    if len(step_seconds) < _MIN_STEPS or seconds < _MIN_SECONDS:
        return False
    return len(step_seconds) >= _TIMED_SHARE * num_steps or seconds >= _MAX_SECONDS


def example_flops(model: TaskModel, example: Example) -> int:
    weights = np.ones(len(example.targets)) if example.weights is None else example.weights
    return model.training_flops(example.lengths or [len(example)], int(np.count_nonzero(weights)))


def _peak_memory(kind: str) -> int:
    """Returns the most bytes used so far on one device of this kind, or 0 if that is not known."""
    if kind != "CPU":
        try:
            return int(tf.config.experimental.get_memory_info(f"{kind}:0")["peak"])
        except (ValueError, tf.errors.OpError):
            return 0
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _report(figures: dict[str, float], parts: dict[str, float]) -> list[str]:
    split = ", ".join(f"{name} {duration(seconds)}" for name, seconds in parts.items())
    memory = figures["memory"]
    lines = {
        "steps": f"{figures['steps']:,}",
        "tokens": f"{figures['tokens']:,.0f}, at {figures['tokens_per_second']:,.0f} a second",
        "operations": f"{figures['operations']:.2e}",
        "memory": f"{memory / 1e9:.1f} GB" if memory else "not known for this device",
        "time": f"{duration(figures['seconds'])} ({split})",
    }
    if "price" in figures:
        lines["price"] = f"{figures['price']:,.2f}"
    return format_table(lines.items())
