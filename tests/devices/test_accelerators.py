"""What is done for GPUs and TPUs, as far as a CPU can show it."""

import math
import os

import numpy as np
import pytest
import tensorflow as tf

import bertkit
from apps import export
from apps.experiments import sweep
from benchmarks.gpu.cards import CARDS
from core.errors import InputError
from core.process_settings import users_environment
from core.shared_options import ModelOptions, TrainingOptions
from data.batches.bucketing import Costs, plan_buckets
from data.batches.examples import FIRST_TOKEN, Example
from data.batches.order import ShuffledExamples
from data.batches.packing import MaxSizes
from devices import hardware, strategies
from devices import replicas as devices
from inference.weights import creating_weights
from modeling.dropout import dropout, subkey
from modeling.fine_tuning import BertForSequenceClassification
from tasks.common.options import FineTuningOptions
from tasks.pretraining.options import PretrainingOptions
from tests.data.test_packing import numbered
from tests.support import largest_difference, refusal
from training.input_pipeline import InputPipeline
from training.optimizer import WarmupThenDecay
from training.step import TrainingStep

BASE = bertkit.BertConfig.named("base")
MODERNBERT = bertkit.BertConfig(50368, 768, 22, 12, 1152, family="modernbert")
MRPC_LENGTHS = np.random.default_rng(0).normal(53, 15, 200).clip(19, 103).astype(int).tolist()


def pipeline_on(kind, lengths, monkeypatch, memory=80e9, config=BASE, **flags):
    monkeypatch.setattr(devices, "choose_strategy", lambda _: (tf.distribute.get_strategy(), kind))
    monkeypatch.setattr(hardware, "smallest_memory", lambda _: memory)
    options = TrainingOptions(**flags)
    stream = ShuffledExamples(numbered(lengths), 0)
    return InputPipeline(stream, config, options, devices.Devices(options), num_steps=343)


def test_a_job_of_seconds_is_not_compiled_on_a_gpu_and_a_tpu_gets_whole_tiles(monkeypatch):
    lengths = MRPC_LENGTHS
    assert len(pipeline_on("CPU", lengths, monkeypatch).bucket_plan.buckets) > 1
    assert not pipeline_on("GPU", lengths, monkeypatch).compiles
    assert len(pipeline_on("GPU", lengths, monkeypatch, xla="on").bucket_plan.buckets) == 1
    [bucket] = pipeline_on("TPU", lengths, monkeypatch).bucket_plan.buckets
    assert bucket.row_length in (128, 256)


@pytest.mark.parametrize(
    ("size", "length", "flags", "tokens", "temporary_gb", "total_gb"),
    [
        ("base", 128, {}, 10_752, 8.21, 9.97),
        ("base", 128, {"recompute_activations": True}, 32_128, 3.96, 5.72),
        ("base", 384, {}, 9_216, 9.80, 11.57),
        ("base", 384, {"recompute_activations": True}, 45_312, 6.59, 8.35),
        ("large", 384, {"recompute_activations": True}, 22_656, 5.35, 10.73),
        ("base", 512, {}, 8_192, 9.83, 11.59),
        ("base", 128, {"precision": "float16"}, 18_816, 7.41, 9.17),
        ("large", 512, {"precision": "float16"}, 3_584, 6.35, 11.73),
        ("large", 128, {}, 2_688, 5.32, 10.70),
        ("large", 128, {"recompute_activations": True}, 16_128, 3.27, 8.65),
        ("large", 384, {}, 2_304, 6.38, 11.76),
        ("large", 512, {}, 2_048, 6.74, 12.12),
        ("large", 512, {"recompute_activations": True}, 18_944, 4.78, 10.16),
        ("base", 512, {"precision": "float16", "recompute_activations": True}, 47_104, 4.11, 5.87),
    ],
)
def test_a_pass_fills_from_half_to_all_of_a_card(
    size, length, flags, tokens, temporary_gb, total_gb
):
    """The figures are XLA's for a pass of so many tokens on a T4, from `benchmarks.gpu`."""
    memory, masks = CARDS["T4"].usable_bytes, 1 + math.ceil(0.15 * length)
    sizes = MaxSizes(length, masks, masks, has_masked_lm=True)
    config, options = bertkit.BertConfig.named(size), TrainingOptions(**flags)
    fitting = tokens * (memory / 1e9 - total_gb + temporary_gb) / temporary_gb
    assert (
        fitting / 2 < hardware.max_tokens_on_a_gpu(config, options, sizes, True, memory) < fitting
    )


def test_a_gated_feed_forward_takes_the_memory_of_a_plain_one_half_as_wide_again():
    plain = bertkit.BertConfig(50368, 768, 22, 12, 1728)
    gated_tokens, plain_tokens = (
        hardware.max_tokens_on_a_gpu(each, TrainingOptions(), MaxSizes(128, 1, 1), True, 2**34)
        for each in (MODERNBERT, plain)
    )
    assert gated_tokens == plain_tokens


def test_on_a_cpu_modernberts_steps_on_mrpc_take_two_passes_with_little_padding(monkeypatch):
    pipeline = pipeline_on("CPU", MRPC_LENGTHS, monkeypatch, config=MODERNBERT)
    steps = [share["sequence_ids"] for [share] in pipeline.ahead(range(40))]
    assert np.median(list(map(len, steps))) == 2
    assert sum(map(np.count_nonzero, steps)) / sum(step.size for step in steps) > 0.95


def test_a_step_is_split_where_the_card_is_small(monkeypatch):
    def rows(memory, **flags):
        pipeline = pipeline_on("GPU", [512] * 9, monkeypatch, memory, train_batch_size=256, **flags)
        return pipeline.bucket_plan.buckets[0].rows

    assert rows(16e9) < rows(80e9) < rows(80e9, recompute_activations=True) == 256
    monkeypatch.undo()
    assert hardware.smallest_memory("CPU") > 0


def test_a_shape_suits_the_slowest_replica():
    def rows(replicas):
        step = [[8] * 4] * 7 + [[8] * 5]
        costs = Costs(0, 1, 0, replicas=replicas)
        usual = [[8] * 4] * 8
        bucket_plan = plan_buckets([step] * 9 + [usual], MaxSizes(8, 1, 1), 5, 100, costs, 1)
        return bucket_plan.buckets[0].rows * bucket_plan.buckets[0].row_length

    assert (rows(1), rows(8)) == (32, 40)


@pytest.mark.parametrize(("kind", "way"), [("GPU", "NCCL"), ("CPU", "AUTO")])
def test_workers_with_gpus_sum_over_nccl(monkeypatch, kind, way):
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", dict)
    settings = strategies._multi_worker_strategy.__wrapped__(2, kind)
    assert settings["communication_options"].implementation.name == way


def test_a_remote_tpu_needs_its_records_in_a_bucket_but_not_its_tables(monkeypatch):
    monkeypatch.setattr(strategies, "_tpu_strategy", lambda *_: "strategy")
    remote = {"use_tpu": True, "tpu_name": "far", "output_dir": "gs://a/b"}
    records = {"input_file": "gs://a/train", "eval_file": "gs://a/1,held_out"}
    with pytest.raises(InputError, match="--eval_file in a bucket"):
        strategies.choose_strategy(PretrainingOptions(**remote, **records))
    for options in (FineTuningOptions(**remote), ModelOptions(use_tpu=True, tpu_name="far")):
        assert strategies.choose_strategy(options) == ("strategy", "TPU")


def test_on_a_gpu_dropout_counts_on_the_card_and_draws_the_same_mask(monkeypatch):
    def masked():
        function = tf.function(lambda values: dropout(values, 0.5, subkey(1, 2)), autograph=False)
        graph = function.get_concrete_function(tf.TensorSpec([None])).graph
        [counting] = [each for each in graph.get_operations() if each.type == "Range"]
        return counting.outputs[0].dtype, function(tf.ones(99)).numpy().tolist()

    _, on_a_cpu = masked()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a card"])
    assert masked() == (tf.int64, on_a_cpu)


def test_an_export_is_checked_without_tf32(monkeypatch, tmp_path):
    is_rounding = tf.config.experimental.tensor_float_32_execution_enabled

    def load_model(_):
        raise InputError(f"rounding: {is_rounding()}")

    monkeypatch.setattr(export, "load_model", load_model)
    message = refusal("export", model="any", format="saved_model", output_dir=tmp_path / "new")
    assert message == "rounding: False" and is_rounding()


@pytest.mark.parametrize("users", [None, "0"])
def test_a_sweep_leaves_the_tpu_to_its_runs(monkeypatch, tmp_path, users):
    name, seen = "TPU_LOAD_LIBRARY", []
    monkeypatch.setattr(os, "environ", {name: users} if users else {})
    monkeypatch.setattr(
        sweep, "run", lambda _: seen.extend([os.environ[name], users_environment().get(name)])
    )
    assert bertkit.main(["sweep", "run_ner", f"--output_dir={tmp_path}"]) == 0
    assert seen == ["0", users] and os.environ.get(name) == users


def weights_after_steps(kind, monkeypatch, precision="float32", loss_scales=(1, 1, 1), **flags):
    """Each step has two passes."""
    monkeypatch.setattr(devices, "choose_strategy", lambda _: (tf.distribute.get_strategy(), kind))
    monkeypatch.setattr(hardware, "smallest_memory", lambda _: 80e9)
    config, rng = bertkit.BertConfig(20, 16, 2, 2, 16), np.random.default_rng(0)
    texts = rng.integers(0, 20, (12, 8), np.int32)
    examples = [Example(ids, 0 * ids, FIRST_TOKEN, [ids[0] % 2]) for ids in texts]
    options = TrainingOptions(
        train_batch_size=4, gradient_accumulation_steps=2, precision=precision, **flags
    )
    on = devices.Devices(options)
    with creating_weights(on, seed=0):
        model = BertForSequenceClassification(config, 2, dtype=on.dtype_policy)
    pipeline = InputPipeline(ShuffledExamples(examples, 0), config, options, on, 3)
    step = TrainingStep(model, on, options, WarmupThenDecay(0.001, 4, 0), pipeline)
    batches = pipeline.ahead(range(3))
    norms = [
        step([batch], number, scale)[0].gradient_norm
        for number, (batch, scale) in enumerate(zip(batches, loss_scales, strict=True))
    ]
    return norms, {name: each.numpy() for name, each in model.named_weights().items()}


@pytest.mark.parametrize("xla", ["off", pytest.param("on", marks=pytest.mark.slow)])
def test_a_gpu_starts_each_step_without_the_last_ones_gradients(xla, monkeypatch):
    (norms, weights), (cpu_norms, cpu_weights) = (
        weights_after_steps(kind, monkeypatch, xla=xla) for kind in ("GPU", "CPU")
    )
    assert norms == pytest.approx(cpu_norms, rel=1e-4)
    assert largest_difference(weights, cpu_weights) < 1e-5


@pytest.mark.parametrize("xla", ["off", pytest.param("on", marks=pytest.mark.slow)])
def test_an_overflow_on_a_gpu_skips_its_update_and_no_other(xla, monkeypatch):
    (norms, weights), (_, expected) = (
        weights_after_steps(kind, monkeypatch, "float16", (1e30, 64, 64), xla=mode)
        for kind, mode in (("GPU", xla), ("CPU", "off"))
    )
    assert np.isfinite(norms).tolist() == [False, True, True]
    # Each of the two updates moves a weight by about 2e-3.
    assert largest_difference(weights, expected) < 5e-4
