import dataclasses
import json
import shutil

import pytest

import bertkit
from data.tokenization.vocabulary import Vocabulary
from model_io.stored_model import open_model
from tests.support import TOKENS, write


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained("run_classifier"), tmp_path / "model")


def edit(path, without=None, **changes):
    stored = json.loads(path.read_text()) | changes
    write(path, json.dumps({key: value for key, value in stored.items() if key != without}))


@pytest.mark.parametrize(
    ("tokens", "change"),
    [
        (TOKENS[:9] + TOKENS[10:], f"it has {len(TOKENS) - 1} entries, not {len(TOKENS)}"),
        (TOKENS[:1] + TOKENS[2:], "entries, not"),
        (TOKENS[:-1], "entries, not"),
        (sorted(TOKENS), "changed or moved"),
        ([*TOKENS[:9], "wolf", *TOKENS[10:]], "changed or moved"),
    ],
)
def test_an_edited_vocabulary_is_refused(folder, tokens, change):
    write(folder / "vocab.txt", "\n".join(tokens))
    with pytest.raises(bertkit.InputError, match=f"vocab.txt is not the vocabulary.*{change}"):
        bertkit.load(folder)


def test_unused_slots_may_be_filled_and_the_file_saved_otherwise(folder):
    write(folder / "vocab.txt", "\ufeff" + "\r\n".join(["[PAD]", "wolf", *TOKENS[2:], "", ""]))
    assert bertkit.load_tokenizer(folder).encode("wolf") == [1]


@pytest.mark.parametrize(
    ("word", "encoding", "stray", "is_noted"),
    [
        ("café", "utf-16", b"", True),
        ("café", "utf-16", b"", False),
        ("café", "cp1252", b"", True),
        ("ещё", "cp1251", b"", True),
        ("café", "utf-8", b"\xe9", True),
    ],
)
def test_a_vocabulary_that_0_1_copied_in_another_encoding_keeps_its_ids(
    folder, tmp_path, word, encoding, stray, is_noted
):
    model, tokens = open_model(str(folder)), [*filter(str.isascii, TOKENS[:-1]), word]
    spec = dataclasses.replace(model.spec, vocabulary=Vocabulary(tokens))
    metadata = spec.noted_in(model.metadata)
    (metadata if is_noted else dataclasses.replace(metadata, made_with=None)).write(str(folder))
    write(folder / "vocab.txt", "\r\n".join([*tokens, ""]).encode(encoding) + stray)
    open_model(str(folder)).spec.write(str(tmp_path))
    assert (tmp_path / "vocab.txt").read_text("utf-8").split("\n") == [*tokens, ""]


def test_a_vocabulary_named_in_place_of_a_lost_one_is_checked(folder, tmp_path):
    (folder / "vocab.txt").unlink()
    with pytest.raises(bertkit.InputError, match="is not the vocabulary"):
        bertkit.load(folder, vocab_file=write(tmp_path / "other.txt", "\n".join(sorted(TOKENS))))


def test_deleted_metadata_is_noticed_and_the_way_out_works(folder):
    assert open_model(str(folder)).spec.config.extras == {}
    (folder / "bertkit.json").unlink()
    with pytest.raises(bertkit.InputError, match="remove needs_bertkit_json"):
        open_model(str(folder))
    edit(folder / "bert_config.json", without="needs_bertkit_json")
    assert bertkit.load(folder).labels == ("0", "1")


def test_a_pretrained_model_needs_only_the_originals_three_files(pretrained, tmp_path, caplog):
    shutil.copytree(pretrained, tmp_path / "model", ignore=lambda *_: ["bertkit.json"])
    assert isinstance(bertkit.load(tmp_path / "model"), bertkit.MaskFiller)
    assert "missing" not in caplog.text


@pytest.mark.parametrize(
    "size",
    [
        *("vocab_size", "hidden_size", "num_hidden_layers", "intermediate_size"),
        *("max_position_embeddings", "type_vocab_size"),
    ],
)
def test_a_config_that_contradicts_the_weights_is_named_whatever_its_size(folder, size):
    edit(folder / "bert_config.json", **{size: 10**15})
    with pytest.raises(bertkit.InputError, match=f"contradicts .* its {size} is {10**15}"):
        bertkit.load(folder)


def test_another_number_of_heads_is_noticed_though_the_weights_fit(folder, caplog, capsys):
    edit(folder / "bert_config.json", num_attention_heads=4)
    with pytest.raises(bertkit.InputError, match="trained with 2 attention heads"):
        bertkit.load(folder)
    bertkit.run("info", folder)
    assert "2 attention heads" in caplog.text and "parameters" in capsys.readouterr().out


@pytest.mark.parametrize(
    "change", [{"head": ["tagging"]}, {"labels": 3}, {"run": "x"}, {"tokenizer_rules": {"a": 1}}]
)
def test_a_card_with_a_value_of_another_kind_is_named(folder, change):
    edit(folder / "bertkit.json", **change)
    with pytest.raises(bertkit.InputError, match=f"bertkit.json: {next(iter(change))} cannot be"):
        bertkit.load(folder)
