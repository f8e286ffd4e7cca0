import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bertkit
from model_io import checkpoints
from model_io.model_spec import Overrides, resolve
from model_io.stored_model import open_model
from tasks import heads
from tests.support import ROOT, TOKENS, read_weights, write, write_config
from tests.their_folders import write_their_folder


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hugging_face")
    bertkit.run("export", model=trained("run_classifier"), format="huggingface", output_dir=folder)
    return folder


@pytest.mark.parametrize(
    "name", ["", "bert_model.ckpt", "model.ckpt-6.index", "model.ckpt-6.data-00000-of-00001"]
)
def test_a_model_names_itself_however_it_is_typed(pretrained, name):
    model = open_model(str(pretrained / name))
    assert (model.global_step, model.head_among(heads()).name) == (6, "pretraining")
    assert model.spec.tokenizer.inv_vocab == TOKENS


def test_a_mistyped_checkpoint_lists_those_nearby(pretrained):
    with pytest.raises(bertkit.InputError, match=r"no such checkpoint.*model\.ckpt-6"):
        open_model(str(pretrained / "model.ckpt-7"))


def test_a_missing_layer_is_an_error_that_names_it(pretrained, tmp_path):
    folder = shutil.copytree(pretrained, tmp_path / "model")
    kept = {name: w for name, w in read_weights(folder).items() if "layer_0/output" not in name}
    checkpoints.save(str(folder / "bert_model.ckpt"), kept)
    with pytest.raises(bertkit.InputError, match=r"lacks weights.*layer_0/output/dense/kernel"):
        bertkit.load(folder)


def test_typed_values_may_not_contradict_the_model(pretrained, tmp_path):
    model = open_model(str(pretrained))
    wider = write_config(tmp_path / "a", hidden_size=64)
    for explicit, message in (
        ({"bert_config_file": wider}, "hidden_size 64.* has 32"),
        ({"vocab_file": write(tmp_path / "b", "\n".join(TOKENS[::-1]))}, "not the vocabulary of"),
        ({"do_lower_case": False}, "trained on lower-cased text"),
    ):
        with pytest.raises(bertkit.InputError, match=message):
            resolve(model, Overrides(**explicit))
    other_dropout = write_config(tmp_path / "c", hidden_dropout_prob=0.3)
    assert resolve(model, Overrides(other_dropout)).config.hidden_dropout_prob == 0.3


def test_a_vocabulary_larger_than_the_config_names_both_numbers(toys, tmp_path):
    config = write_config(tmp_path / "config.json", vocab_size=10)
    with pytest.raises(bertkit.InputError, match=f"{len(TOKENS)} entries.*vocab_size is 10"):
        resolve(None, Overrides(config, str(toys / "vocab.txt")))


def test_a_cased_vocabulary_is_never_lower_cased(tmp_path):
    path = write(tmp_path / "uncased/vocab.txt", "\n".join([*TOKENS, "Anna", "Oslo", "Lima"]))
    assert not bertkit.load_tokenizer(path).do_lower_case
    with pytest.raises(bertkit.InputError, match="a cased vocabulary"):
        bertkit.load_tokenizer(path, do_lower_case=True)


def test_old_hugging_face_names_are_read_with_or_without_the_prefix(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "old")
    renamed = {
        name.removeprefix("bert.")
        .replace("Norm.weight", "Norm.gamma")
        .replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(exported / "model.safetensors").items()
    }
    save_file(renamed, folder / "model.safetensors")
    old, new = (bertkit.load(each).predict("a good cat") for each in (folder, exported))
    assert old == new and old.label == "positive"


def test_a_model_that_is_not_a_bert_or_only_a_pickle_gets_the_way_out(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(bertkit.InputError, match="save_pretrained"):
        open_model(str(folder))
    write(folder / "config.json", json.dumps({"model_type": "albert"}))
    with pytest.raises(bertkit.InputError, match=r"is a.* albert model.*bert-base-uncased"):
        open_model(str(folder))


def test_a_folder_of_a_later_format_asks_for_an_upgrade(pretrained, tmp_path):
    folder = shutil.copytree(pretrained, tmp_path / "model")
    write(folder / "bertkit.json", '{"format_version": 99}')
    with pytest.raises(bertkit.InputError, match="Upgrade bertkit"):
        open_model(str(folder))


def test_the_keras_encoder_has_the_stored_weights(pretrained):
    stored = read_weights(pretrained)
    for name, weight in bertkit.load_encoder(pretrained).named_weights().items():
        np.testing.assert_array_equal(weight, stored[name])


def test_a_head_that_this_version_lacks_asks_for_an_upgrade(pretrained, tmp_path):
    folder = shutil.copytree(pretrained, tmp_path / "model")
    write(folder / "bertkit.json", '{"format_version": 1, "head": "parsing"}')
    with pytest.raises(bertkit.InputError, match=r"'parsing'.*Upgrade bertkit"):
        bertkit.load(folder)


def test_what_is_no_one_model_is_explained(pretrained, tmp_path):
    for name in ("several/a", "several/b", "foreign/a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        checkpoints.save(str(tmp_path / name), {"weight": np.zeros(2)})
    write(tmp_path / "damaged/a.index", "not an index")
    for path, cause in (
        (tmp_path, "neither a checkpoint nor"),
        (tmp_path / "several", "several checkpoints"),
        (tmp_path / "foreign", "does not hold a BERT"),
        (tmp_path / "damaged", "is damaged"),
        (pretrained / "vocab.txt", "is not a checkpoint"),
    ):
        with pytest.raises(bertkit.InputError, match=cause):
            open_model(str(path))


def test_a_bare_checkpoint_asks_for_what_it_lacks(pretrained, toys, tmp_path):
    for file in pretrained.glob("bert_model.ckpt.*"):
        shutil.copy(file, tmp_path)
    with pytest.raises(bertkit.InputError, match="--bert_config_file is needed"):
        bertkit.load(tmp_path)
    with pytest.raises(bertkit.InputError, match="--vocab_file"):
        bertkit.load(tmp_path, bert_config_file=toys / "config.json")
    with pytest.raises(bertkit.InputError, match="intermediate_size is 8, and theirs 48"):
        bertkit.load_encoder(
            tmp_path, bert_config_file=write_config(tmp_path / "c", intermediate_size=8)
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "call", ["load(model).embed('a')", "load_encoder(model)", "run('info', model)"]
)
def test_python_loads_a_model_without_tensorflows_messages(tmp_path, call):
    program = f"import sys, bertkit\nmodel = sys.argv[1]\nbertkit.{call}"
    command = [sys.executable, "-c", program, write_their_folder(tmp_path)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
