import os

import pytest

from core import parallel


@pytest.mark.parametrize(
    ("cpu_max", "cores"),
    [(None, 32), ("max 100000", 32), ("150000 100000", 2), ("5000 100000", 1), ("6400 100", 32)],
)
def test_a_containers_cpu_quota_limits_the_cores(tmp_path, monkeypatch, cpu_max, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(parallel, "_CPU_QUOTA_FILE", tmp_path / "cpu.max")
    if cpu_max:
        (tmp_path / "cpu.max").write_text(f"{cpu_max}\n")
    assert parallel.available_cores() == cores
