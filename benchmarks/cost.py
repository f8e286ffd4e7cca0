"""Prints an estimate of what the paper's pre-training costs today: python -m benchmarks.cost"""

from modeling.config import BertConfig
from modeling.flops import TRAIN_FLOPS_FACTOR, layer_flops, masked_lm_flops
from reporting.text_tables import markdown

_BATCH_SIZE = 256
# The steps, the length and the masked tokens of each phase.
_PHASES = ((900_000, 128, 20), (100_000, 512, 77))

# Assumptions, all of them: dense bfloat16 operations a second at the maker's nominal peak, a
# round rental price in dollars an hour, and the share of the peak that training reaches.
_ACCELERATORS = {
    "NVIDIA A100": (312e12, 1.5),
    "NVIDIA H100 SXM": (989e12, 3.0),
    "TPU v5e": (197e12, 1.2),
    "TPU v6e": (918e12, 2.7),
}
_UTILISATION = 0.35


def pretraining_operations(config: BertConfig) -> int:
    """With every record at its full length."""
    total = 0
    for steps, length, num_masked in _PHASES:
        forward = config.num_hidden_layers * layer_flops(config, length)
        forward += masked_lm_flops(config, num_masked)
        total += steps * _BATCH_SIZE * TRAIN_FLOPS_FACTOR * forward
    return total


def table() -> list[str]:
    counts = {size: pretraining_operations(BertConfig.named(size)) for size in ("Base", "Large")}
    rows = []
    for name, (peak, price) in _ACCELERATORS.items():
        hours = (count / (peak * _UTILISATION) / 3600 for count in counts.values())
        costs = (f"{each:,.0f} h, ${each * price:,.0f}" for each in hours)
        rows.append([name, f"{peak / 1e12:.0f}", f"{price:.2f}", *costs])
    sizes = (f"{size}: {count:.1e} operations" for size, count in counts.items())
    return markdown(["One accelerator", "Peak TFLOP/s", "$ an hour", *sizes], rows)


if __name__ == "__main__":
    print(*table(), sep="\n")
