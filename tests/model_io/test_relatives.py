import json
import pickle
import random

import numpy as np
import pytest

import bertkit
from data.batches.examples import TextEncoder
from data.records.masking import Masker
from data.records.record_files import RecordIndex
from model_io.stored_model import open_model
from tasks.question_answering.context_windows import WindowMaker
from tasks.tagging.word_windows import encode_words
from tests.support import read_weights, refusal
from tests.their_folders import write_relative, write_their_folder

POSITIONS = "bert/embeddings/position_embeddings"


@pytest.fixture
def roberta(tmp_path):
    return write_relative(tmp_path / "roberta", "roberta")


@pytest.mark.parametrize("padding", [1, 3])
def test_positions_start_after_the_paddings(tmp_path, padding):
    model = open_model(str(write_relative(tmp_path / "a", "roberta", padding)))
    berts = open_model(str(write_their_folder(tmp_path / "b")))
    assert model.spec.config.max_position_embeddings == 128
    assert (model.weights.read(POSITIONS) == berts.weights.read(POSITIONS)).all()


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta"])
def test_a_pair_has_two_separators_and_one_segment(tmp_path, family):
    tokenizer = bertkit.load_tokenizer(write_relative(tmp_path, family))
    [pair] = TextEncoder(tokenizer, 8)([" cat" * 9, " dog" * 9])
    pieces = "".join(tokenizer.convert_ids_to_tokens(pair.token_ids)).replace("▁", "Ġ")
    assert pieces == "<s>ĠcatĠcat</s></s>ĠdogĠdog</s>" and not pair.segment_ids.any()
    windows = WindowMaker(tokenizer, 8, 4, 4)(" dog" * 9, " the cat")
    assert [each.token_ids[windows.offset] for each in windows.examples] == tokenizer.encode(
        " the cat"
    )


def test_byte_level_pieces_keep_their_places(roberta):
    tokenizer = pickle.loads(pickle.dumps(bertkit.load_tokenizer(roberta)))
    spans = [token[1:] for token in tokenizer.encode_with_offsets("a red  é\ud800 cat")]
    assert spans == [(0, 1), (2, 5), (6, 6), (7, 7), (7, 8), (7, 8), (8, 9), (10, 13)]
    assert encode_words(["red", "cat"], tokenizer) == [[n] for n in tokenizer.encode(" red cat")]
    assert 2 not in tokenizer.encode("a</s>")
    ids = [0, *tokenizer.encode(" cats cats"), 2]
    assert Masker(tokenizer.vocabulary, True)(ids, 3, random.Random(0))[1] in ([1, 2], [3, 4])


def test_records_have_the_models_own_layout(roberta, toys, tmp_path):
    flags = {"input_file": toys / "corpus.txt", "max_seq_length": 32, "dupe_factor": 1}
    bertkit.run("create_pretraining_data", **flags, vocab_file=roberta, output_file=tmp_path / "r")
    records = RecordIndex().open(str(tmp_path / "r")).examples(0)
    assert records.lengths.max() == 32 and not records.segment_ids.any()
    assert ((records.words() == 2).sum(axis=1) == 3).all()


@pytest.mark.parametrize("family", ["distilbert", "roberta"])
def test_a_relative_learns_and_is_exported_whole(task_flags, tmp_path, family):
    flags = task_flags["run_classifier"] | {
        "init_checkpoint": write_relative(tmp_path / "a", family)
    }
    flags |= {"max_seq_length": 64, "learning_rate": 3e-3}
    assert (
        bertkit.run("run_classifier", **flags, output_dir=tmp_path / "run")["eval_accuracy"] > 0.8
    )
    assert json.loads((tmp_path / "run/bertkit.json").read_text())["format_version"] == 2
    segments = read_weights(tmp_path / "run")["bert/embeddings/token_type_embeddings"]
    assert segments.any() == (family == "roberta")

    bertkit.run("export", model=tmp_path / "run", format="huggingface", output_dir=tmp_path / "b")
    ours, theirs = (bertkit.load(tmp_path / name).predict("a", "good") for name in ("run", "b"))
    assert theirs.scores == pytest.approx(ours.scores, abs=1e-6) and np.isfinite(ours.score)


def test_what_needs_word_pieces_says_so(roberta, toys, tmp_path):
    flags = {"output_dir": tmp_path / "new"}
    assert "--format=saved_model," in refusal(
        "export", model=roberta, format="saved_model_text", **flags
    )
    flags |= {"init_checkpoint": roberta, "input_file": toys / "corpus.txt", "num_new_words": 2}
    assert "only to WordPiece" in refusal("build-vocab", **flags)
