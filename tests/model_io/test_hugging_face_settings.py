import json
import math
import pickle
import shutil

import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

import bertkit
from model_io.metadata import ModelMetadata
from model_io.model_spec import Overrides
from model_io.stored_model import open_model
from tasks import heads
from tasks.question_answering.options import SquadOptions
from tests.support import QUICK, refusal, write
from tests.their_folders import NEW, PIECES, add_modules, write_their_folder
from training.resume import started_from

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


def test_an_added_token_without_an_embedding_is_named(tmp_path, caplog):
    index = 10**12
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
        ({"tokenize_chinese_chars": False}, {}, "cafe 中 ##文"),
        ({}, {"normalizers": [{"type": "Lowercase"}, {"lowercase": True}]}, "cafe 中 文"),
        ({}, {"lowercase": False}, "[UNK] 中 文"),
    ],
)
def test_the_normalizer_is_followed(tmp_path, config, normalizer, expected):
    write_their_folder(tmp_path, tokenizer_config=config, tokenizer={"normalizer": normalizer})
    tokenizer = bertkit.load_tokenizer(tmp_path)
    assert tokenizer.tokenize("Café 中文") == expected.split()
    assert [token.end for token in tokenizer.encode_with_offsets("Café 中文")] == [4, 6, 7]


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"config": {"tokenizer_class": "BertJapaneseTokenizer"}}, "class BertJapaneseTokenizer"),
        ({"tokenizer_config": {"tokenizer_class": "PhobertTokenizer"}}, "class PhobertTokenizer"),
        ({"tokenizer_config": {"auto_map": {"AutoTokenizer": ["a.B"]}}}, "code of its own"),
        ({"tokenizer_config": {"never_split": ["[SEP]", "a.b"]}}, r"never_split \(a.b\)"),
        ({"tokenizer_config": {"do_basic_tokenize": False}}, "do_basic_tokenize"),
        ({"tokenizer_config": {"unk_token": {"content": "<unk>"}}}, "unk_token <unk>"),
        ({"tokenizer": {"normalizer": {"type": "NFKC"}}}, "normalizer NFKC"),
        ({"tokenizer": {"normalizer": {"clean_text": False}}}, "clean_text"),
        ({"tokenizer": {"pre_tokenizer": None}}, "no pre_tokenizer"),
        ({"added_tokens": {"zo": 9}}, "'zo' at the id 9"),
        ({"added_tokens": {"zo": -1}}, "'zo' at the id -1"),
    ],
)
def test_a_tokenizer_that_is_not_followed_is_refused(tmp_path, files, named):
    with pytest.raises(bertkit.InputError, match=f"{named}.*cannot give it the token ids"):
        open_model(str(write_their_folder(tmp_path, **files)))


def test_a_word_piece_tokenizer_of_other_steps_is_run_by_the_library(tmp_path):
    ids = {token: index for index, token in enumerate(PIECES)}
    theirs = tokenizers.Tokenizer(tokenizers.models.WordPiece(ids, unk_token="[UNK]"))
    theirs.normalizer = tokenizers.normalizers.NFKC()
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    theirs.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 5), ("[CLS]", 4))
    write_their_folder(tmp_path, tokenizer_config={"tokenizer_class": "PreTrainedTokenizerFast"})
    theirs.save(str(tmp_path / "tokenizer.json"))
    tokenizer = bertkit.load_tokenizer(tmp_path)
    assert tokenizer.tokenize("ｃａｔs Cat") == ["cat", "##s", "[UNK]"]
    assert all(PIECES[index][:2] == "##" for index in tokenizer.vocabulary.continuations())


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"tokenizer_config": {"truncation_side": "left"}}, "truncation_side left"),
        ({"tokenizer": {"truncation": {"direction": "Left"}}}, "truncation_side left"),
        (
            {"config_sentence_transformers": {"prompts": {"a": "b"}, "default_prompt_name": "a"}},
            "default prompt",
        ),
    ],
)
def test_what_changes_only_its_outputs_lets_a_model_be_a_start(tmp_path, files, named):
    folder = write_their_folder(tmp_path, bias=[0.5], **files)
    assert open_model(str(folder)).spec.tokenizer.tokenize("cat") == ["cat"]
    with pytest.raises(bertkit.InputError, match=f"{named}.*would be wrong"):
        bertkit.load(folder)


def test_sentence_transformers_arguments_are_followed_from_an_early_file(tmp_path):
    encoder = {
        "max_seq_length": 9,
        "tokenizer_args": {"strip_accents": False},
        "config_args": {"layer_norm_eps": 0.5},
    }
    add_modules(write_their_folder(tmp_path), ("Pooling", {}), sentence_roberta_config=encoder)
    model = open_model(str(tmp_path))
    assert (model.metadata.sentence.max_seq_length, model.spec.config.layer_norm_eps) == (9, 0.5)
    assert model.spec.tokenizer.tokenize("Café") == ["café"]


def test_a_change_of_one_matrix_is_noticed_and_old_runs_go_on(tmp_path):
    before, copy = (open_model(str(write_their_folder(tmp_path / name))) for name in "ab")
    assert before.weights.fingerprint() == copy.weights.fingerprint()
    tensors = load_file(tmp_path / "b/model.safetensors")
    tensors["bert.encoder.layer.0.attention.self.query.weight"][3, 4] += 1e-3
    save_file(tensors, tmp_path / "b/model.safetensors")

    def run_from(fingerprint):
        return ModelMetadata(run={"start": {"fingerprint": fingerprint}})

    assert not started_from(run_from(before.weights.fingerprint()), open_model(str(tmp_path / "b")))
    assert started_from(run_from("3e30c957dc655929"), before)  # As version 0.1 gave it.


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


@pytest.mark.parametrize("label", ["toxic", "LABEL_0"])
def test_a_single_output_is_a_probability_and_is_exported_as_it_came(tmp_path, label):
    model = write_their_folder(tmp_path / "a", {"id2label": {0: label}}, bias=[math.log(3)])
    bertkit.run("export", model=model, format="huggingface", output_dir=tmp_path / "b")
    assert "problem_type" not in json.loads((tmp_path / "b/config.json").read_text())
    result = bertkit.load(tmp_path / "b").predict("a cat")
    assert (result.label, result.score) == (label, pytest.approx(0.75))


@pytest.mark.parametrize(
    ("config", "labels"), [({}, ("LABEL_0",)), ({"problem_type": "regression"}, None)]
)
def test_a_single_unnamed_output_is_still_scored_as_a_regression(tmp_path, config, labels):
    model = open_model(str(write_their_folder(tmp_path, config, bias=[2.0])), heads())
    assert model.metadata.labels == labels
    assert model.as_regression().metadata.head_settings == {}


@pytest.mark.slow
def test_a_cross_encoder_is_scored_on_values_and_teaches_them(tmp_path):
    model = write_their_folder(tmp_path / "model", bias=[2.0])
    rows = "".join(f"a cat,{'the dog ' * n},{n + 0.5}\n" for n in range(1, 9))
    file = write(tmp_path / "pairs.csv", f"sentence1,sentence2,score\n{rows}")
    flags = {"init_checkpoint": model, "eval_file": file, "do_eval": True}
    scores = bertkit.run("run_classifier", **flags, output_dir=tmp_path / "scored")
    assert scores["eval_mae"] == pytest.approx(3.125)  # The mean distance of the scores from 2.
    export = {"format": "onnx", "quantize": "int8", "output_dir": tmp_path / "int8"}
    bertkit.run("export", model=model, eval_file=file, **export)
    flags |= {"train_file": file, "do_train": True, "train_batch_size": 4, "teacher": model}
    bertkit.run("run_classifier", **flags, num_train_epochs=1, output_dir=tmp_path / "student")
    assert bertkit.load(tmp_path / "student").labels == ()


def test_an_export_keeps_long_text_and_says_what_transformers_will_do(trained, tmp_path, caplog):
    run = shutil.copytree(trained("run_classifier"), tmp_path / "run")
    stored = json.loads((run / "bertkit.json").read_text())
    stored["input_settings"]["long_text"] = "head_tail"
    write(run / "bertkit.json", json.dumps(stored))
    bertkit.run("export", model=run, format="huggingface", output_dir=tmp_path / "export")
    text = "the cat " * 200 + "is good"
    ours, theirs = (bertkit.load(tmp_path / name).predict(text) for name in ("run", "export"))
    assert theirs.scores == pytest.approx(ours.scores, abs=1e-6)
    for said in (caplog.text, (tmp_path / "export/README.md").read_text()):
        assert "--long_text=head_tail" in said and "transformers reads only" in said
    library = tokenizers.Tokenizer.from_file(str(tmp_path / "export/tokenizer.json"))
    pair = library.encode("A cat", "dogs")
    assert (pair.tokens, pair.type_ids[-1]) == (
        ["[CLS]", "a", "cat", "[SEP]", "dog", "##s", "[SEP]"],
        1,
    )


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
def test_a_text_export_follows_the_normalizer(tmp_path):
    import tensorflow as tf

    config = {"strip_accents": False, "tokenize_chinese_chars": False}
    model = write_their_folder(tmp_path / "model", tokenizer_config=config)
    bertkit.run("export", model=model, format="saved_model_text", output_dir=tmp_path / "1")
    outputs = tf.saved_model.load(tmp_path / "1").signatures["tokenize"](tf.constant(["Café 中文"]))
    assert [PIECES[index] for index in outputs["token_ids"][0]] == ["café", "中", "##文"]
