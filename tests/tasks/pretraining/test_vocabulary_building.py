import collections
import itertools
import json
from pydoc_data.topics import topics

import numpy as np
import pytest

import bertkit
from data.tokenization.wordpiece_learning import learn_vocabulary
from tests.support import TOKENS, python, read_weights, refusal, write

THEIR_PIECES = """
import json, sys, tokenizers
theirs = tokenizers.BertWordPieceTokenizer(lowercase=True)
theirs.train([sys.argv[1]], vocab_size=int(sys.argv[3]), show_progress=False)
print(len(theirs.encode(open(sys.argv[2]).read(), add_special_tokens=False)))
"""


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A vocabulary of Python's own manual, and the tenth of its lines that it did not see."""
    folder = tmp_path_factory.mktemp("vocabulary")
    lines = list(dict.fromkeys("\n".join(topics.values()).splitlines()))
    write(folder / "held_out.txt", "\n".join(lines[::10]))
    del lines[::10]
    text = write(folder / "text.txt", "\n".join([*lines, "中文 Éa"]))
    bertkit.run("build-vocab", input_file=text, output_file=folder / "vocab.txt", vocab_size=2000)
    return folder


def test_marks_that_tell_words_apart_are_kept_by_later_commands(tmp_path):
    text = write(tmp_path / "text.txt", "फल फूल मल मूल ma ma\u0301\n" * 5)
    flags = {"input_file": text, "output_file": tmp_path / "vocab.txt", "vocab_size": 100}
    with pytest.raises(bertkit.InputError, match=r"would strip the marks .*फूल"):
        bertkit.run("build-vocab", **flags, do_lower_case=True)
    bertkit.run("build-vocab", **flags)
    tokens = bertkit.load_tokenizer(tmp_path / "vocab.txt").tokenize("फल फूल má")
    assert " ".join(tokens).replace(" ##", "") == "फल फूल má"


def test_a_vocabulary_has_its_size_and_the_usual_special_ids(learned):
    tokenizer = bertkit.load_tokenizer(learned / "vocab.txt")
    assert len(tokenizer.vocab) == len(tokenizer.inv_vocab) == 2000
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    assert tokenizer.convert_tokens_to_ids(special) == [0, 100, 101, 102, 103]
    assert tokenizer.tokenize("The Function中文") == ["the", "function", "中", "文"]
    assert "[UNK]" not in tokenizer.tokenize((learned / "text.txt").read_text())
    assert not {"##中", "##."} & tokenizer.vocab.keys()


@pytest.mark.slow
def test_it_splits_held_out_text_no_more_than_hugging_faces(learned, peers):
    files = learned / "text.txt", learned / "held_out.txt"
    theirs = json.loads(python(THEIR_PIECES, *files, 2000, interpreter=peers))
    ours = len(bertkit.load_tokenizer(learned / "vocab.txt").encode(files[1].read_text()))
    assert ours <= 1.03 * theirs


def test_stray_characters_give_way_to_common_words():
    words = ["".join(each) for each in itertools.product("abcdefghij", repeat=3)]
    strays = [chr(0x4E00 + number) for number in range(300)]
    counts = collections.Counter(dict.fromkeys(words, 200) | dict.fromkeys(strays, 1))
    counts.update({"é": 30, "~": 1})
    tokens = set(learn_vocabulary(counts, 600))
    assert len(tokens) == 600 and tokens.isdisjoint(strays)
    assert {"é", "##é", "~"} <= tokens
    assert set(learn_vocabulary(counts, 2000)) >= {*words, *strays}


def test_a_size_that_cannot_hold_the_alphabet_is_refused(learned, tmp_path):
    flags = {"input_file": learned / "text.txt", "output_file": tmp_path / "vocab.txt"}
    assert "Raise --vocab_size" in refusal("build-vocab", **flags, vocab_size=20)


def test_added_words_fill_unused_slots_first_and_start_from_their_pieces(
    pretrained, tokenizer, tmp_path
):
    text = write(tmp_path / "text.txt", "Kinase " * 9 + "enzyme " * 5 + "cats cats cat cat once")
    bertkit.run(
        "build-vocab", input_file=text, init_checkpoint=pretrained, output_dir=tmp_path / "m"
    )
    model = bertkit.load(tmp_path / "m")
    ids = model.tokenizer.encode("kinase enzyme cats")
    assert (ids, model.config.vocab_size) == ([1, 2, len(TOKENS)], len(TOKENS) + 1)
    for name in ("bert/embeddings/word_embeddings", "cls/predictions/output_bias"):
        old, new = read_weights(pretrained)[name], read_weights(tmp_path / "m")[name]
        np.testing.assert_allclose(new[1], old[tokenizer.encode("kinase")].mean(axis=0))
        np.testing.assert_array_equal(new[3:-1], old[3:])
