import json

import pytest
import tensorflow as tf

import bertkit
from core.shared_options import ModelOptions
from runtime import devices, strategies
from runtime.evaluation import read_results
from tests.support import as_flags, finish, largest_difference, read_weights, start, write
from tests.workers import worker_environments
from training import step

SCRIPTS = ["run_pretraining", "run_classifier", "run_squad", "run_ner", "run_swag"]
TWO_DEVICES = """
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
"""


@pytest.fixture(scope="module")
def short_flags(task_flags, pretraining_flags):
    """A few steps of each script. An odd batch leaves the replicas unequal shares."""
    short = {"num_train_epochs": 0.1, "train_batch_size": 7, "learning_rate": 1e-4}
    flags = {script: each | short for script, each in task_flags.items()}
    return flags | {"run_pretraining": pretraining_flags | {"do_eval": True, "max_eval_steps": 3}}


@pytest.fixture(scope="module")
def alone(short_flags, tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")

    def folder_of(script):
        if not (root / script).exists():
            bertkit.run(script, **short_flags[script], output_dir=root / script)
        return root / script

    return folder_of


def assert_same_run(folder, expected):
    assert largest_difference(read_weights(folder), read_weights(expected)) < 1e-5
    results = read_results(expected / "eval_results.txt")
    assert read_results(folder / "eval_results.txt") == pytest.approx(results, abs=1e-4)


def all_but_first_slow(scripts):
    return [scripts[0], *(pytest.param(each, marks=pytest.mark.slow) for each in scripts[1:])]


@pytest.mark.parametrize("script", all_but_first_slow(SCRIPTS))
def test_two_replicas_equal_one(short_flags, alone, tmp_path, script):
    flags = short_flags[script] | {"distribution_strategy": "mirrored", "output_dir": tmp_path}
    assert "2 CPU replicas" in finish(start(script, prelude=TWO_DEVICES, **flags))
    assert_same_run(tmp_path, alone(script))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{"xla": "on"}, {"precision": "float16"}], ids=["xla", "float16"])
def test_two_replicas_compile_and_scale_their_loss(short_flags, alone, tmp_path, flags):
    flags = short_flags["run_pretraining"] | flags | {"distribution_strategy": "mirrored"}
    finish(start("run_pretraining", prelude=TWO_DEVICES, **flags, output_dir=tmp_path))
    found, expected = (read_results(f / "eval_results.txt") for f in (tmp_path, alone(SCRIPTS[0])))
    assert found["loss"] == pytest.approx(expected["loss"], rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS)
def test_two_workers_equal_one_process(short_flags, alone, tmp_path, script):
    workers = [
        start(script, env=env, **short_flags[script], output_dir=tmp_path)
        for env in worker_environments()
    ]
    chief, other = map(finish, workers)
    assert "eval_results.txt" in chief and "eval_results.txt" not in other
    assert_same_run(tmp_path, alone(script))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 9])
def test_any_number_of_rows_comes_back_in_order_from_two_replicas(trained, tmp_path, count):
    words = ["good", "bad", "bad"] * 3
    path = write(tmp_path / "test.csv", "\n".join(["text", *(f"a {w} cat" for w in words[:count])]))
    flags = {"init_checkpoint": trained("run_classifier"), "predict_file": path, "do_predict": True}
    flags |= {"distribution_strategy": "mirrored", "output_dir": tmp_path}
    finish(start("run_classifier", prelude=TWO_DEVICES, **flags))
    rows = (tmp_path / "predictions.csv").read_text().splitlines()[1:]
    assert ["positive" in row for row in rows] == [word == "good" for word in words[:count]]


@pytest.mark.parametrize("script", all_but_first_slow(SCRIPTS))
def test_the_whole_step_compiles_with_static_shapes_as_a_tpu_needs(
    short_flags, alone, tmp_path, monkeypatch, script
):
    """The code takes the TPU's path, and XLA compiles for the CPU what it would for the TPU."""
    expected = alone(script)
    shapes = []
    replica_step = step.TrainingStep.replica_step

    def compiled_whole(self, stack, *scalars):
        shapes.append([array.shape for array in stack.values()])
        whole = tf.function(lambda *inputs: replica_step(self, *inputs), jit_compile=True)
        return whole(stack, *scalars)

    monkeypatch.setattr(devices, "choose_strategy", lambda _: (tf.distribute.get_strategy(), "TPU"))
    monkeypatch.setattr(step.TrainingStep, "replica_step", compiled_whole)
    bertkit.run(script, **short_flags[script], iterations_per_loop=3, output_dir=tmp_path)
    assert len(shapes) == 1 and all(shape.is_fully_defined() for shape in shapes[0])
    assert_same_run(tmp_path, expected)


def test_a_tpu_is_resolved_connected_and_initialised_in_that_order(monkeypatch):
    calls = []
    for owner, name in (
        (tf.distribute.cluster_resolver, "TPUClusterResolver"),
        (tf.config, "experimental_connect_to_cluster"),
        (tf.tpu.experimental, "initialize_tpu_system"),
        (tf.distribute, "TPUStrategy"),
    ):
        monkeypatch.setattr(owner, name, lambda *args, name=name: calls.append(args) or name)
    options = ModelOptions(use_tpu=True, tpu_name="mock", tpu_zone="zone", gcp_project="project")
    assert strategies.choose_strategy(options) == ("TPUStrategy", "TPU")
    assert calls == [("mock", "zone", "project"), *[("TPUClusterResolver",)] * 3]


@pytest.mark.parametrize("config", ["{", json.dumps({"cluster": {"worker": ["a", "b"]}})])
def test_a_broken_tf_config_is_explained(pretraining_flags, tmp_path, monkeypatch, capsys, config):
    monkeypatch.setenv("TF_CONFIG", config)
    flags = as_flags(pretraining_flags | {"output_dir": tmp_path})
    assert bertkit.main(["run_pretraining", *flags]) == 1
    assert "TF_CONFIG must list the workers" in capsys.readouterr().err


def test_an_unused_nvidia_card_is_pointed_out(monkeypatch, caplog):
    monkeypatch.setattr(devices, "choose_strategy", lambda _: (tf.distribute.get_strategy(), "CPU"))
    monkeypatch.setattr(devices.glob, "glob", lambda _: ["/dev/nvidia0"])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with devices.Devices(ModelOptions()).at_work():
        assert "Devices: the CPU" in caplog.text and "NVIDIA card" in caplog.text
