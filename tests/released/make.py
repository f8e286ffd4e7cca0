"""Has the release 2fcf37b write `stored/`, `outputs.json` and `surface.json`. They are frozen.

git worktree add ../release 2fcf37b
PYTHONPATH=../release .venv/bin/python tests/released/make.py
"""

import contextlib
import csv
import functools
import json
import os
import shutil
import signal
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import keras
import tensorflow as tf
import usage

import bertkit
from training.loop import Trainer

HERE = Path(__file__).resolve().parent
RELEASE = Path(bertkit.__file__).resolve().parent

WORDS = "the a cat dog is good bad anna saw lives in oslo lima where very . ?"
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), "##s"]
CONFIG = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "max_position_embeddings": 24,
    "type_vocab_size": 2,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    # Wide enough that outputs differ from text to text.
    "initializer_range": 0.3,
}
ROWS = [
    (noun, mood, place)
    for noun in ("cat", "dog", "cats")
    for mood in ("good", "bad")
    for place in ("oslo", "lima")
]

CALLABLES = """
    load load_encoder load_tokenizer run main create_optimizer
    Predictor.embed TextClassifier.predict QuestionAnswerer.predict EntityTagger.predict
    ChoicePicker.predict MaskFiller.fill_mask Classification Answer Entity Choice MaskGuess Token
    Tokenizer Tokenizer.tokenize Tokenizer.encode Tokenizer.encode_with_offsets
    Tokenizer.convert_tokens_to_ids Tokenizer.convert_ids_to_tokens
    BertConfig BertConfig.named BertConfig.from_dict BertConfig.from_json_file BertConfig.to_dict
    BertConfig.to_json_string BertModel
"""


def write_table(path, header, rows, delimiter=","):
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows([header, *rows])


def squad(unanswerable_mood):
    paragraphs = []
    for index, (noun, mood, place) in enumerate(ROWS):
        before = f"the {mood} {noun} lives in "
        answer = {"text": place, "answer_start": len(before)}
        answers = [] if mood == unanswerable_mood else [answer]
        question = {"id": f"q{index}", "question": "where?", "answers": answers}
        paragraphs.append({"context": f"{before}{place} .", "qas": [question]})
    return json.dumps({"data": [{"paragraphs": paragraphs}]})


def write_input():
    folder = Path("input")
    (folder / "mnli").mkdir(parents=True)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "squad.json").write_text(squad(None))
    (folder / "squad2.json").write_text(squad("bad"))
    sentences = (f"anna B-PER\nsaw O\n{noun} O\n{place} B-LOC\n" for noun, _, place in ROWS)
    (folder / "entities.txt").write_text("\n".join(sentences))
    documents = (
        f"the {n} is {m} .\nanna saw a {n} .\nthe {n} lives in {p} .\n" for n, m, p in ROWS
    )
    (folder / "corpus.txt").write_text("\n".join(documents))

    texts = [(f"the {noun} in {place} is {mood}", mood, place) for noun, mood, place in ROWS]
    write_table(folder / "labels.csv", ["text", "label"], [row[:2] for row in texts])
    numbers = [(text, len(text) * 10.5) for text, _, _ in texts]
    write_table(folder / "numbers.csv", ["text", "label"], numbers)
    several = [(text, f"{mood}|{place}") for text, mood, place in texts]
    write_table(folder / "several_labels.csv", ["text", "labels"], several)
    endings = [(text, "anna", "is good", "is bad", int(mood == "bad")) for text, mood, _ in texts]
    write_table(folder / "swag.csv", ["sent1", "sent2", "ending0", "ending1", "label"], endings)
    relation = {"good": "entailment", "bad": "contradiction"}
    pairs = [(index, text, "good", relation[mood]) for index, (text, mood, _) in enumerate(texts)]
    for part in ("train", "dev_matched", "dev_mismatched", "test_matched", "test_mismatched"):
        header = ["index", "sentence1", "sentence2", "gold_label"]
        write_table(folder / f"mnli/{part}.tsv", header, pairs, "\t")
    bertkit.run(
        "create_pretraining_data", **usage.RECORD_FLAGS, output_file="input/records.tfrecord"
    )


def interrupt(name):
    """Presses Ctrl-C in the third step of the run."""
    learn = Trainer._learn

    def learn_until_ctrl_c(trainer, *arguments):
        if trainer._state.step == 2:
            signal.raise_signal(signal.SIGINT)
        return learn(trainer, *arguments)

    stop = mock.patch.object(Trainer, "_learn", learn_until_ctrl_c)
    with stop, contextlib.suppress(KeyboardInterrupt):
        usage.run(name, name)
    shutil.copytree(name, f"interrupted/{name}")


def keep_only_the_model(folder):
    for path in Path(folder).iterdir():
        if not path.name.startswith(("bert", "vocab")):
            path.unlink()


def store_run(name):
    if name in usage.MAIN_RUNS:
        interrupt(name)
    usage.run(name, name)
    keep_only_the_model(name)


def observe_runs():
    """What each finished run gives when it is run again, and the files that it then holds."""
    outputs, written = {}, {}
    for name in usage.RUNS:
        outputs[name] = {"scores": usage.run(name, name), "predictions": usage.predictions(name)}
        written[name] = sorted(os.listdir(name))
        keep_only_the_model(name)
    return outputs, written


def store_keras_model():
    ids = keras.Input((None,), dtype="int32")
    pooled = bertkit.load_encoder("labels")({"input_ids": ids})["pooled_output"]
    model = keras.Model(ids, keras.layers.Dense(2)(pooled))
    model.compile(bertkit.create_optimizer(1e-3, 10, 1), "mse")
    model.save("own.keras")


def export_interfaces():
    interfaces = {}
    for name in usage.MAIN_RUNS:
        command, _ = usage.RUNS[name]
        formats = ["saved_model"] + (["onnx", "saved_model_text"] if name == "labels" else [])
        for format in formats:
            with tempfile.TemporaryDirectory() as folder:
                bertkit.run("export", model=name, format=format, output_dir=folder)
                interfaces.setdefault(command, {})[format] = usage.export_interface(folder)
    return interfaces


def python_surface():
    def find(name):
        return functools.reduce(getattr, name.split("."), bertkit)

    return {name: usage.parameters_of(find(name)) for name in CALLABLES.split()}


def repository_files():
    patterns = "*.py recipes/*.flags examples/*.csv scripts/[cqs]* requirements-tpu.txt"
    patterns += " benchmarks/run.py benchmarks/cost.py"
    paths = (path for pattern in patterns.split() for path in RELEASE.glob(pattern))
    return sorted(str(path.relative_to(RELEASE)) for path in paths)


def to_json(value, depth, indent=""):
    """What is nested deeper than `depth` stays on one line."""
    if not (depth and isinstance(value, dict) and value):
        return json.dumps(value)
    inner = indent + " "
    lines = (f'{inner}"{key}": {to_json(each, depth - 1, inner)}' for key, each in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def main():
    commands = bertkit._commands()  # Only the release has it.
    (HERE / "stored").mkdir(exist_ok=True)
    os.chdir(HERE / "stored")
    # What is stored already stays as it is.
    if not os.path.exists("input"):
        write_input()
    for name in usage.RUNS:
        if not os.path.exists(name):
            store_run(name)
    if not os.path.exists("hugging_face"):
        bertkit.run("export", model="labels", format="huggingface", output_dir="hugging_face")
    if not os.path.exists("own.keras"):
        store_keras_model()

    outputs, written = observe_runs()
    outputs["hugging_face"] = {"predictions": usage.predictions("hugging_face")}
    outputs["own.keras"] = keras.saving.load_model("own.keras")(usage.INPUT_IDS).numpy()
    (HERE / "outputs.json").write_text(to_json(usage.plain(outputs), 3) + "\n")

    record = next(iter(tf.data.TFRecordDataset("input/records.tfrecord"))).numpy()
    project = tomllib.loads((RELEASE / "pyproject.toml").read_text())["project"]
    surface = {
        "commands": {name: usage.flags_of(each.options_type) for name, each in commands.items()},
        "names": bertkit.__all__,
        "parameters": python_surface(),
        "record_features": sorted(tf.train.Example.FromString(record).features.feature),
        "written": written,
        "exports": export_interfaces(),
        "repository": repository_files(),
        "extras": sorted({"cuda", "onnx"} & project["optional-dependencies"].keys()),
    }
    (HERE / "surface.json").write_text(to_json(surface, 3) + "\n")


if __name__ == "__main__":
    main()
