"""The published facts about each card, and a rough model of a kernel's time on it."""

from typing import NamedTuple

_LAUNCH_SECONDS = 2e-6
# The shares of the nominal peaks that one large kernel reaches.
_MATRIX_EFFICIENCY, _MEMORY_EFFICIENCY = 0.76, 0.8
# CUDA's context, and what TensorFlow leaves to the driver.
_RESERVED_BYTES = 1.5 * 2**30


class Card(NamedTuple):
    capability: tuple[int, int]
    multiprocessors: int
    threads_a_multiprocessor: int
    shared_memory_kib: int
    clock_ghz: float
    l2_cache_mib: int
    memory_gib: float
    terabytes_a_second: float
    # The nominal rate of dense matrix products in each precision. float32 is TF32 where it can be.
    teraflops: dict[str, float]

    @property
    def usable_bytes(self) -> int:
        return int(self.memory_gib * 2**30 - _RESERVED_BYTES)

    def modelled_seconds(self, flops: float, num_bytes: float, precision: str) -> float:
        """Returns a launch, plus the longer of a kernel's arithmetic and its memory traffic."""
        arithmetic = flops / (_MATRIX_EFFICIENCY * self.teraflops[precision] * 1e12)
        traffic = num_bytes / (_MEMORY_EFFICIENCY * self.terabytes_a_second * 1e12)
        return _LAUNCH_SECONDS + max(arithmetic, traffic)

    def target_config(self) -> str:
        """Returns XLA's GpuTargetConfigProto, as text."""
        major, minor = self.capability
        facts = {
            "core_count": self.multiprocessors,
            "fpus_per_core": 128 if self.capability > (8, 0) else 64,
            "clock_rate_ghz": self.clock_ghz,
            "threads_per_core_limit": self.threads_a_multiprocessor,
            "threads_per_block_limit": 1024,
            "threads_per_warp": 32,
            "shared_memory_per_core": self.shared_memory_kib * 1024,
            "shared_memory_per_block": 48 * 1024,
            "shared_memory_per_block_optin": (self.shared_memory_kib - (major > 7)) * 1024,
            "registers_per_core_limit": 65536,
            "registers_per_block_limit": 65536,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 65535,
            "block_dim_limit_z": 65535,
            "l2_cache_size": self.l2_cache_mib * 2**20,
            "device_memory_size": int(self.memory_gib * 2**30),
            "memory_bandwidth": int(self.terabytes_a_second * 1e12),
        }
        fields = " ".join(f"{name}: {value}" for name, value in facts.items())
        capability = f"cuda_compute_capability {{ major: {major} minor: {minor} }}"
        return f'gpu_device_info {{ {fields} {capability} }} platform_name: "CUDA"'


def _rates(float32: float, bfloat16: float, float16: float) -> dict[str, float]:
    return {"float32": float32, "bfloat16": bfloat16, "float16": float16}


CARDS = {
    # It has no bfloat16 arithmetic, so XLA computes that in float32.
    "T4": Card((7, 5), 40, 1024, 64, 1.59, 4, 15, 0.32, _rates(8.1, 8.1, 65)),
    "L4": Card((8, 9), 58, 1536, 100, 2.04, 48, 22.5, 0.3, _rates(60, 121, 121)),
    "A100": Card((8, 0), 108, 2048, 164, 1.41, 40, 40, 1.555, _rates(156, 312, 312)),
    "H100": Card((9, 0), 132, 2048, 228, 1.98, 50, 79.6, 3.35, _rates(494, 989, 989)),
}
