"""The contract that every family meets, and what is particular to some."""

import json
import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from fastapi.testclient import TestClient

import bertkit
from apps.serve.app import create_server
from apps.serve.options import ServeOptions
from core.shared_options import LoadOptions
from data.batches.examples import Example
from model_io.families import FAMILIES, family_of
from model_io.mean_layer import with_mean_layer
from model_io.stored_model import open_model
from modeling import modernbert
from modeling.bert_model import padded_rows
from modeling.fused_ops import tracing
from modeling.relatives import new_encoder
from tasks.loading import load_backend
from tasks.pretraining.quick_recipe import new_network
from tests.support import CONFIG, reviews, write
from tests.their_folders import add_modules, write_relative, write_their_folder

IDS = [5 + 7 * n % 40 for n in range(45)]
# Of the last layer for IDS: tokens, and a feature of each.
SAMPLED = ([0, 3, 20, 44], [0, 9, 18, 31])
# transformers' values. tests/reference/test_relatives.py checks them.
EXPECTED = {
    "bert": [-0.183765, 0.003295, 0.188249, 0.042831],
    "distilbert": [0.010992, 1.212206, 0.94742, 0.997901],
    "roberta": [-0.6689, 0.033357, -0.150668, 2.299024],
    "xlm-roberta": [-0.6689, 0.033357, -0.150668, 2.299024],
    "camembert": [-0.6689, 0.033357, -0.150668, 2.299024],
    "electra": [-0.6689, 0.033357, -0.150668, 2.299024],
    "electra-small": [0.612764, 0.644579, 0.60805, -1.646132],
    "mpnet": [0.017258, 1.277671, 1.006139, 1.010744],
    "modernbert": [-0.614044, 0.738507, -0.0793, -1.144107],
}
VARIANTS = [*FAMILIES, "electra-small"]
WITH_OWN_LAYERS = ["electra-small", "mpnet", "modernbert"]


def write_family(folder, family):
    return write_their_folder(folder) if family == "bert" else write_relative(folder, family)


def example(ids):
    return Example(np.array(ids, np.int32), np.zeros(len(ids), np.int32), np.arange(len(ids)))


def served(model, route, inputs):
    server = create_server(load_backend(LoadOptions.of(model=str(model))), ServeOptions())
    client = TestClient(server.config.app, "http://127.0.0.1")
    return client.post(route, json={"inputs": inputs}).raise_for_status().json()


def config_of(family, **settings):
    settings = {"num_hidden_layers": 2, "family": family, "local_attention": 4, **settings}
    if family == "electra-small":
        settings |= {"family": "electra", "embedding_size": 21}
    return bertkit.BertConfig.from_dict(CONFIG | settings)


@pytest.mark.parametrize("family", VARIANTS)
def test_a_family_gives_transformers_vectors_in_packed_rows_and_keeps_its_settings(
    tmp_path, monkeypatch, family
):
    monkeypatch.setattr(modernbert, "_QUERIES_AT_ONCE", 16)
    folder = write_family(tmp_path / "a", family)
    backend = load_backend(LoadOptions.of(model=str(folder)))
    # All three share a row, and `ours` starts within it.
    _, ours, _ = backend.vectors([example(IDS[::-1] + IDS[:5]), example(IDS), example(IDS[:9])])
    assert ours[SAMPLED] == pytest.approx(EXPECTED[family], abs=1e-4)

    config = backend.model.spec.config
    theirs = FAMILIES[config.family].their_settings(config, padding_id=1)
    assert bertkit.BertConfig.from_dict(family_of(theirs, "a").our_settings(theirs)) == config
    assert bertkit.BertConfig.from_dict(config.to_dict()) == config


def test_without_a_stored_pooler_the_pooled_output_is_not_random(tmp_path):
    model = bertkit.load_encoder(write_relative(tmp_path, "distilbert"))
    outputs = model({"input_ids": np.array([IDS])})
    first = outputs["sequence_output"][:, 0].numpy()
    assert np.allclose(outputs["pooled_output"], np.maximum(first, 0), atol=1e-6)


@pytest.mark.parametrize("family", WITH_OWN_LAYERS)
def test_it_is_a_keras_model_that_shows_its_attention_and_can_be_saved(tmp_path, family):
    model = bertkit.load_encoder(write_relative(tmp_path / "a", family))
    inputs = {"input_ids": np.array([IDS])}
    outputs, attention = model(inputs, return_attention_scores=True)
    vectors = outputs["sequence_output"][0].numpy()
    assert vectors[SAMPLED] == pytest.approx(EXPECTED[family], abs=1e-4)
    assert len(attention) == model.config.num_hidden_layers
    if family == "modernbert":
        assert [np.count_nonzero(each[0, 0, 20]) for each in attention] == [45, 9, 45]

    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    embedded = {"inputs_embeds": tf.gather(model.embedding_table, [IDS])}
    assert np.allclose(again(embedded)["sequence_output"][0], vectors, atol=1e-5)


@pytest.mark.parametrize("family", WITH_OWN_LAYERS)
@pytest.mark.parametrize("blockwise_jit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_weight_gets_its_gradient_when_layers_are_recomputed(family, blockwise_jit):
    config = config_of(family, hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
    encoder = new_encoder(config)
    rows = padded_rows({"input_ids": np.reshape(IDS[:24], (2, 12))})
    weights = [w for name, w in encoder.named_weights().items() if "pooler" not in name]
    weights = [weight for weight in weights if weight.trainable]

    def gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(encoder(rows, key=tf.constant(1, tf.uint32))[-1]))
        return list(map(tf.convert_to_tensor, tape.gradient(loss, weights)))

    expected = gradients()
    encoder.recompute_activations = True
    with tracing(blockwise_jit=blockwise_jit):
        found = tf.function(gradients, autograph=False)()
    for weight, ours, plain in zip(weights, found, expected, strict=True):
        assert np.allclose(ours, plain, atol=1e-3), weight.path


@pytest.mark.slow
@pytest.mark.parametrize("family", WITH_OWN_LAYERS)
def test_it_learns_under_xla_in_bfloat16_and_runs_as_int8(
    task_flags, tmp_path, monkeypatch, family
):
    monkeypatch.setattr(modernbert, "_QUERIES_AT_ONCE", 16)
    flags = task_flags["run_classifier"] | {"max_seq_length": 64, "learning_rate": 3e-3}
    flags |= {"init_checkpoint": write_relative(tmp_path / "a", family)}
    flags |= {"xla": "on", "precision": "bfloat16", "output_dir": tmp_path / "run"}
    assert bertkit.run("run_classifier", **flags)["eval_accuracy"] > 0.8

    # An export is kept only if its outputs are the model's, before it is quantized.
    export = {"format": "onnx", "quantize": "int8", "output_dir": tmp_path / "int8"}
    bertkit.run("export", model=tmp_path / "run", **export)
    ours, int8 = (bertkit.load(tmp_path / name).predict("a", "good") for name in ("run", "int8"))
    assert int8.scores == pytest.approx(ours.scores, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("family", WITH_OWN_LAYERS)
def test_it_is_pre_trained_further_and_then_trained_and_served(toys, tmp_path, family):
    start, records = write_relative(tmp_path / "start", family), tmp_path / "records"
    flags = {"input_file": toys / "corpus.txt", "max_seq_length": 48, "dupe_factor": 1}
    bertkit.run("create_pretraining_data", **flags, vocab_file=start, output_file=records)
    flags = {"input_file": records, "init_checkpoint": start, "output_dir": tmp_path / "further"}
    flags |= {"num_train_steps": 30, "num_warmup_steps": 2, "learning_rate": 3e-3}
    scores = bertkit.run("run_pretraining", **flags, do_train=True, do_eval=True)
    assert scores["masked_lm_loss"] < math.log(open_model(str(start)).spec.config.vocab_size) - 0.5

    flags = {"init_checkpoint": tmp_path / "further", "output_dir": tmp_path / "run"}
    bertkit.train(toys / "train.csv", **flags, num_train_epochs=8, eval_every_steps=0)
    texts, labels = zip(*reviews(20, 1), strict=True)
    answers = served(tmp_path / "run", "/predict", [[text] for text in texts])
    assert np.mean(np.equal([answer[0]["label"] for answer in answers], labels)) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("family", WITH_OWN_LAYERS)
def test_its_int8_embedder_is_searched_and_served(tmp_path, family):
    start = add_modules(write_relative(tmp_path / "start", family), ("Pooling", {}))
    bertkit.run("export", model=start, format="onnx", quantize="int8", output_dir=tmp_path / "int8")
    texts = ["the cat", "a good dog saw the red fox", "bad"]
    vectors = bertkit.load(start).embed(texts)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    corpus = write(tmp_path / "corpus.txt", "\n".join(texts))
    for model, error in ((start, 1e-5), (tmp_path / "int8", 0.02)):
        hits = bertkit.open_index(model, corpus, index_dir=f"{model}_index").search(texts[1])
        expected = dict(zip(texts, vectors @ vectors[1], strict=True))
        assert {hit.text: hit.score for hit in hits} == pytest.approx(expected, abs=error)
        assert np.allclose(served(model, "/embed", texts), vectors, atol=error)


@pytest.mark.slow
def test_attention_in_blocks_is_the_same_when_compiled_for_free_sizes(monkeypatch):
    monkeypatch.setattr(modernbert, "_QUERIES_AT_ONCE", 8)
    encoder, ids = new_encoder(config_of("modernbert")), np.reshape(IDS[:38], (2, 19))

    def last_layer(ids):
        return encoder(padded_rows({"input_ids": ids}))[-1]

    with tracing(blockwise_jit=True, gradients=False):
        found = tf.function(last_layer, [tf.TensorSpec([None, None], tf.int64)])(ids)
    assert np.allclose(found, last_layer(ids), atol=1e-5)


def test_modernbert_pools_each_sequence_of_a_row_by_its_own_mean():
    encoder = new_encoder(config_of("modernbert", classifier_pooling="mean"))
    rows = {"sequence_ids": tf.constant([[1, 1, 2, 0], [1, 1, 1, 0]])}
    means = encoder.summaries(rows, tf.range(8.0)[:, None], tf.constant([0, 2, 4]))
    assert means[:, 0].numpy().tolist() == [0.5, 2, 5]


def test_mean_pooling_is_a_setting_of_modernbert_and_impossible_in_mpnet(tmp_path):
    folder = write_relative(tmp_path / "a", "modernbert")
    settings = json.loads((folder / "config.json").read_text()) | {"classifier_pooling": "cls"}
    (folder / "config.json").write_text(json.dumps(settings))
    config = with_mean_layer(open_model(str(folder))).spec.config
    assert (config.classifier_pooling, config.num_hidden_layers) == ("mean", 3)
    with pytest.raises(bertkit.InputError, match="Leave out --pooling"):
        with_mean_layer(open_model(str(write_relative(tmp_path / "b", "mpnet"))))


def test_the_quick_recipe_starts_only_berts_layers():
    with pytest.raises(bertkit.InputError, match="--recipe=paper"):
        new_network(config_of("modernbert"))


def test_mpnet_has_its_own_special_tokens(tmp_path):
    tokenizer = bertkit.load_tokenizer(write_relative(tmp_path, "mpnet"))
    assert [tokenizer.vocab[name] for name in ("[CLS]", "[PAD]", "[SEP]")] == [0, 1, 2]
    assert tokenizer.encode("Ж") == [tokenizer.vocab["[UNK]"]]


def test_modernberts_settings_are_read_as_transformers_5_writes_them():
    theirs = {
        "model_type": "modernbert",
        "layer_types": ["full_attention", "sliding_attention"] * 2,
        "rope_parameters": {"sliding_attention": {"rope_type": "default", "rope_theta": 50.0}},
    }
    ours = family_of(theirs, "a").our_settings(theirs)
    assert (ours["global_attn_every_n_layers"], ours["local_rope_theta"]) == (2, 50)


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("modernbert", {"mlp_bias": True}, "mlp_bias True"),
        ("modernbert", {"layer_types": ["sliding_attention", "full_attention"]}, "layer_types"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "yarn"),
        ("mpnet", {"relative_attention_num_buckets": 64}, "num_buckets 64"),
        ("electra", {"summary_type": "mean"}, "summary_type mean"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(family, settings, cause):
    with pytest.raises(bertkit.InputError, match=cause):
        family_of({"model_type": family, **settings}, "a")


@pytest.mark.parametrize(
    ("name", "theirs", "suggestion"),
    [
        ("microsoft/deberta-v3-base", {"vocab_size": 128100}, "bert-base-uncased"),
        ("microsoft/mdeberta-v3-base", {"vocab_size": 251000}, "xlm-roberta-base"),
        ("allenai/longformer-base-4096", {"max_position_embeddings": 4098}, "ModernBERT-base"),
        ("sentence-transformers/sentence-t5-base", {}, "all-mpnet-base-v2"),
    ],
)
def test_another_architecture_is_refused_with_a_model_of_its_kind(name, theirs, suggestion):
    with pytest.raises(bertkit.InputError, match=f"other model.*{suggestion}"):
        family_of({"model_type": "other", **theirs}, name)
