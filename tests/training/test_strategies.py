import json
import threading

import pytest
import tensorflow as tf

import bertkit
from core.parallel import parallel_map
from core.shared_options import ModelOptions
from devices import hardware, strategies
from devices import replicas as devices
from inference.evaluation import read_results
from model_io import checkpoints
from tests.processes import start_program
from tests.support import as_flags, finish, largest_difference, read_weights, write, write_config
from tests.workers import worker_environments
from training import input_pipeline, step

# A script's name, which a variant of it follows after a hyphen.
RUNS = [
    "run_pretraining",
    "run_pretraining-quick",
    "run_classifier",
    "run_classifier-whole",
    "run_squad",
    "run_ner",
    "run_swag",
    "run_embedder",
]
TWO_DEVICES = """
import tensorflow as tf
halves = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
"""
# Each argument is a command line, in JSON.
COMMANDS_IN_TURN = """
import bertkit, json, sys
for line in sys.argv[1:]:
    assert bertkit.main(json.loads(line)) == 0, line
"""


@pytest.fixture(scope="module")
def short_flags(task_flags, pretraining_flags, tmp_path_factory):
    """A few steps of each script. An odd batch leaves the replicas unequal shares."""
    short = {"num_train_epochs": 0.1, "train_batch_size": 7, "learning_rate": 1e-4}
    flags = {script: each | short for script, each in task_flags.items()}
    pretraining = pretraining_flags | {"do_eval": True, "max_eval_steps": 3}
    folder = tmp_path_factory.mktemp("short")
    # With two layers, the recipe has its partly frozen matching head.
    config = write_config(folder / "config.json", num_hidden_layers=2)
    quick = pretraining | {"recipe": "quick", "bert_config_file": config}
    whole = flags["run_classifier"] | {"long_text": "whole", "max_seq_length": 8}
    variants = {"run_pretraining-quick": quick, "run_classifier-whole": whole}
    return flags | {"run_pretraining": pretraining} | variants


def script_of(run):
    return run.partition("-")[0]


@pytest.fixture(scope="module")
def alone(short_flags, run_once):
    return lambda run: run_once(f"alone/{run}", script_of(run), **short_flags[run])


def command_line(run, flags, folder):
    return json.dumps([script_of(run), *as_flags(flags | {"output_dir": folder})])


def assert_same_run(folder, expected):
    assert largest_difference(read_weights(folder), read_weights(expected)) < 1e-5, folder
    results = read_results(expected / "eval_results.txt")
    assert read_results(folder / "eval_results.txt") == pytest.approx(results, abs=1e-4), folder


def all_but_first_slow(scripts):
    return [scripts[0], *(pytest.param(each, marks=pytest.mark.slow) for each in scripts[1:])]


def run_on_two_replicas(lines):
    mirrored = [
        json.dumps([*json.loads(line), "--distribution_strategy=mirrored"]) for line in lines
    ]
    output = finish(start_program(TWO_DEVICES + COMMANDS_IN_TURN, *mirrored))
    assert output.count("2 CPU replicas") == len(lines)


@pytest.mark.slow
def test_two_replicas_equal_one(short_flags, alone, tmp_path):
    run_on_two_replicas([command_line(each, short_flags[each], tmp_path / each) for each in RUNS])
    for script in RUNS:
        assert_same_run(tmp_path / script, alone(script))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [{"xla": "on"}, {"precision": "float16"}, {"xla": "on", "precision": "float16"}],
    ids=str,
)
def test_two_replicas_compile_and_scale_their_loss(short_flags, alone, tmp_path, flags):
    script = "run_pretraining"
    run_on_two_replicas([command_line(script, short_flags[script] | flags, tmp_path)])
    found, expected = (read_results(f / "eval_results.txt") for f in (tmp_path, alone(script)))
    assert found["loss"] == pytest.approx(expected["loss"], rel=2e-3)


@pytest.mark.slow
def test_two_workers_equal_one_process(short_flags, alone, tmp_path):
    lines = [command_line(script, short_flags[script], tmp_path / script) for script in RUNS]
    # Fresh, since a fork skips the interpreter's shutdown, where a worker could hang.
    workers = [
        start_program(COMMANDS_IN_TURN, *lines, env=env, fresh=True)
        for env in worker_environments()
    ]
    chief, other = map(finish, workers)
    assert "eval_results.txt" not in other
    for script in RUNS:
        assert str(tmp_path / script / "eval_results.txt") in chief
        assert_same_run(tmp_path / script, alone(script))


@pytest.mark.slow
def test_any_number_of_rows_comes_back_in_order_from_two_replicas(trained, tmp_path):
    files = {"one": ["good"], "nine": ["good", "bad", "bad"] * 3}
    flags = {"init_checkpoint": trained("run_classifier"), "do_predict": True}
    lines = []
    for name, words in files.items():
        path = write(tmp_path / f"{name}.csv", "\n".join(["text", *(f"a {w} cat" for w in words)]))
        lines.append(
            command_line("run_classifier", flags | {"predict_file": path}, tmp_path / name)
        )
    run_on_two_replicas(lines)
    for name, words in files.items():
        rows = (tmp_path / name / "predictions.csv").read_text().splitlines()[1:]
        assert ["positive" in row for row in rows] == [word == "good" for word in words]


@pytest.mark.parametrize("script", all_but_first_slow(RUNS))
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
    bertkit.run(
        script_of(script), **short_flags[script], iterations_per_loop=3, output_dir=tmp_path
    )
    assert len(shapes) == 1 and all(shape.is_fully_defined() for shape in shapes[0])
    assert_same_run(tmp_path, expected)


def test_a_gpus_ways_leave_the_same_run(short_flags, alone, tmp_path, monkeypatch):
    """Steps are queued, forked processes pack them, and a thread writes the checkpoints."""
    expected, sizes, writers = alone("run_pretraining"), [], []
    take_steps, save = step.TrainingStep.__call__, checkpoints.save

    def counting(self, steps, *rest):
        sizes.append(len(steps))
        return take_steps(self, steps, *rest)

    def noting_the_thread(*arguments):
        writers.append(threading.current_thread())
        save(*arguments)

    monkeypatch.setattr(devices, "choose_strategy", lambda _: (tf.distribute.get_strategy(), "GPU"))
    monkeypatch.setattr(hardware, "smallest_memory", lambda _: 16e9)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [None])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {})
    monkeypatch.setattr(input_pipeline, "parallel_map", lambda *job: parallel_map(*job[:2], 2))
    monkeypatch.setattr(step.TrainingStep, "__call__", counting)
    monkeypatch.setattr(checkpoints, "save", noting_the_thread)
    bertkit.run("run_pretraining", **short_flags["run_pretraining"], output_dir=tmp_path)
    assert sizes[0] == 1 < max(sizes) and writers[0] is not threading.current_thread()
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


@pytest.mark.slow
def test_each_script_traces_through_the_real_tpu_strategy(short_flags, tmp_path):
    flags = {run: short_flags[run] | {"use_tpu": True} for run in RUNS}
    # An embedder is scored before it learns, and here nothing can run.
    flags["run_embedder"] |= {"eval_file": "", "do_eval": False, "eval_fraction": 0}
    lines = [command_line(run, flags[run], tmp_path / run) for run in RUNS]
    output = finish(start_program(f"{TWO_DEVICES}import tests.traced_tpu", *lines))
    assert output.count("2 TPU replicas") == output.count("Traced for 2 cores.") == len(RUNS)
