import sys

import pytest

from benchmarks import accelerator, cost, report, run, workloads
from bertkit import BertConfig
from tests.support import CONFIG


def test_ratios_are_taken_within_rounds_and_utilisation_against_the_best_product(tmp_path):
    def contestant(seconds, flops):
        return {"seconds": seconds, "flops": flops, "memory": 2e9, "setup": 1}

    result = {"title": "Work", "unit": "rows", "amounts": [8, 8, 8], "useful_operations": [1e9] * 3}
    result["contestants"] = {
        "bertkit": contestant([1, 2, 4], 1e9),
        "peer": contestant([3, 4, 4], 2e9),
    }
    _, _, ours, theirs, *_ = report.table([result])
    assert "| 4.0 (2.0 to 8.0) rows/s |  | 25% |" in ours and "| 2.00 (1.00 to 3.00) |" in theirs
    report.draw([result], tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size


def test_the_papers_cost_is_a_little_over_six_operations_a_weight_and_token():
    tokens, dense_weights = 256 * (900_000 * 128 + 100_000 * 512), 12 * 12 * 768**2
    ratio = sum(cost.flops_by_phase(BertConfig.named("base"))) / (6 * dense_weights * tokens)
    assert 1.05 < ratio < 1.15


def test_all_contestants_fine_tune_on_the_same_examples():
    class Inputs:
        num_rounds = 3

        def task(self, *_):
            return [{"token_ids": [n] * (5 + n % 60)} for n in range(1600)]

    job = workloads.fine_tuning("MRPC", 2, Inputs()).job
    shuffled, grouped = (
        [each["token_ids"][0] for examples in job[name] for each in examples]
        for name in ("rounds", "grouped_rounds")
    )
    assert sorted(shuffled) == sorted(grouped) and len(set(shuffled)) == 3 * 2 * 32


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_contestants_take_turns_on_a_toy(peers, tmp_path):
    example = {
        "token_ids": [4, 6, 5],
        "segment_ids": [0] * 3,
        "output_positions": [0, 1],
        "targets": [1, 9],
    }
    batch = [example | {"weights": [1, 1]}] * 32
    job = {"config": CONFIG, "precision": "float32", "num_steps": 2, "sample": batch}
    contestants = {"bertkit": "ours:train", "transformers": "peer_torch:train"}
    toy = workloads.Workload("Toy", "rows", [32, 32], contestants, job | {"rounds": [batch] * 2})
    measured = run._measure(toy, str(tmp_path))["contestants"]
    assert [len(measured[name]["seconds"]) for name in contestants] == [2, 2]


@pytest.mark.slow
def test_the_check_for_accelerators_passes_on_the_cpu(capsys):
    assert accelerator.main(["--size=tiny", "--batch_size=2", "--steps=2", "--peak_tflops=1"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines] == ["ok"] * 4
    assert lines[1].endswith("differs by 0") and lines[3].endswith("of the peak")
