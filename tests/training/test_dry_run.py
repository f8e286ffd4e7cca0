import itertools
from types import SimpleNamespace

import pytest

import bertkit
from modeling.flops import layer_flops
from tests.support import DEEP_CONFIG, refusal, reviews, snapshot
from training import dry_run


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(dry_run, "_MIN_SECONDS", 0)


def test_it_counts_the_whole_run_and_writes_nothing(task_flags, toys, tmp_path, capsys):
    flags = task_flags["run_classifier"] | {"num_train_epochs": 2, "output_dir": tmp_path / "run"}
    flags |= {"bert_config_file": toys / "deep_config.json", "vocab_file": toys / "vocab.txt"}
    del flags["init_checkpoint"]
    figures = bertkit.run("run_classifier", **flags, dry_run=True, price_per_hour=7200)
    assert not any(tmp_path.iterdir())
    lengths = [len(text.split()) + 2 for text, _ in reviews(320)] * 2
    assert (figures["steps"], figures["tokens"]) == (40, pytest.approx(sum(lengths)))
    config = bertkit.BertConfig.from_dict(DEEP_CONFIG)
    forward = config.num_hidden_layers * sum(layer_flops(config, length) for length in lengths)
    assert figures["operations"] == pytest.approx(3 * forward)
    assert figures["price"] == pytest.approx(2 * figures["seconds"])
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["steps", "tokens", "operations", "memory", "time", "price"]


def test_it_counts_only_the_steps_that_are_left(pretraining_flags, pretrained):
    before = snapshot(pretrained)
    for last, left in ((6, 0), (7, 1)):
        flags = pretraining_flags | {"num_train_steps": last, "output_dir": pretrained}
        assert bertkit.run("run_pretraining", **flags, dry_run=True)["steps"] == left
    assert snapshot(pretrained) == before


@pytest.mark.parametrize(
    ("num_steps", "steps_per_call", "num_timed"),
    [(20, 1, 4), (200, 1, 6), (10**6, 1, 12), (1000, 10, 3)],
)
def test_a_longer_run_is_timed_for_longer_in_calls_of_the_real_size(
    monkeypatch, num_steps, steps_per_call, num_timed
):
    clock = itertools.count(step=10)
    monkeypatch.setattr(dry_run, "time", SimpleNamespace(monotonic=clock.__next__))
    pipeline = SimpleNamespace(
        ahead=lambda steps, _: ([] for _ in steps),
        num_tokens=lambda _: 100,
        compiles=False,
        bucket_plan=SimpleNamespace(buckets=[]),
    )
    devices = SimpleNamespace(all_have=lambda _: True)
    timing = dry_run._time_steps(
        lambda *_: None, pipeline, devices, range(num_steps), steps_per_call
    )
    assert timing.seconds_per_token == pytest.approx(0.1 / steps_per_call)
    # The clock is also read at the start, and after the first step, which traces.
    assert next(clock) == 10 * (num_timed + 2)


def test_it_needs_training_to_estimate(task_flags, tmp_path):
    flags = task_flags["run_ner"] | {"do_train": False, "output_dir": tmp_path}
    assert "needs --do_train" in refusal("run_ner", **flags, dry_run=True)
