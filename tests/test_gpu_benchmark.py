import re
import subprocess

import numpy as np
import pytest

from benchmarks.gpu import compiler, replay
from benchmarks.gpu.__main__ import JAX_PYTHON, compiled_costs, main
from benchmarks.gpu.capture import build_step
from benchmarks.gpu.cards import CARDS
from modeling.gpu_ops import GPU_OPS
from tests.support import write_config

needs_jax = pytest.mark.skipif(not JAX_PYTHON.exists(), reason="it needs: scripts/setup gpu")

HLO = """
%fused_add (a: bf16[4,2]) -> bf16[4,2] {
  %a = bf16[4,2]{1,0} parameter(0)
  ROOT %add = bf16[4,2]{1,0} add(%a, %a)
}

ENTRY %main (x: bf16[4,8], w: bf16[8,2]) -> f32[4,2] {
  %x = bf16[4,8]{1,0} parameter(0)
  %w = bf16[8,2]{1,0} parameter(1)
  %gemm = (bf16[4,2]{1,0}, s8[999]{0}) custom-call(%x, %w), c={"lhs_contracting_dimensions":["1"]}
  %product = bf16[4,2]{1,0} get-tuple-element(%gemm), index=0
  ROOT %sum = f32[4,2]{1,0} fusion(%product), kind=kLoop, calls=%fused_add
}
"""


def test_a_kernel_moves_its_operands_and_results():
    gemm = "gemm", 2 * (4 * 8 + 8 * 2 + 4 * 2), 2 * 4 * 8 * 2
    assert list(compiler.kernels(HLO)) == [gemm, ("sum", 4 * 2 * (2 + 4), 0)]


@pytest.mark.slow
@needs_jax
def test_a_step_compiles_for_a_gpu_and_its_replay_notices_faults(
    pretraining_flags, tmp_path, capsys
):
    config = write_config(tmp_path / "config.json", hidden_dropout_prob=0.1)
    flags = [
        f"--{name}={value}"
        for name, value in (pretraining_flags | {"bert_config_file": config}).items()
    ]
    path = tmp_path / "bundle.npz"
    assert (
        main(["--programs=pass,largest,update", f"--bundle={path}", "run_pretraining", *flags]) == 0
    )
    assert "Modelled, not measured" in capsys.readouterr().out

    def replayed():
        return subprocess.run(
            [JAX_PYTHON, replay.__file__, path, "--rounds=1"], capture_output=True, text=True
        )

    right = replayed()
    assert (right.returncode, right.stdout.count(": ok")) == (0, 4)
    bundle = dict(np.load(path))
    ids = bundle["check:batch.sequence_ids"]
    # The loss counts twice, each token sees only itself, and the update goes uphill.
    alone = np.arange(1, ids.size + 1, dtype=ids.dtype).reshape(ids.shape)
    for name, value, figure in (
        ("check:factors.masked_lm", 2 * bundle["check:factors.masked_lm"], "loss"),
        ("check:batch.sequence_ids", alone, "gradient"),
        ("update:rate", -bundle["update:rate"], "update"),
    ):
        np.savez(path, **bundle | {name: value})
        wrong = replayed()
        assert wrong.returncode == 1 and re.search(rf"^{figure} is .*FAILED", wrong.stdout, re.M)


@pytest.mark.parametrize("fault", [0.0, 0.5, np.nan])
def test_a_fault_in_a_small_gradient_is_not_hidden_by_large_ones(fault):
    gradients = np.array([[1e-3], [1e-3], [0.0], [1.0]])
    names = ["layer_0/query", "layer_1/query", "layer_1/key_bias", "layer_1/value"]
    expected = {"loss": 2, "gradient_norm": 1, "gradients": gradients, "changes": -gradients}
    found = expected | {"gradients": gradients * [[1 + fault], [1 + fault], [1], [1]]}
    off = replay.differences(found, expected | {"names": names})
    assert off.pop("gradient") == pytest.approx(fault, nan_ok=True)
    assert set(off.values()) == {0}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (["--programs=passes", "run_ner"], "--programs takes"),
        ([], "name a training script"),
        (["--bundle=no/such/folder.npz", "run_ner"], "there is no folder"),
    ],
)
def test_a_wrong_line_is_refused_before_any_work(line, cause, capsys):
    with pytest.raises(SystemExit):
        main(line)
    assert cause in capsys.readouterr().err


@pytest.mark.slow
@needs_jax
def test_each_gpu_form_saves_bytes(pretraining_flags, tmp_path, monkeypatch):
    config = write_config(
        tmp_path / "config.json",
        num_hidden_layers=2,
        hidden_size=256,
        num_attention_heads=4,
        intermediate_size=1024,
        vocab_size=5001,
        hidden_dropout_prob=0.1,
        attention_probs_dropout_prob=0.1,
    )
    changes = {"bert_config_file": config, "train_batch_size": 256, "precision": "bfloat16"}
    flags = [f"--{name}={value}" for name, value in (pretraining_flags | changes).items()]

    def program(without=None):
        with monkeypatch.context() as patch:
            patch.delitem(GPU_OPS, without, raising=False)
            return build_step(["run_pretraining", *flags], CARDS["H100"]).program("pass").hlo

    costs = compiled_costs("H100", "bfloat16", [program(), *map(program, list(GPU_OPS))])
    with_all, *without_one = (each["bytes_moved"] for each in costs)
    shares = {op.__name__: each / with_all for op, each in zip(GPU_OPS, without_one, strict=True)}
    assert min(shares.values()) > 1.005, shares
