import json
import math
import pickle

import pytest

import bertkit
from model_io.model_spec import Overrides
from model_io.stored_model import open_model
from tasks import heads
from tasks.question_answering.options import SquadOptions
from tests.support import QUICK, refusal, write
from tests.their_folders import NEW, PIECES, write_their_folder

ZORB = {"content": "zorb", "normalized": True, "special": False}


def adding(folder, *tokens):
    decoder = {NEW + place: token for place, token in enumerate(tokens)}
    return write_their_folder(folder, tokenizer_config={"added_tokens_decoder": decoder})


@pytest.mark.parametrize(
    "files",
    [
        {"added_tokens": {"zorb": NEW}},
        {"tokenizer": {"added_tokens": [ZORB | {"id": NEW}]}},
        {"tokenizer_config": {"added_tokens_decoder": {NEW: ZORB, 5: {"content": "[SEP]"}}}},
    ],
)
def test_an_added_token_is_read_from_any_of_its_files(tmp_path, files):
    tokenizer = bertkit.load_tokenizer(write_their_folder(tmp_path, **files))
    assert tokenizer.encode("a Zorb") == [PIECES.index("a"), NEW]
    assert "[SEP]" not in tokenizer.tokenize("[SEP]")


def test_added_tokens_are_found_with_their_places(tmp_path):
    folder = adding(
        tmp_path,
        *(ZORB, {"content": "zorb-19"}, {"content": "New York"}),
        {"content": "<E>", "special": True},
        {"content": "ox", "single_word": True},
    )
    tokenizer = pickle.loads(pickle.dumps(bertkit.load_tokenizer(folder)))
    text = "catZÖRB\u0301dog zorb-19, NEW\tYORK<E><e> oxo ox"
    tokens = tokenizer.encode_with_offsets(text)
    assert [(tokenizer.inv_vocab[each.id], text[each.start : each.end]) for each in tokens] == [
        *(("cat", "cat"), ("zorb", "ZÖRB\u0301"), ("dog", "dog"), ("zorb-19", "zorb-19")),
        *((",", ","), ("New York", "NEW\tYORK"), ("<E>", "<E>"), ("<", "<"), ("e", "e")),
        *((">", ">"), ("o", "o"), ("##x", "x"), ("##o", "o"), ("ox", "ox")),
    ]
    assert tokenizer.encode(text) == [token.id for token in tokens]


def test_naming_the_folders_own_vocab_txt_keeps_its_added_tokens(tmp_path):
    explicit = Overrides(vocab_file=str(adding(tmp_path, ZORB) / "vocab.txt"))
    assert open_model(str(tmp_path), overrides=explicit).spec.tokenizer.encode("zorb") == [NEW]


@pytest.mark.parametrize("index", [10**12, 9, -1])
def test_an_added_token_without_an_embedding_is_named(tmp_path, caplog, index):
    tokenizer = bertkit.load_tokenizer(write_their_folder(tmp_path, added_tokens={"zo": index}))
    assert tokenizer.tokenize("zo") == ["z", "##o"] and f"'zo' ({index})" in caplog.text


@pytest.mark.parametrize("index", ["last", None, math.inf])
def test_malformed_tokenizer_files_are_named(tmp_path, index):
    with pytest.raises(bertkit.InputError, match="not as transformers writes them"):
        bertkit.load_tokenizer(write_their_folder(tmp_path, added_tokens={"zorb": index}))


@pytest.mark.parametrize(
    ("config", "normalizer", "expected"),
    [
        ({}, {"lowercase": True}, "cafe 中 文"),
        ({}, {"lowercase": True, "strip_accents": False}, "café 中 文"),
        ({"strip_accents": False}, {"strip_accents": True}, "café 中 文"),
        ({}, {"handle_chinese_chars": False}, "cafe 中 ##文"),
        ({"tokenize_chinese_chars": False}, None, "cafe 中 ##文"),
        ({}, {"lowercase": False}, "[UNK] 中 文"),
    ],
)
def test_the_normalizer_is_followed(tmp_path, caplog, config, normalizer, expected):
    write_their_folder(tmp_path, tokenizer_config=config, tokenizer={"normalizer": normalizer})
    tokenizer = bertkit.load_tokenizer(tmp_path)
    assert tokenizer.tokenize("Café 中文") == expected.split()
    assert [token.end for token in tokenizer.encode_with_offsets("Café 中文")] == [4, 6, 7]
    assert "does not follow" not in caplog.text


def test_rules_that_are_not_followed_are_named(tmp_path, caplog):
    files = {
        "tokenizer_config": {"never_split": ["a.b"]},
        "tokenizer": {"normalizer": {"type": "NFKC"}},
    }
    open_model(str(write_their_folder(tmp_path, **files)))
    assert "never_split" in caplog.text and "NFKC" in caplog.text


@pytest.mark.parametrize(("stored", "expected"), [(64, 64), (int(1e30), 128), (1e30, 128)])
def test_model_max_length_is_the_default_length(tmp_path, stored, expected):
    write_their_folder(tmp_path, tokenizer_config={"model_max_length": stored})
    assert bertkit.load(tmp_path).max_seq_length == expected


def test_a_short_stored_length_leaves_room_for_the_context():
    options = SquadOptions.of(do_predict=True, predict_file="dev.json", output_dir="out")
    inherited = options.inheriting({"max_seq_length": 64})
    assert (inherited.max_seq_length, inherited.max_query_length) == (64, 16)


def test_a_regression_of_several_values_gives_them_as_they_are(toys, tmp_path):
    config = {"problem_type": "regression", "id2label": {0: "joy", 1: "calm", 2: "force"}}
    model = write_their_folder(tmp_path / "model", config, bias=[0.5, -2, 7])
    bertkit.run("export", model=model, format="huggingface", output_dir=tmp_path / "again")
    result = bertkit.load(tmp_path / "again").predict("a cat")
    assert (result.label, result.scores) == (None, {"joy": 0.5, "calm": -2, "force": 7})
    flags = {"predict_file": toys / "dev.csv", "do_predict": True, "output_dir": tmp_path / "out"}
    assert "predicts 3 values" in refusal("run_classifier", init_checkpoint=model, **flags)


def test_a_single_multi_label_output_is_a_probability(tmp_path):
    config = {"problem_type": "multi_label_classification", "id2label": {0: "rude"}}
    result = bertkit.load(write_their_folder(tmp_path, config, bias=[math.log(3)])).predict("a cat")
    assert (result.labels, result.score) == (("rude",), pytest.approx(0.75))


@pytest.mark.parametrize("revision", [None, "0a1b2c3", "refs/pr/7"])
def test_a_hub_name_may_pin_a_revision_and_all_files_come_from_one_commit(
    tmp_path, monkeypatch, revision
):
    folder, asked = write_their_folder(tmp_path), []

    def fetch(name, file="", *, revision, allow_patterns=None):
        asked.append((name, revision))
        return str(folder / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch)
    monkeypatch.setattr("huggingface_hub.snapshot_download", fetch)
    open_model("someone/bert" + (f"@{revision}" if revision else ""), heads())
    assert asked == [("someone/bert", revision), ("someone/bert", folder.name)]


@pytest.mark.slow
def test_the_rules_pass_through_training_and_export(toys, tmp_path, caplog):
    start = write_their_folder(
        tmp_path / "start", added_tokens={"zorb": NEW}, tokenizer_config={"strip_accents": False}
    )
    run = tmp_path / "run"
    flags = QUICK | {"train_file": toys / "dev.csv", "num_train_epochs": 1, "output_dir": run}
    bertkit.run("run_classifier", init_checkpoint=start, **flags)
    bertkit.run("run_classifier", init_checkpoint=start, **flags)
    assert "nothing to train" in caplog.text
    assert json.loads((run / "bertkit.json").read_text())["format_version"] == 2
    bertkit.run("export", model=run, format="huggingface", output_dir=tmp_path / "export")
    words = write(tmp_path / "words.txt", "Crème")
    bertkit.run("build-vocab", init_checkpoint=run, words_file=words, output_dir=tmp_path / "more")
    for folder in ("run", "export", "more"):
        tokenizer = bertkit.load_tokenizer(tmp_path / folder)
        assert tokenizer.tokenize("catzorb Café") == ["cat", "zorb", "café"]
    assert tokenizer.tokenize("Crème") == ["crème"]
    message = refusal("export", model=run, format="saved_model_text", output_dir=tmp_path / "text")
    assert "added tokens" in message


@pytest.mark.slow
def test_a_run_that_began_without_the_rules_goes_on_without_them(toys, tmp_path, caplog):
    start = write_their_folder(tmp_path / "start")
    flags = QUICK | {"train_file": toys / "dev.csv", "output_dir": tmp_path / "run"}
    bertkit.run("run_classifier", init_checkpoint=start, **flags | {"num_train_epochs": 1})
    write(start / "added_tokens.json", json.dumps({"the cat": NEW}))
    bertkit.run("run_classifier", init_checkpoint=start, **flags | {"num_train_epochs": 2})
    assert "Resuming from" in caplog.text and "began without the tokenizer rules" in caplog.text
    assert bertkit.load_tokenizer(tmp_path / "run").tokenize("the cat") == ["the", "cat"]


@pytest.mark.slow
def test_a_text_export_follows_the_normalizer(tmp_path):
    import tensorflow as tf

    config = {"strip_accents": False, "tokenize_chinese_chars": False}
    model = write_their_folder(tmp_path / "model", tokenizer_config=config)
    bertkit.run("export", model=model, format="saved_model_text", output_dir=tmp_path / "1")
    outputs = tf.saved_model.load(tmp_path / "1").signatures["tokenize"](tf.constant(["Café 中文"]))
    assert [PIECES[index] for index in outputs["token_ids"][0]] == ["café", "中", "##文"]
