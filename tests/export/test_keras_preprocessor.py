"""From strings into a Keras model, and from there back to a model folder."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import bertkit
from data.batches.examples import TextEncoder
from model_io.families import FAMILIES
from tests.support import python, read_weights
from tests.their_folders import NEW, write_relative, write_their_folder

FIRSTS = ["the cat", "", "Café 中文 " + "good dog " * 9, "the red cat"]
SECONDS = ["bad " * 20, "dog", "the dog", ""]


def write_family(folder, family):
    return write_their_folder(folder) if family == "bert" else write_relative(folder, family)


def classifier(folder):
    texts = keras.Input((), dtype="string")
    pooled = bertkit.load_encoder(folder)(bertkit.load_preprocessor(folder, 12)(texts))
    return keras.Model(texts, keras.layers.Dense(2)(pooled["pooled_output"]))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_preprocessor_and_the_tokenizer_give_the_scripts_ids(tmp_path, family):
    preprocessor = bertkit.load_preprocessor(write_family(tmp_path, family), 12)
    tokenizer = preprocessor.tokenizer
    for columns in ((FIRSTS,), (FIRSTS, SECONDS)):
        found = preprocessor(columns)
        batch = tokenizer(*columns, max_length=12, padding="max_length")
        np.testing.assert_equal({name: each.numpy() for name, each in found.items()}, batch)
        for row, texts in enumerate(zip(*columns, strict=True)):
            [example], is_token = TextEncoder(tokenizer, 12)(texts), batch["input_mask"][row] > 0
            np.testing.assert_array_equal(batch["input_ids"][row, is_token], example.token_ids)
            np.testing.assert_array_equal(batch["segment_ids"][row, is_token], example.segment_ids)
    assert tokenizer.inv_vocab[batch["input_ids"][1, -1]] in ("[PAD]", "<pad>")
    assert tokenizer.decode(tokenizer(FIRSTS)["input_ids"][-1]).strip() == "the red cat"


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pairs_may_come_in_any_form_and_through_tf_data(tmp_path, family):
    preprocessor = bertkit.load_preprocessor(write_family(tmp_path, family), 12)
    expected = preprocessor.tokenizer(FIRSTS, SECONDS, max_length=12)["input_ids"]
    pairs = tf.data.Dataset.from_tensor_slices((FIRSTS, SECONDS))
    for found in (
        preprocessor(list(zip(FIRSTS, SECONDS, strict=True))),
        preprocessor([tf.constant(FIRSTS), tf.constant(SECONDS)]),
        pairs.batch(4).map(lambda *pair: preprocessor(pair)).get_single_element(),
        pairs.map(lambda *pair: preprocessor(pair)).batch(4).get_single_element(),
    ):
        np.testing.assert_array_equal(found["input_ids"], expected)


@pytest.mark.parametrize("texts", [[1, 2], ("a", "b", "c"), [["a", "b", "c"]], ["a", None]])
def test_what_is_neither_texts_nor_pairs_is_refused(tokenizer, texts):
    with pytest.raises(bertkit.InputError, match="texts must be strings"):
        bertkit.BertPreprocessor(tokenizer)(texts)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_texts_that_look_the_same_get_the_same_ids(tmp_path, family):
    tokenizer = bertkit.load_tokenizer(write_family(tmp_path, family))
    if family == "bert":
        tokenizer = bertkit.Tokenizer(tokenizer.vocabulary, do_lower_case=False)
    plain, other = "café", "cafe\u200b\u0301"
    assert tokenizer.encode(plain) != tokenizer.encode(other)
    found = bertkit.BertPreprocessor(tokenizer, 12)([plain, other])["input_ids"]
    np.testing.assert_array_equal(*found)


def test_added_tokens_are_found_also_after_saving(tmp_path):
    folder = write_their_folder(tmp_path, added_tokens={"good dog": NEW})
    stored = keras.saving.serialize_keras_object(bertkit.load_preprocessor(folder, 4))
    preprocessor = keras.saving.deserialize_keras_object(stored)
    assert preprocessor("Good dog")["input_ids"][1] == NEW


@pytest.mark.slow
def test_a_saved_model_takes_strings_in_another_process(tmp_path):
    expected = []
    for family in ("bert", "roberta"):
        model = classifier(write_family(tmp_path / family, family))
        expected.append(model.predict(tf.constant(FIRSTS), verbose=0))
        model.save(tmp_path / f"{family}.keras")
        if family == "bert":
            model.export(tmp_path / "served", verbose=False)
    with pytest.raises(bertkit.InputError, match="a SavedModel cannot hold it"):
        model.export(tmp_path / "refused", verbose=False)
    program = """
import sys, keras, numpy, tensorflow as tf
from bertkit import BertModel
folder, texts = sys.argv[1], tf.constant(sys.argv[2:])
found = [keras.saving.load_model(f"{folder}/{name}.keras")(texts) for name in ("bert", "roberta")]
served = tf.saved_model.load(f"{folder}/served")
numpy.save(f"{folder}/found.npy", [*found, served.serve(texts)])
"""
    python(program, tmp_path, *FIRSTS)
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), [*expected, expected[0]], atol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_encoder_gives_the_vectors_that_it_gave_in_keras(tmp_path, family):
    start = write_family(tmp_path / "start", family)
    encoder, tokenizer = bertkit.load_encoder(start), bertkit.load_tokenizer(start)
    encoder.embedding_table.assign(encoder.embedding_table[::-1])
    bertkit.save_encoder(encoder, tokenizer, tmp_path / "saved")
    batch = tokenizer(FIRSTS)
    outputs, attention = encoder(batch, return_attention_scores=True)
    found = bertkit.load(tmp_path / "saved").embed(FIRSTS, "cls")
    np.testing.assert_allclose(found, outputs["sequence_output"][:, 0], atol=1e-5)

    assert len(attention) == encoder.config.num_hidden_layers
    on_tokens = np.sum(attention[-1][0] * batch["input_mask"][0], axis=-1)
    np.testing.assert_allclose(on_tokens[:, :2], 1, atol=1e-5)
    batch["inputs_embeds"] = tf.gather(encoder.embedding_table, batch.pop("input_ids"))
    np.testing.assert_array_equal(encoder(batch)["pooled_output"], outputs["pooled_output"])


def test_saving_overwrites_nothing_and_needs_the_right_tokenizer(tmp_path, tokenizer):
    small = bertkit.BertModel(bertkit.BertConfig(10, 4, 1, 1, 4))
    with pytest.raises(bertkit.InputError, match="the encoder only 10"):
        bertkit.save_encoder(small, tokenizer, tmp_path / "new")
    with pytest.raises(bertkit.InputError, match="not empty"):
        bertkit.save_encoder(
            bertkit.load_encoder(write_their_folder(tmp_path)), tokenizer, tmp_path
        )


@pytest.mark.slow
def test_the_commands_take_a_saved_encoder(tmp_path, pretrained, task_flags, pretraining_flags):
    saved = tmp_path / "saved"
    bertkit.save_encoder(
        bertkit.load_encoder(pretrained), bertkit.load_tokenizer(pretrained), saved
    )
    for name, start in (("a", pretrained), ("b", saved)):
        flags = task_flags["run_classifier"] | {"init_checkpoint": start, "num_train_epochs": 0.2}
        bertkit.run("run_classifier", **flags, output_dir=tmp_path / name)
    np.testing.assert_equal(read_weights(tmp_path / "a"), read_weights(tmp_path / "b"))
    flags = pretraining_flags | {"init_checkpoint": saved, "output_dir": tmp_path / "further"}
    bertkit.run("run_pretraining", **flags)
    bertkit.run("export", model=saved, format="huggingface", output_dir=tmp_path / "theirs")
    bertkit.run("info", saved)
    assert (tmp_path / "theirs/model.safetensors").exists()
