"""Runs a bundle of `python -m benchmarks.gpu` wherever there is JAX: python replay.py BUNDLE

It compares a loss, its gradient and the update with those of TensorFlow on a CPU, and times the
step. Where PyTorch and transformers are installed, it times their step on the same examples. This
file needs nothing else of bertkit.
"""

import argparse
import collections
import importlib.util
import json
import math
import os
import re
import statistics
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

# The most relative difference from the CPU's float32. A GPU's float32 products are TF32.
_TOLERANCES = {"float32": 2e-3, "float16": 1e-2, "bfloat16": 2e-2}
# Single entries of the gradient and the update may be this much further off than a sum over all.
_ENTRY_FACTOR = 5
_SAMPLED_ENTRIES = 256
_ROUNDS, _STEPS_A_ROUND = 5, 4


def seeded_weight(name: str, shape: Sequence[int]) -> np.ndarray:
    """Returns values that depend on the name alone, so that a bundle holds no weights."""
    uniform = np.random.Generator(np.random.PCG64(zlib.crc32(name.encode()))).random(
        shape, np.float32
    )
    return (uniform - 0.5) * 0.07 + np.float32(name.endswith("gamma"))


def sampled(arrays: Iterable[Any]) -> np.ndarray:
    """Returns a row of each array's entries, the same ones for every array of its size."""
    rows = [
        values[np.random.RandomState(0).randint(len(values), size=_SAMPLED_ENTRIES)]
        for values in map(np.ravel, arrays)
    ]
    return np.array(rows)


def differences(found: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, float]:
    """Returns the relative differences between two results of `Replay.check`."""

    def relative(ours: Any, theirs: Any, floor: float = sys.float_info.min) -> float:
        error, size = np.linalg.norm(np.subtract(ours, theirs)), np.linalg.norm(theirs)
        return float(error) / max(float(size), floor)

    # A weight is judged together with its like in the other layers, so large gradients hide none.
    kinds = collections.defaultdict(list)
    for row, name in enumerate(expected["names"]):
        kinds[re.sub(r"\d", "", name)].append(row)
    pairs = [(found["gradients"][rows], expected["gradients"][rows]) for rows in kinds.values()]
    # A bias that a softmax ignores, such as SQuAD's, has only rounding error for a gradient.
    floor = 1e-4 * max(float(np.linalg.norm(theirs)) for _, theirs in pairs)
    # Adam's first change is the gradient's sign, which rounding decides where that is small.
    descents = (np.sum(each["changes"] * expected["gradients"]) for each in (found, expected))
    return {
        "loss": relative(found["loss"], expected["loss"]),
        "gradient_norm": relative(found["gradient_norm"], expected["gradient_norm"]),
        "gradient": float(np.max([relative(*pair, floor) for pair in pairs])),
        "update": relative(*descents),
    }


def stablehlo(hlo: bytes) -> str:
    """Converts TensorFlow's program to what JAX's compiler takes."""
    from jax.extend import mlir
    from jax.interpreters.mlir import ir, make_ir_context

    with make_ir_context():
        text = ir.Module.parse(mlir.hlo_to_stablehlo(hlo)).operation.get_asm(
            print_generic_op_form=True
        )
    # The compiler refuses the copies that are left. Converting to the same type serves as well.
    return text.replace('"mhlo.copy"', '"stablehlo.convert"')


def group(bundle: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    names = (name for name in bundle if name.startswith(f"{prefix}:"))
    return {name.partition(":")[2]: bundle[name] for name in names}


class Replay:
    """A bundle's programs and variables on JAX's first device."""

    def __init__(self, bundle: Mapping[str, np.ndarray]) -> None:
        import jax
        from jaxlib import xla_client

        jax.config.update("jax_enable_x64", True)  # The step's number is an int64.
        self.bundle, self.manifest = bundle, json.loads(str(bundle["manifest"]))
        self.device = device = jax.devices()[0]
        self._put = lambda arrays: jax.device_put(arrays, device)

        def compiled(name: str) -> Any:
            module = stablehlo(bundle[name].tobytes())
            return device.client.compile_and_load(module, [device], xla_client.CompileOptions())

        with ThreadPoolExecutor() as threads:
            names = self.manifest["programs"]
            self.executables = dict(zip(names, threads.map(compiled, names), strict=True))
        self.variables = {
            name: self._put(
                seeded_weight(name, shape) if is_weight else np.zeros(shape, np.float32)
            )
            for name, (shape, is_weight) in self.manifest["variables"].items()
        }
        self._passes = [self._arguments(f"pass_{n}") for n in range(self.manifest["num_passes"])]
        self._update = self._arguments("update")

    def check(self) -> dict[str, Any]:
        """Runs the pass as compiled for a few rows, and the update. Arrays have a row a weight."""

        def samples(suffix: str = "") -> np.ndarray:
            return sampled(self.variables[name + suffix] for name in self.bundle["expected:names"])

        scale = float(self.bundle["update:scale"])
        loss = float(self._run("check", self._arguments("check")))
        gradients, before = samples("/gradient"), samples()
        norm = float(self._run("update", self._update))
        return {
            "loss": loss / scale,
            "gradient_norm": norm,
            "gradients": gradients / scale,
            "changes": samples() - before,
        }

    def steps(self, count: int) -> None:
        for _ in range(count):
            for arguments in self._passes:
                self._run("pass", arguments)
            norm = self._run("update", self._update)
        if not math.isfinite(float(norm)):  # This also waits for the device.
            raise SystemExit("error: a timed step's gradient is not finite.")

    def _arguments(self, prefix: str) -> dict[str, Any]:
        return dict(self._put(group(self.bundle, prefix)))

    def _run(self, program: str, arguments: dict[str, Any]) -> Any:
        inputs, outputs = self.manifest["programs"][program]
        known = self.variables | arguments
        results = self.executables[program].execute([known[name] for name in inputs])
        self.variables |= {name: each for name, each in zip(outputs, results, strict=True) if name}
        return results[0]


def seconds_a_step(steps: Callable[[int], None], rounds: int) -> float:
    steps(2)  # Compiles, and warms up.
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        steps(_STEPS_A_ROUND)
        times.append((time.perf_counter() - started) / _STEPS_A_ROUND)
    return statistics.median(times)


def transformers_steps(
    bundle: Mapping[str, np.ndarray], device: str, compiles: bool
) -> Callable[[int], None]:
    """Returns its training step at its best: SDPA attention, autocast and fused AdamW."""
    import torch
    import transformers

    manifest = json.loads(str(bundle["manifest"]))
    precision = manifest["precision"]
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("error: PyTorch does not see the card, so transformers was not timed.")
    torch.set_float32_matmul_precision("high")
    config = transformers.BertConfig(**manifest["config"], attn_implementation="sdpa")
    model = getattr(transformers, manifest["peer"])(config).to(device).train()
    forward = torch.compile(model) if compiles else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    arrays = {name: torch.tensor(a, device=device) for name, a in group(bundle, "peer").items()}
    # Equal parts, so that one shape is compiled.
    size, num_passes = len(arrays["input_ids"]), manifest["num_passes"]
    num_parts = next(count for count in range(num_passes, size + 1) if size % count == 0)
    parts = [
        {name: each[n::num_parts].contiguous() for name, each in arrays.items()}
        for n in range(num_parts)
    ]

    def steps(count: int) -> None:
        for _ in range(count):
            for part in parts:
                with torch.autocast(device, getattr(torch, precision), precision != "float32"):
                    loss = forward(**part).loss / num_parts
                loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        norm.item()

    return steps


def main(line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("--rounds", type=int, default=_ROUNDS, help="the median counts")
    arguments = parser.parse_args(line)
    os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs memory too.
    if not os.path.isfile(arguments.bundle):
        parser.error(f"there is no file {arguments.bundle}")
    if not importlib.util.find_spec("jax"):
        parser.error("JAX is not installed. In a clone, run scripts/setup gpu, and use .venv-gpu")
    bundle = dict(np.load(arguments.bundle))
    replay = Replay(bundle)
    manifest, agrees = replay.manifest, True
    print(f"{replay.device.device_kind}, {manifest['precision']}")
    for name, off in differences(replay.check(), group(bundle, "expected")).items():
        factor = _ENTRY_FACTOR if name in ("gradient", "update") else 1
        limit = factor * _TOLERANCES[manifest["precision"]]
        is_close = off <= limit
        print(
            f"{name} is {off:.2%} from the CPU's, of {limit:.1%}: {'ok' if is_close else 'FAILED'}"
        )
        agrees &= is_close

    ours = seconds_a_step(replay.steps, arguments.rounds)
    teraflops = manifest["flops"] / ours / 1e12
    print(f"bertkit: {ours * 1e3:.1f} ms a step, {teraflops:.3g} TFLOP/s", flush=True)
    device = "cpu" if replay.device.platform == "cpu" else "cuda"
    if manifest["card"] in re.split(r"[ -]", replay.device.device_kind):
        peak = manifest["peak_teraflops"]
        print(f"That is {teraflops / peak:.1%} of a nominal peak of {peak} TFLOP/s.")
    del replay
    if manifest["peer"] and all(map(importlib.util.find_spec, ("torch", "transformers"))):
        for name, compiles in (("transformers", False), ("with torch.compile", True)):
            theirs = seconds_a_step(transformers_steps(bundle, device, compiles), arguments.rounds)
            print(
                f"{name}: {theirs * 1e3:.1f} ms; bertkit is {theirs / ours:.2f}× as fast",
                flush=True,
            )
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
