"""Tokenizers that transformers itself has changed and saved."""

import json
import random

import pytest

import bertkit
from tests.support import python, write
from tests.their_folders import write_their_folder

PROGRAM = """
import json, pathlib, sys
from transformers import AddedToken, AutoTokenizer

work = pathlib.Path(sys.argv[1])
texts, ids = json.loads((work / "texts.json").read_text()), {}
for folder in work.glob("model*"):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if folder.name != "model-export":
        whole = AddedToken("ox", single_word=True)
        tokenizer.add_tokens(["zorb", "Zorb-19", "new york", "crème", "中国", whole])
        tokenizer.add_tokens(["<E>", "[unused1]"], special_tokens=True)
        tokenizer.save_pretrained(folder)
    ids[folder.name] = tokenizer(texts, add_special_tokens=False)["input_ids"]
print(json.dumps(ids))
"""
SETTINGS = [
    {"do_lower_case": True},
    {"do_lower_case": True, "strip_accents": False},
    {"do_lower_case": False, "strip_accents": True},
    {"do_lower_case": False, "tokenize_chinese_chars": False},
]
PARTS = "zorb ZORB Zorb -19 new york crème CREME café Cafe 中 国 文 ox <E> <e> [unused1] cat s ."


@pytest.mark.slow
def test_added_tokens_and_normalizers_give_transformers_ids(peers, tmp_path):
    rng, parts = random.Random(0), [*PARTS.split(), *" " * 8, "\t", "\xad", "new york"]
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 12))) for _ in range(2000)]
    write(tmp_path / "texts.json", json.dumps(texts))
    for number, settings in enumerate(SETTINGS):
        write_their_folder(tmp_path / f"model-{number}", tokenizer_config=settings)
    added = {"content": "ox", "single_word": True, "normalized": True}
    source = write_their_folder(tmp_path / "source")
    size = len(bertkit.load_tokenizer(source).vocabulary)
    config = {"strip_accents": False, "added_tokens_decoder": {size: added}}
    write_their_folder(source, tokenizer_config=config)
    bertkit.run("export", model=source, format="huggingface", output_dir=tmp_path / "model-export")

    theirs = json.loads(python(PROGRAM, tmp_path, interpreter=peers).splitlines()[-1])
    assert len(theirs) == len(SETTINGS) + 1
    for name, expected in theirs.items():
        tokenizer = bertkit.load_tokenizer(source if name == "model-export" else tmp_path / name)
        for text, ids in zip(texts, expected, strict=True):
            assert tokenizer.encode(text) == ids, (name, text)
