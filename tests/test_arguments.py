"""An argument of the wrong type is named in an InputError, throughout the public API."""

import numpy as np
import pytest

import bertkit
from tasks import classification, multiple_choice, pretraining, question_answering, tagging
from tests.support import TOKENS
from tests.tasks import fakes


def model(task, width=2):
    labels = ("O", "B-PER") if task in (classification, tagging) else None
    return fakes.predictor(task.HEAD, lambda *_: range(width), labels=labels)


def filler():
    return model(pretraining, len(TOKENS))


CALLS = [
    *(("top_k", lambda k=k: filler().fill_mask("[MASK]", k)) for k in ("3", 2.5, None, 0, [3])),
    ("texts", lambda: filler().fill_mask(3)),
    ("texts", lambda: filler().embed({"text": "a"})),
    ("pooling", lambda: filler().embed("a", ["mean"])),
    ("texts[1]", lambda: model(classification).predict(["a", float("nan")])),
    ("text_pairs", lambda: model(classification).predict("a", 3)),
    ("texts", lambda: model(tagging).predict(b"anna")),
    ("context", lambda: model(question_answering).predict("Who?", None)),
    ("null_threshold", lambda: model(question_answering).predict("?", "a", null_threshold="0")),
    ("choices", lambda: model(multiple_choice, 1).predict(["a"], None)),
    ("choices[1]", lambda: model(multiple_choice, 1).predict("a", ["b", 2])),
    ("text", lambda: filler().tokenizer.encode(None)),
    ("text", lambda: filler().tokenizer.encode_with_offsets(["a"])),
    ("text", lambda: filler().tokenizer.tokenize(3)),
    ("tokens", lambda: filler().tokenizer.convert_tokens_to_ids("cat")),
    ("ids", lambda: filler().tokenizer.convert_ids_to_tokens(["3"])),
    ("ids", lambda: filler().tokenizer.convert_ids_to_tokens(np.zeros((2, 2), int))),
    ("padding", lambda: filler().tokenizer(["a"], padding="max_length")),
    ("the length", lambda: filler().tokenizer(["a"], max_length=2)),
    ("texts[1]", lambda: filler().tokenizer(["a", None])),
    ("tokenizer", lambda: bertkit.BertPreprocessor("vocab.txt")),
    ("sequence_length", lambda: bertkit.BertPreprocessor(filler().tokenizer, "8")),
    ("encoder", lambda: bertkit.save_encoder("model", filler().tokenizer, "out")),
    ("vocab_file", lambda: bertkit.Tokenizer(None)),
    ("do_lower_case", lambda: bertkit.Tokenizer(filler().tokenizer.vocabulary, "false")),
    ("hidden_size", lambda: bertkit.BertConfig(100, hidden_size="64")),
    ("size", lambda: bertkit.BertConfig.named(12)),
    ("settings", lambda: bertkit.BertConfig.from_dict("config.json")),
    ("json_file", lambda: bertkit.BertConfig.from_json_file({})),
    ("config", lambda: bertkit.BertModel({"vocab_size": 100})),
    ("init_lr", lambda: bertkit.create_optimizer("2e-5", 100, 10)),
    ("num_warmup_steps", lambda: bertkit.create_optimizer(2e-5, 100, None)),
    ("model", lambda: bertkit.load({"name": "a"})),
    ("model", lambda: bertkit.load_tokenizer(None)),
    ("model", lambda: bertkit.load_encoder(3)),
    ("output_dir", lambda: bertkit.run("run_ner", output_dir=True)),
    ("labels", lambda: bertkit.run("run_classifier", labels={"a", "b"})),
    ("each argument", lambda: bertkit.run("predict", ["a", "b"], model="m")),
    ("arguments", lambda: bertkit.main("predict --help")),
]


@pytest.mark.parametrize(("name", "call"), CALLS, ids=[name for name, _ in CALLS])
def test_a_wrong_type_is_named(name, call):
    with pytest.raises(bertkit.InputError) as refusal:
        call()
    assert str(refusal.value).startswith(f"{name} must be")


def test_numpys_numbers_are_numbers():
    assert len(filler().fill_mask("[MASK]", np.int64(3))) == 3
    assert filler().tokenizer.convert_ids_to_tokens(np.array([3, 4])) == ["[UNK]", "[CLS]"]
