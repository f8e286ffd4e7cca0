"""Unicode forms give the same labels and hits, and a text that a model cannot read stops it."""

import numpy as np
import pytest

import bertkit
from tests.support import write, write_table
from tests.tasks import fakes

NFC, NFD = "a r\u00e9d cat", "\u200fa re\u0301d cat"


@pytest.fixture(scope="module")
def cased(tmp_path_factory):
    """A random encoder whose vocabulary has a word with an accent, and keeps it."""
    folder = fakes.write_random_encoder(tmp_path_factory.mktemp("cased"))
    tokens = (folder / "vocab.txt").read_text().replace("\nred\n", "\nr\u00e9d\n")
    write(folder / "vocab.txt", tokens.replace("\nnew\n", "\nNew\n"))
    return folder


def test_hits_ignore_the_unicode_form_and_embed_does_not(cased, tmp_path):
    model = bertkit.load(cased)
    assert not np.allclose(*model.embed([NFC, NFD]), atol=1e-3)
    index = bertkit.open_index(cased, write(tmp_path / "corpus.txt", f"a dog\n{NFD}\n{NFC}\n"))
    for query in (NFC, NFD):
        for hits in (model.rank(query, ["a dog", NFD, NFC]), index.search(query)):
            assert [hit.score for hit in hits[:2]] == pytest.approx([1, 1], abs=1e-5)
            assert {hit.text for hit in hits[:2]} == {NFC, NFD}


@pytest.mark.slow
def test_labels_ignore_the_unicode_form(cased, tmp_path):
    rows = [("text", "label"), (NFD, "x"), ("a [UNK] cat", "y"), ("a ж cat", "y")]
    flags = {"train_file": write_table(tmp_path / "a.csv", rows), "train_batch_size": 3}
    bertkit.run(
        "run_classifier", **flags, do_train=True, init_checkpoint=cased, output_dir=tmp_path / "run"
    )
    composed, decomposed = bertkit.load(tmp_path / "run").predict([NFC, NFD])
    assert composed.scores == pytest.approx(decomposed.scores, abs=1e-7)


def test_text_that_is_mostly_unknown_is_not_trained_on_searched_or_ranked(cased, tmp_path):
    table = write_table(tmp_path / "a.csv", [("text", "label"), ("где", "x"), ("cat", "y")])
    training = {"do_train": True, "init_checkpoint": cased, "output_dir": tmp_path / "run"}
    english = write(tmp_path / "english.txt", "a cat\n")
    model = bertkit.load(cased)
    for place, attempt in [
        ("training data", lambda: bertkit.run("run_classifier", train_file=table, **training)),
        ("corpus", lambda: bertkit.open_index(cased, table)),
        ("query", lambda: bertkit.open_index(cased, english).search("где")),
        ("query", lambda: model.rank("где", ["cat"])),
        ("passages", lambda: model.rank("cat", ["где", "cat"])),
    ]:
        with pytest.raises(bertkit.InputError, match=rf"(?s){place}: .*UNK.*multilingual"):
            attempt()
