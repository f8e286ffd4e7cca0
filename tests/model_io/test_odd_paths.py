import gc
import os
import shutil
import sys

import pytest

import bertkit
from core import filesystem
from model_io.checkpoints import newest_in
from tests.support import largest_difference, read_weights, write

# Linux alone allows a name that is not UTF-8.
ODD = "run[1] a\\b, 100%?" + (os.fsdecode(b"\xe9") if sys.platform == "linux" else "")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_model_opens_and_exports_under_any_name(pretrained, tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(filesystem, "link", lambda target, name: False)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    model = shutil.copytree(pretrained, tmp_path / ODD / "model")
    bertkit.run("export", model=model, format="huggingface", output_dir=tmp_path / ODD / "export")
    words = bertkit.load_encoder(tmp_path / ODD / "export").named_weights()
    stored = read_weights(pretrained)
    assert largest_difference(words, {name: stored[name] for name in words}) == 0
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.slow
def test_records_and_a_resumed_run_may_have_any_name(
    toys, pretrained, pretraining_flags, tmp_path, caplog
):
    (folder := tmp_path / ODD).mkdir()
    bertkit.run(
        "create_pretraining_data",
        input_file=toys / "corpus.txt",
        output_file=folder / "train-*",
        vocab_file=toys / "vocab.txt",
        max_seq_length=32,
        max_predictions_per_seq=5,
        dupe_factor=3,
    )
    flags = pretraining_flags | {"input_file": folder / "train-*", "output_dir": folder / "run"}
    bertkit.run("run_pretraining", **flags, stop_at_step=3)
    bertkit.run("run_pretraining", **flags)
    plain = shutil.copytree(folder / "run", tmp_path / "plain")
    assert largest_difference(read_weights(plain), read_weights(pretrained)) == 0
    bertkit.run("export", model=folder / "run", format="saved_model", output_dir=folder / "1")
    assert (folder / "1/saved_model.pb").exists() and "Move it to use it" in caplog.text


def test_a_checkpoint_file_from_windows_names_its_checkpoint(tmp_path):
    write(tmp_path / "model.ckpt-5.index", "")
    write(tmp_path / "checkpoint", 'model_checkpoint_path: "C:\\\\runs\\\\model.ckpt-5"\n')
    assert newest_in(str(tmp_path)) == str(tmp_path / "model.ckpt-5")
