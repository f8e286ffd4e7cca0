import json
import pickle
import random
import types

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import bertkit
from data.batches.examples import TextEncoder
from data.records.masking import Masker
from data.records.record_files import RecordIndex
from model_io.stored_model import open_model
from tasks.question_answering.windows import WindowMaker
from tasks.tagging.words import encode_words
from tests.support import read_weights, refusal, write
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


def edit(path, **changes):
    write(path, json.dumps(json.loads(path.read_text()) | changes))


def test_a_separator_typed_in_a_text_stays_text_and_a_users_marker_is_found(tmp_path):
    path = write_relative(tmp_path, "xlm-roberta") / "tokenizer.json"
    theirs = Tokenizer.from_file(str(path))
    assert 2 in theirs.encode("a</s> cat", add_special_tokens=False).ids
    theirs.add_special_tokens(["<e1>"])
    theirs.save(str(path))
    tokenizer = bertkit.load_tokenizer(tmp_path)
    assert tokenizer.tokenize("a</s> cat<e1>")[-5:] == ["<unk>", "s", "<unk>", "▁cat", "<e1>"]


def test_a_fault_of_the_library_is_not_blamed_on_the_files(roberta, monkeypatch):
    monkeypatch.setattr("tokenizers.Tokenizer", types.SimpleNamespace(from_str=lambda _: None))
    with pytest.raises(AttributeError, match="no_padding"):
        open_model(str(roberta))


@pytest.mark.parametrize(
    ("config", "tokenizer_config", "expected"),
    [
        ({}, {}, True),
        ({}, {"model_input_names": ["input_ids", "attention_mask"]}, False),
        ({"transformers_version": "5.1.0"}, {"tokenizer_class": "TokenizersBackend"}, False),
        ({"transformers_version": "4.9.0"}, {"tokenizer_class": "PreTrainedTokenizerFast"}, True),
        ({"model_type": "roberta"}, {"tokenizer_class": "BertTokenizer"}, True),
        ({"model_type": "roberta"}, {}, False),
    ],
)
def test_segments_are_read_if_the_tokenizer_gives_them(
    tmp_path, config, tokenizer_config, expected
):
    write_their_folder(tmp_path, config, tokenizer_config=tokenizer_config)
    tensors = load_file(tmp_path / "model.safetensors")
    bare = {name.removeprefix("bert."): each for name, each in tensors.items()}
    save_file(bare, tmp_path / "model.safetensors")
    stored = open_model(str(tmp_path)).spec.config.to_dict()
    assert bertkit.BertConfig.from_dict(stored).reads_segments == expected


def test_a_tied_decoder_stands_for_the_embeddings_and_no_other_is_run(roberta):
    path, table = roberta / "model.safetensors", "embeddings.word_embeddings.weight"
    tensors = load_file(path)
    words = tensors.pop(table)
    tensors |= {"lm_head.decoder.weight": words, "lm_head.decoder.bias": words[:, 0].copy()}
    save_file(tensors, path)
    model = open_model(str(roberta))
    assert (model.weights.read("bert/embeddings/word_embeddings") == words).all()
    assert "cls/predictions/output_bias" in model.weights.shapes and not model.unsupported
    save_file(tensors | {table: words + 1}, path)
    assert "not tied" in refusal("predict", "a", model=roberta)
    save_file(tensors | {table: words.copy()}, path)
    edit(roberta / "config.json", hidden_act="relu")
    assert "activation is not its hidden_act" in open_model(str(roberta)).unsupported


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
