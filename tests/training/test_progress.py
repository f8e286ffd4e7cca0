from types import SimpleNamespace

from core import progress


def test_the_time_left_forgets_a_slow_start(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0
    with progress.Progress("Training", 100, "steps") as shown:
        for step in range(1, 41):
            now += 60 if step <= 2 else 1
            shown.update(step)
    assert caplog.messages[-1] == "Training: 32/100 steps, 01:08 left"
