"""Toy data that a model of a few thousand weights can learn, and ways to run commands."""

import contextlib
import csv
import json
import random
import string
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np

import bertkit
from tests.processes import ROOT, start_program

NOUNS = ["cat", "dog", "fox", "bird", "film", "book", "song", "meal"]
FILLERS = ["the", "a", "is", "was", "very", "and", "in", "saw", "who", "where", "lives"]
NAMES = ["anna", "boris", "chen"]
PLACES = ["paris", "oslo", "lima"]
TOKENS = [
    *("[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *NOUNS,
    *FILLERS,
    *NAMES,
    *PLACES,
    *("good", "bad", "red", "new", "york", "##ing", "中", "文", "国"),
    *(char for char in string.ascii_lowercase + string.digits + string.punctuation if char != "a"),
    *(f"##{char}" for char in string.ascii_lowercase + string.digits),
]
CONFIG = {
    "vocab_size": len(TOKENS),
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 128,
    "type_vocab_size": 2,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "initializer_range": 0.1,
}
# Where depth matters. A second layer makes every run a third slower.
DEEP_CONFIG = CONFIG | {"num_hidden_layers": 2}
QUICK = {
    "do_train": True,
    "learning_rate": 1e-3,
    "num_train_epochs": 8,
    "train_batch_size": 16,
    "eval_every_steps": 0,
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(path)


def write_table(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return str(path)


def write_config(path, **changes):
    return write(path, json.dumps(CONFIG | changes))


def filler(rng, most=6):
    return rng.choices(NOUNS + FILLERS, k=rng.randint(1, most))


def reviews(count, seed=0):
    """(text, label) rows. The one word "good" or "bad" decides."""
    rng = random.Random(seed)
    labels = [("positive", "negative")[index % 2] for index in range(count)]
    word = {"positive": "good", "negative": "bad"}
    return [(" ".join([*filler(rng), word[label], *filler(rng)]), label) for label in labels]


def corpus(num_documents, seed=0):
    """Each document keeps to one noun, so both pre-training tasks can be learned."""
    rng = random.Random(seed)
    documents = [
        "\n".join(f"the {noun} is very {noun} {rng.choice(FILLERS)} ." for _ in range(6))
        for noun in rng.choices(NOUNS, k=num_documents)
    ]
    return "\n\n".join(documents) + "\n"


def tagged(count, seed=0):
    rng = random.Random(seed)
    sentences = []
    for _ in range(count):
        place = rng.choice([[f"{each} B-LOC"] for each in PLACES] + [["new B-LOC", "york I-LOC"]])
        before, between = ([f"{word} O" for word in filler(rng, 3)] for _ in range(2))
        sentences.append("\n".join([*before, f"{rng.choice(NAMES)} B-PER", *between, *place]))
    return "\n\n".join(sentences) + "\n"


def squad(count, seed=0, impossible_share=0.0):
    """The answer is the one place in the context."""
    rng = random.Random(seed)
    paragraphs = []
    for index in range(count):
        place = "" if rng.random() < impossible_share else rng.choice(PLACES).title()
        before = " ".join(filler(rng, 12)) + " "
        answers = [{"text": place, "answer_start": len(before)}] if place else []
        question = {"id": f"q{index}", "question": "Where?", "answers": answers}
        paragraphs.append(
            {"context": f"{before}{place} {' '.join(filler(rng))}", "qas": [question]}
        )
    return json.dumps({"data": [{"paragraphs": paragraphs}]})


def swag(count, seed=0):
    """The right ending is the good one."""
    rng = random.Random(seed)
    rows = [["sent1", "sent2", "ending0", "ending1", "ending2", "label"]]
    for label in rng.choices(range(3), k=count):
        endings = [f"{rng.choice(NOUNS)} {'good' if i == label else 'bad'}" for i in range(3)]
        rows.append([" ".join(filler(rng)), "the", *endings, label])
    return rows


def as_flags(flags):
    return [f"--{name}={value}" for name, value in flags.items()]


def start(command, *arguments, env=None, prelude="", fresh=False, **flags):
    """The command in a process of its own. `prelude` is Python to run first, given `tf`."""
    program = "import bertkit\n"
    if prelude:
        program += "from cli.console import import_tensorflow_quietly as quietly\n"
        program += f"quietly()\nimport tensorflow as tf\n{prelude}\n"
    program += "raise SystemExit(bertkit.main())"
    return start_program(program, command, *arguments, *as_flags(flags), env=env, fresh=fresh)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def python(program, *arguments, interpreter=sys.executable, cwd=ROOT):
    """What the program prints."""
    command = [interpreter, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def refusal(command, *arguments, **flags):
    """The message that the command stops with."""
    try:
        bertkit.run(command, *arguments, **flags)
    except bertkit.InputError as error:
        return str(error)
    raise AssertionError(f"{command} accepted {flags}")


def read_weights(folder, name="bert_model.ckpt"):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(Path(folder) / name))
    return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}


def largest_difference(first, second):
    assert first.keys() == second.keys()
    differing = (name for name in first if not np.array_equal(first[name], second[name]))
    return float(np.max([0, *(np.abs(first[name] - second[name]).max() for name in differing)]))


def read_features(path):
    """Each record of a TFRecord file, as a dict of lists."""
    import tensorflow as tf

    examples = (tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset(str(path)))
    return [
        {
            name: list(feature.int64_list.value or feature.float_list.value)
            for name, feature in example.features.feature.items()
        }
        for example in examples
    ]


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@contextlib.contextmanager
def tracing_memory():
    """Yields a function for the most bytes that Python has held within the block."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
