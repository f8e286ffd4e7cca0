"""Compiles a training command's step with XLA's GPU compiler, on a machine that needs no card.

scripts/setup gpu
python -m benchmarks.gpu --card=T4 run_classifier --flagfile=recipes/mrpc.flags --data_dir=MRPC
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu.cards import CARDS
from cli.console import import_tensorflow_quietly

_ROOT = Path(__file__).parents[2]
JAX_PYTHON = _ROOT / ".venv-gpu/bin/python"
_PROGRAMS = ("pass", "largest", "update", "prediction")


def compiled_costs(card: str, precision: str, programs: Sequence[bytes]) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(programs))]
        for path, hlo in zip(paths, programs, strict=True):
            path.write_bytes(hlo)
        line = [JAX_PYTHON, "-m", "benchmarks.gpu.compiler", card, precision, *paths]
        done = subprocess.run(list(map(str, line)), cwd=_ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stderr}\nerror: the step does not compile for the {card}.")
    return list(json.loads(done.stdout))


def main(line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--card", choices=CARDS, default="H100")
    parser.add_argument("--programs", default=",".join(_PROGRAMS), help="those to compile")
    parser.add_argument("--bundle", help="a file to write, for benchmarks/gpu/replay.py")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="with its flags")
    arguments = parser.parse_args(line)
    names = list(filter(None, arguments.programs.split(",")))
    if not set(names) <= set(_PROGRAMS):
        parser.error(f"--programs takes some of {','.join(_PROGRAMS)}, not {arguments.programs}")
    if arguments.command[:1] in ([], ["pretrain"]):
        parser.error("name a training script and its flags, such as run_pretraining")
    if arguments.bundle and not Path(arguments.bundle).parent.is_dir():
        parser.error(f"--bundle: there is no folder {Path(arguments.bundle).parent}")
    if names and not JAX_PYTHON.exists():
        parser.error("XLA's GPU compiler is not installed. Run: scripts/setup gpu")

    # The reference results must be a CPU's, on a machine with a card too.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import_tensorflow_quietly()
    from benchmarks.gpu.bundle import write_bundle
    from benchmarks.gpu.capture import build_step

    card = CARDS[arguments.card]
    step = build_step(arguments.command, card)
    precision = step.model.compute_dtype
    if step.model.embedding_cache_shape and len(step.passes["token_ids"]) > 1:
        print("Times leave out the forward passes that fill this step's cache of vectors.")
    if arguments.bundle:
        in_float32 = build_step([*arguments.command, "--precision=float32"], card)
        expected = in_float32.results_on_the_cpu(step.check_batch)
        write_bundle(arguments.bundle, step, expected, arguments.card)
    if not names:
        return 0

    found = compiled_costs(arguments.card, precision, [step.program(name).hlo for name in names])
    costs = dict(zip(names, found, strict=True))
    num_passes, rows, length = step.passes["token_ids"].shape
    print(
        f"{arguments.card}, {precision}. A step is {num_passes} × {rows} rows of {length} tokens."
    )
    print(
        f"{'':<11}{'kernels':>8}{'temporary GB':>14}{'GB moved':>10}{'TFLOP':>8}{'modelled ms':>13}"
    )
    for name, each in costs.items():
        print(
            f"{name:<11}{each['kernels']:>8}{each['temporary_bytes'] / 1e9:>14.2f}"
            f"{each['bytes_moved'] / 1e9:>10.2f}{each['flops'] / 1e12:>8.2f}"
            f"{each['modelled_seconds'] * 1e3:>13.2f}"
        )
    variables = sum(4 * math.prod(each.shape) for each in step.variables.values())
    needed = variables + max(each["temporary_bytes"] for each in found)
    print(f"Memory: {needed / 1e9:.1f} of {card.usable_bytes / 1e9:.1f} GB, with the variables.")
    if {"pass", "update"} <= costs.keys():
        seconds = (
            num_passes * costs["pass"]["modelled_seconds"] + costs["update"]["modelled_seconds"]
        )
        share = step.flops() / seconds / (card.teraflops[precision] * 1e12)
        print(f"Modelled, not measured: {seconds * 1e3:.1f} ms a step, {share:.0%} of the peak.")
    return 0 if needed <= card.usable_bytes else 1


if __name__ == "__main__":
    sys.exit(main())
