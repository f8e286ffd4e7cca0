"""Checks bertkit on your GPU or TPU in a few minutes, and prints its speed there.

    python -m benchmarks.accelerator --peak_tflops=989 --precision=bfloat16
    python -m benchmarks.accelerator --peak_tflops=197 --precision=bfloat16 --use_tpu

It needs no data and no network. Each run is a process of its own, since a TPU admits only one.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_WORDS = [f"w{number}" for number in range(30_000)]
_NO_ACCELERATOR = {"CUDA_VISIBLE_DEVICES": "-1", "TPU_LOAD_LIBRARY": "0"}
_STEPS = 20
# TF32 and a TPU's products keep about three digits.
_LOSS_TOLERANCE = 0.01
_RUN = """
import json, sys, bertkit
from cli.console import import_tensorflow_quietly
import_tensorflow_quietly()
for command, flags in json.loads(sys.argv[1]):
    scores = bertkit.run(command, **flags)
print(json.dumps(scores))
"""

Flags = dict[str, Any]


class RunError(Exception):
    pass


def run(*commands: tuple[str, Flags], on_cpu: bool = False) -> dict[str, float]:
    """The scores of the last command."""
    line = [sys.executable, "-c", _RUN, json.dumps(commands, default=str)]
    environment = os.environ | (_NO_ACCELERATOR if on_cpu else {})
    done = subprocess.run(line, stdout=subprocess.PIPE, text=True, env=environment)
    if done.returncode:
        raise RunError(f"{commands[-1][0]} failed; its message is above")
    return dict(json.loads(done.stdout.splitlines()[-1]))


class Checks:
    """Each returns whether it passed, and what it found."""

    def __init__(self, folder: Path, arguments: argparse.Namespace) -> None:
        self._folder, self._arguments = folder, arguments
        self._input = {"input_file": folder / "records", "vocab_file": folder / "vocab.txt"}
        self._losses: dict[str, float] = {}
        _write_inputs(folder)
        records = {"input_file": folder / "text.txt", "output_file": folder / "records"}
        # One start for all, since random weights depend on the device.
        new: Flags = {"init_checkpoint": None, "bert_config_file": folder / "config.json"}
        start = self._training("start", **new, num_train_steps=1, do_eval=False)
        making = "create_pretraining_data", self._input | records | {"dupe_factor": 1}
        self._cpu_loss = run(making, start, self._training("cpu"), on_cpu=True)["loss"]

    def agreement(self) -> tuple[bool, str]:
        loss = self._losses["whole"] = run(self._training("whole", on_device=True))["loss"]
        is_close = abs(loss - self._cpu_loss) <= _LOSS_TOLERANCE
        return (
            is_close,
            f"loss {loss:.5f} after {_STEPS} steps; on the CPU {self._cpu_loss:.5f}",
        )

    def resuming(self) -> tuple[bool, str]:
        first = self._training("resumed", on_device=True, stop_at_step=_STEPS // 2, do_eval=False)
        loss = run(first, self._training("resumed", on_device=True))["loss"]
        difference = abs(loss - self._losses.get("whole", self._cpu_loss))
        return difference <= _LOSS_TOLERANCE, f"the loss differs by {difference:.1g}"

    def export(self) -> tuple[bool, str]:
        target = {"format": "saved_model", "output_dir": self._folder / "export"}
        run(("export", {"model": self._folder / "whole", **target}))
        return True, "the SavedModel gives its model's outputs"

    def speed(self) -> tuple[bool, str]:
        arguments = self._arguments
        flags = {"init_checkpoint": None, "bert_config_file": arguments.size, "dry_run": True}
        flags |= {"train_batch_size": arguments.batch_size, "precision": arguments.precision}
        flags |= {"num_train_steps": arguments.steps, "do_eval": False, "xla": arguments.xla}
        figures = run(self._training("speed", on_device=True, **flags))
        speed = figures["tokens_per_second"]
        teraflops = figures["operations"] / figures["tokens"] * speed / 1e12
        found = f"{speed:,.0f} tokens a second, {teraflops:.3g} TFLOP/s"
        if arguments.peak_tflops:
            found += f", {teraflops / arguments.peak_tflops:.0%} of the peak"
        return True, f"pre-training {arguments.size} in {arguments.precision}: {found}"

    def _training(self, name: str, on_device: bool = False, **more: Any) -> tuple[str, Flags]:
        flags = {
            "init_checkpoint": self._folder / "start",
            "output_dir": self._folder / name,
            "use_tpu": on_device and self._arguments.use_tpu,
            "do_train": True,
            "do_eval": True,
            "max_eval_steps": 4,
            "train_batch_size": 8,
            "learning_rate": 1e-3,
            "num_train_steps": _STEPS,
            "num_warmup_steps": 0,
        }
        return "run_pretraining", self._input | flags | more


def _write_inputs(folder: Path) -> None:
    """Made-up words with a language's frequencies, their vocabulary, and a small config."""
    rng, frequencies = random.Random(0), [1 / rank for rank in range(1, len(_WORDS) + 1)]
    words = iter(rng.choices(_WORDS, frequencies, k=200 * 30 * 20))
    documents = (
        "".join(" ".join(next(words) for _ in range(20)) + "\n" for _ in range(30))
        for _ in range(200)
    )
    (folder / "text.txt").write_text("\n".join(documents))
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join(special + _WORDS) + "\n")
    # Without dropout, whose masks depend on how a device packs its rows.
    config = {"vocab_size": len(special + _WORDS), "hidden_size": 64, "intermediate_size": 256}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    (folder / "config.json").write_text(json.dumps(config))


def _outcome(check: Callable[[], tuple[bool, str]]) -> tuple[bool, str]:
    try:
        return check()
    except RunError as error:
        return False, str(error)


def main(line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--use_tpu", action="store_true")
    parser.add_argument("--peak_tflops", type=float, help="of all the devices together")
    parser.add_argument("--precision", default="float32", help="for the speed")
    parser.add_argument("--size", default="base", help="the model that is timed")
    parser.add_argument("--batch_size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=5000, help="3%% of them are timed")
    parser.add_argument("--xla", default="auto")
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(Path(folder), parser.parse_args(line))
        each_check = checks.agreement, checks.resuming, checks.export, checks.speed
        outcomes = {check.__name__: _outcome(check) for check in each_check}
    for name, (has_passed, found) in outcomes.items():
        print(f"{name:<11}{'ok' if has_passed else 'FAILED':<8}{found}")
    return int(not all(has_passed for has_passed, _ in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
