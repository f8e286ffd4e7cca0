"""--encoding reaches every reader. One character in Big5 is too little to tell it without."""

import json

import pytest

import bertkit
from cli.commands import find_command
from core.lazy_import import import_by_name
from tests.support import TOKENS, read_features, write
from tests.tasks.fakes import FakeRun

WORD = "中"
QUESTION = {"id": "1", "question": "who", "answers": [{"text": "cat", "answer_start": 0}]}
SQUAD = {"data": [{"paragraphs": [{"context": f"cat {WORD}", "qas": [QUESTION]}]}]}


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.txt", f"the {WORD} cat\n".encode("big5"))


@pytest.mark.parametrize(
    ("command", "content"),
    [
        ("run_classifier", f"text,label\n{WORD},a\ncat,b"),
        ("run_classifier", f"sentence\tlabel\n{WORD}\t1"),
        ("run_squad", json.dumps(SQUAD, ensure_ascii=False)),
        ("run_ner", f"{WORD} B-LOC\ncat O"),
        ("run_swag", f"sent1,ending0,ending1,label\n{WORD},a,b,0"),
    ],
    ids=["table", "GLUE", "SQuAD", "CoNLL", "SWAG"],
)
def test_it_reaches_the_training_and_dev_files(tmp_path, command, content):
    path, _ = (write(tmp_path / name, content.encode("big5")) for name in ("train.tsv", "dev.tsv"))
    files = {"train_file": path, "predict_file" if command == "run_squad" else "eval_file": path}
    if content.startswith("sentence"):
        files = {"task_name": "SST-2", "data_dir": tmp_path}
    script = find_command(command)
    run = FakeRun(script.options_type, import_by_name(script.task), tmp_path / "run")
    task = run.read(**files, do_eval=True, encoding="big5")
    for part in (task.train, *task.dev):
        assert TOKENS.index(WORD) in part.examples[0].token_ids


def test_it_reaches_corpora_and_vocabularies(source, toys, tmp_path):
    flags = {"input_file": source, "output_file": tmp_path / "out", "encoding": "big5"}
    for command in ("prepare-corpus", "build-vocab"):
        bertkit.run(command, **flags)
        assert WORD in (tmp_path / "out").read_text()
    flags |= {"vocab_file": toys / "vocab.txt", "objective": "mlm", "dupe_factor": 1}
    bertkit.run("create_pretraining_data", **flags)
    [record] = read_features(tmp_path / "out")
    assert TOKENS.index(WORD) in record["input_ids"] + record["masked_lm_ids"]


def test_it_reaches_the_lines_that_a_model_is_run_on(source, two_layers, tmp_path):
    flags = {"input_file": source, "output_file": tmp_path / "out", "encoding": "big5"}
    bertkit.run("predict", **flags, model=two_layers)
    assert json.loads((tmp_path / "out").read_text())["text"] == f"the {WORD} cat"
    bertkit.run("extract_features", **flags, init_checkpoint=two_layers, layers=-1)
    assert json.loads((tmp_path / "out").read_text())["features"][2]["token"] == WORD


def test_it_reaches_a_list_of_new_words(two_layers, tmp_path):
    words = write(tmp_path / "words.txt", "жук\n".encode("mac_cyrillic"))
    flags = {"init_checkpoint": two_layers, "output_dir": tmp_path / "model"}
    bertkit.run("build-vocab", **flags, words_file=words, encoding="mac_cyrillic")
    assert bertkit.load_tokenizer(tmp_path / "model").tokenize("жук") == ["жук"]


def test_an_unknown_name_is_refused(source, tmp_path):
    with pytest.raises(bertkit.InputError, match="--encoding"):
        bertkit.run("prepare-corpus", input_file=source, output_file=tmp_path / "o", encoding="x")
