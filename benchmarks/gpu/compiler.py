"""Compiles XLA programs for a card that need not be there, and prints each one's costs as JSON.

It runs in JAX's environment: python -m benchmarks.gpu.compiler CARD PRECISION FILE...
"""

import json
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.gpu.cards import CARDS, Card
from benchmarks.gpu.replay import stablehlo

# Autotuning needs the card, and so do Triton's matrix products.
_XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
_NO_KERNEL = {
    "parameter",
    "constant",
    "bitcast",
    "tuple",
    "get-tuple-element",
    "while",
    "conditional",
}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")


class Kernel(NamedTuple):
    name: str
    num_bytes: int
    flops: int


def kernels(hlo: str) -> Iterator[Kernel]:
    """Yields a compiled module's kernels, a loop's once. The bytes are operands and results."""
    inner = set(re.findall(r"(?:calls|to_apply)=%([\w.-]+)", hlo))
    for name, body in re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", hlo, re.M | re.S):
        if name in inner:
            continue
        shapes: dict[str, list[tuple[str, list[int]]]] = {}
        for match in filter(None, map(_INSTRUCTION.match, body.splitlines())):
            result, shape, operation, operand_list, settings = match.groups()
            # A library call's last result is its scratch space, of type s8.
            arrays = (each for each in _ARRAY.findall(shape) if each[0] != "s8")
            shapes[result] = [(kind, json.loads(f"[{sizes}]")) for kind, sizes in arrays]
            if operation in _NO_KERNEL:
                continue
            operands = re.findall(r"%([\w.-]+)", operand_list)
            touched = [array for each in (result, *operands) for array in shapes[each]]
            flops = 0
            if summed := re.search(r'"lhs_contracting_dimensions":\["(\d+)"', settings):
                depth = shapes[operands[0]][0][1][int(summed[1])]
                flops = 2 * depth * math.prod(shapes[result][0][1])
            yield Kernel(result, sum(_num_bytes(*array) for array in touched), flops)


def _num_bytes(kind: str, sizes: list[int]) -> int:
    bits = 8 if kind == "pred" else int(re.sub(r"\D", "", kind))
    return math.prod(sizes) * bits // 8


def compile_for(card: Card, hlo: bytes) -> Any:
    os.environ.update(JAX_PLATFORMS="cpu", XLA_FLAGS=_XLA_FLAGS)
    import jax
    from jax.experimental import topologies
    from jax.interpreters.mlir import ir, make_ir_context
    from jaxlib import xla_client

    jax.devices()  # Registers the CUDA plugin.
    config = card.target_config()
    [device] = topologies.get_topology_desc(
        "card", "cuda", target_config=config, topology="1x1x1"
    ).devices
    options = xla_client.CompileOptions()
    with make_ir_context():
        module = ir.Module.parse(stablehlo(hlo))
        return device.client.compile(module, xla_client.DeviceList((device,)), options)


def costs(card: Card, precision: str, executable: Any) -> dict[str, float]:
    memory = executable.get_compiled_memory_stats()
    found = list(kernels(executable.hlo_modules()[0].to_string()))
    seconds = [card.modelled_seconds(each.flops, each.num_bytes, precision) for each in found]
    return {
        "kernels": len(found),
        "temporary_bytes": memory.temp_size_in_bytes,
        "bytes_moved": sum(each.num_bytes for each in found),
        "flops": sum(each.flops for each in found),
        "modelled_seconds": sum(seconds),
    }


if __name__ == "__main__":
    card_name, precision, *paths = sys.argv[1:]
    card = CARDS[card_name]
    executables = (compile_for(card, Path(path).read_bytes()) for path in paths)
    print(json.dumps([costs(card, precision, each) for each in executables]))
