import itertools
import json
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import tensorflow as tf

import bertkit
from apps.pretrain import budget, chain
from apps.pretrain import run as pretrain
from core.files import fingerprint_of_items
from core.invocation import Invocation, execute
from devices import replicas
from tests.support import corpus, read_weights, refusal, snapshot, write
from training.run_folder import RunFolder

START_SECONDS = 20


class Machine:
    """Prepares text for real. Training is made up, and takes time on a clock of its own."""

    def __init__(self, operations_a_second=1e9):
        self.now, self.step, self.runs = 0.0, 0, []
        self.operations_a_second = operations_a_second
        self.slowdown, self.fails_at, self.seconds_to_prepare = 1.0, None, 5

    def time(self):
        return self.now

    def execute(self, command, options):
        self.runs.append((command.name, options))
        if len(self.runs) == self.fails_at:
            raise KeyboardInterrupt
        if command.name != "run_pretraining":
            self.now += self.seconds_to_prepare
            return execute(command, options)
        operations = 1e10 * options.train_batch_size / 16
        step_seconds = operations / self.operations_a_second
        self.now += START_SECONDS
        if options.dry_run:
            steps = options.num_train_steps
            figures = {"steps": steps, "tokens": steps, "operations": steps * operations}
            seconds = START_SECONDS + steps * step_seconds
            return figures | {"tokens_per_second": 1 / step_seconds, "seconds": seconds}
        last = options.stop_at_step or options.num_train_steps
        self.now += (last - self.step) * step_seconds * self.slowdown
        self.step = last
        write(Path(options.output_dir, f"model.ckpt-{last}.index"), "")
        return {"masked_lm_loss": 2.5, "global_step": last}

    def options_of(self, name):
        return [options for command, options in self.runs if command == name]


@pytest.fixture
def machine(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(chain, "time", machine)
    monkeypatch.setattr(
        Invocation, "run", lambda call: machine.execute(call.command, call.options())
    )
    monkeypatch.setattr(chain.stopwatch, "seconds", lambda: 0.0)
    monkeypatch.setattr(pretrain, "show_filled_masks", lambda *_: None)
    return machine


@pytest.fixture
def documents(tmp_path):
    for number in range(30):
        write(tmp_path / f"documents/{number}.txt", corpus(10, number).replace(" .", ". "))
    return tmp_path / "documents"


@pytest.fixture
def flags(toys, tmp_path):
    return {"output_dir": tmp_path / "run, [1]", "vocab_file": toys / "vocab.txt", "num_workers": 1}


@pytest.mark.parametrize("slowdown", [0.7, 1, 1.5])
def test_it_ends_on_time_though_the_speed_is_not_what_was_timed(
    machine, documents, flags, slowdown
):
    machine.slowdown = slowdown
    bertkit.run("pretrain", documents, **flags, hours=0.5)
    assert machine.now == pytest.approx(1800, rel=0.02)
    last = machine.options_of("run_pretraining")[-1]
    assert last.recipe == "quick" and last.stop_at_step is None


def test_a_short_run_is_not_cut_into_parts():
    calls = []

    def train(total, stop):
        calls.append((total, stop))
        return chain.Finished({}, 0)

    chain.train_for(120, chain.Speed(20, 0.5), 10_000, train)
    assert calls == [(200, None)]


def test_little_text_ends_the_run_early(machine, documents, flags, caplog):
    machine.operations_a_second = 1e12
    bertkit.run("pretrain", documents, **flags)
    assert machine.now < 200 and "little text" in caplog.text


def test_it_goes_on_where_it_stopped_and_refuses_another_job(machine, documents, flags):
    flags |= {"hours": 0.5}
    machine.fails_at = 6  # The second part of the training.
    with pytest.raises(KeyboardInterrupt):
        bertkit.run("pretrain", documents, **flags)
    stopped = machine.runs[-1]
    scores = bertkit.run("pretrain", documents, **flags)
    assert machine.runs[6] == stopped and len(machine.runs) == 8
    assert machine.now == pytest.approx(1800, rel=0.02)

    again = bertkit.run("pretrain", documents, **flags, gradient_accumulation_steps=2)
    assert again == scores and len(machine.runs) == 8
    assert "differs in --hours" in refusal("pretrain", documents, **flags | {"hours": 2})
    write(documents / "0.txt", (documents / "0.txt").read_text().replace("very", "VERY"))
    assert "differs in the text" in refusal("pretrain", documents, **flags)


def test_a_job_of_0_1_goes_on_and_is_known_by_content_from_then(machine, documents, flags):
    flags |= {"hours": 0.1, "dynamic_masking": False}
    scores = bertkit.run("pretrain", documents, **flags)
    state_file = flags["output_dir"] / "pretrain.json"
    state = json.loads(state_file.read_text())
    sizes = (path.stat().st_size for path in sorted(documents.iterdir()))
    old = state["job"] | {"the text": fingerprint_of_items(sizes), "--dynamic_masking": "false"}
    write(state_file, json.dumps(state | {"job": old}))
    assert bertkit.run("pretrain", documents, **flags) == scores
    assert json.loads(state_file.read_text()) == state


def test_an_accelerator_is_reached_first_and_timed_as_it_will_train(
    machine, documents, flags, monkeypatch
):
    assert "in a bucket" in refusal("pretrain", documents, **flags, use_tpu=True, tpu_name="far")
    assert not machine.runs
    monkeypatch.setattr(
        replicas, "choose_strategy", lambda _: (tf.distribute.get_strategy(), "GPU")
    )
    monkeypatch.setattr(budget, "MAX_EPOCHS", 4000)
    bertkit.run("pretrain", documents, **flags, hours=0.5)
    runs = machine.options_of("run_pretraining")
    assert {(each.dry_run, each.xla) for each in runs} == {(True, "on"), (False, "on")}


@pytest.mark.parametrize(
    ("kind", "feature", "typed", "expected"),
    [
        ("CPU", "avx512_bf16", {}, "bfloat16"),
        ("CPU", "amx_bf16", {}, "bfloat16"),
        ("CPU", "amx_bf16", {"precision": "float32"}, "float32"),
        ("CPU", "avx2", {}, "float32"),
        ("GPU", "amx_bf16", {}, "float32"),
    ],
)
def test_a_cpu_that_has_bfloat16_is_timed_and_trains_in_it(
    machine, documents, flags, monkeypatch, kind, feature, typed, expected
):
    monkeypatch.setattr(replicas, "choose_strategy", lambda _: (tf.distribute.get_strategy(), kind))
    monkeypatch.setattr(replicas, "_cpu_features", lambda: {"sse2", feature})
    bertkit.run("pretrain", documents, **flags, **typed, hours=0.1)
    runs = machine.options_of("run_pretraining")
    found = {(each.dry_run, each.precision) for each in runs}
    assert found == {(True, expected), (False, expected)}


@pytest.mark.parametrize(
    ("mended", "times_prepared"),
    [({"train_batch_size": 4}, 1), ({"hours": 0.2}, 1), ({"max_seq_length": 16}, 2)],
)
def test_a_flag_can_be_put_right_until_there_is_a_checkpoint(
    machine, documents, flags, mended, times_prepared
):
    machine.fails_at = 5  # The first part of the training.
    with pytest.raises(KeyboardInterrupt):
        bertkit.run("pretrain", documents, **flags, hours=0.5)
    bertkit.run("pretrain", documents, **flags | {"hours": 0.5} | mended)
    assert len(machine.options_of("prepare-corpus")) == times_prepared
    assert sum(each.dry_run for each in machine.options_of("run_pretraining")) == 2


def test_preparing_that_takes_all_the_time_is_kept_for_a_longer_try(machine, documents, flags):
    machine.seconds_to_prepare = 1500
    assert "more --hours" in refusal("pretrain", documents, **flags, hours=1)
    bertkit.run("pretrain", documents, **flags, hours=2)
    assert machine.now == pytest.approx(7200, rel=0.02)


def test_it_goes_on_with_fewer_processes(machine, documents, flags):
    scores = bertkit.run("pretrain", documents, **flags | {"num_workers": 4}, hours=0.1)
    assert bertkit.run("pretrain", documents, **flags, hours=0.1) == scores
    assert len(machine.options_of("prepare-corpus")) == 1


def test_a_flag_without_a_value_stands_for_none(machine, documents, flags):
    bertkit.run("pretrain", documents, "--max_seq_length=", "--vocab_size=", **flags, hours=0.1)
    assert machine.options_of("create_pretraining_data")[0].max_seq_length == 128


def test_several_workers_and_a_second_start_are_refused(machine, documents, flags, monkeypatch):
    with RunFolder(str(flags["output_dir"] / "data")).claimed(is_chief=True):
        assert "in use by another run" in refusal("pretrain", documents, **flags)
    cluster = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(cluster))
    assert "for one machine" in refusal("pretrain", documents, **flags)
    assert not machine.runs


def test_a_typed_flag_reaches_the_commands_that_take_it(machine, documents, flags):
    explicit = {
        "encoding": "latin-1",
        "max_seq_length": 16,
        "train_batch_size": 3,
        "objective": "ltr",
    }
    bertkit.run(
        "pretrain", documents, "--nodynamic_masking", **flags, **explicit, num_train_steps=7
    )
    [preparing], records = map(machine.options_of, ("prepare-corpus", "create_pretraining_data"))
    assert preparing.encoding == "latin-1"
    found = {(each.encoding, each.max_seq_length, each.objective) for each in records}
    assert found == {(None, 16, "mlm")}
    last = machine.options_of("run_pretraining")[-1]
    assert (last.train_batch_size, last.objective, last.num_train_steps) == (3, "ltr", 7)
    assert not last.uses_dynamic_masking


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["--hour=2"], "Did you mean: hours"),
        (["--train_batch_size", "0"], "must be at least 1"),
        (["--stop_at_step=3"], "for `bertkit pretrain` to set"),
        (["--train_batch_size=many"], "train_batch_size"),
        (["--vocab_size=100"], "for a new vocabulary"),
        (["--bert_config_file=bsae"], "bsae: no such file"),
        (["--max_seq_length=1024"], "the model's 512 positions"),
        (["absent"], "no file matches"),
    ],
)
def test_a_mistake_is_named_before_any_work(machine, documents, flags, arguments, fragment):
    assert fragment in refusal("pretrain", documents, *arguments, **flags)
    assert not machine.runs


def test_it_writes_neither_into_its_text_nor_over_a_model(machine, documents, pretrained):
    assert "which is read" in refusal("pretrain", documents, output_dir=documents / "run")
    before = snapshot(pretrained)
    assert "holds a model" in refusal("pretrain", documents, output_dir=pretrained)
    assert snapshot(pretrained) == before and not machine.runs


def test_it_does_not_overwrite_a_data_folder_of_the_users(machine, documents, tmp_path):
    own = Path(write(tmp_path / "data/train.txt", "EU B-ORG"))
    assert "might be overwritten" in refusal("pretrain", documents, output_dir=tmp_path)
    assert own.read_text() == "EU B-ORG"


def test_more_arithmetic_and_more_text_buy_a_larger_model():
    def size(operations, text_tokens):
        config = budget.choose(budget.ComputeBudget(operations, text_tokens, 128), 30_000).config
        return config.num_hidden_layers, config.hidden_size

    by_operations = [size(10.0**power, 10**10) for power in range(12, 21, 2)]
    assert by_operations[0] == (2, 128) and by_operations[-1] == (24, 1024)
    assert all(a < b for a, b in itertools.pairwise(by_operations))
    assert size(1e20, 10**4) == (2, 128)


@pytest.mark.slow
def test_raw_text_becomes_a_model_that_other_text_adapts(tmp_path, documents, caplog):
    for name in list(topics)[:12]:
        write(tmp_path / f"manual/{name}.txt", topics[name])
    first, second = tmp_path / "first", tmp_path / "second"
    small = {"num_train_steps": 8, "max_seq_length": 32, "num_workers": 1}
    bertkit.run("pretrain", tmp_path / "manual", **small, vocab_size=500, output_dir=first)
    assert "$ bertkit build-vocab" in caplog.text and "The model says: " in caplog.text
    assert len(bertkit.load(first).tokenizer.vocab) == 500

    bertkit.run("pretrain", documents, **small, init_checkpoint=first, output_dir=second)
    assert json.loads((second / "bertkit.json").read_text())["run"]["start"]["name"] == "first"
    assert (second / "vocab.txt").read_text() == (first / "vocab.txt").read_text()
    assert read_weights(second)["global_step"] == 8
