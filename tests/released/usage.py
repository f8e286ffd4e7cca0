"""A program that uses only the public API, so that the release and today's code can both run it.

Paths are relative to a copy of `stored/`.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import numpy as np

import bertkit

RECORD_FLAGS = {
    "input_file": "input/corpus.txt",
    "vocab_file": "input/vocab.txt",
    "max_seq_length": 24,
    "max_predictions_per_seq": 3,
    "dupe_factor": 2,
}
_TRAINING = {"do_train": True, "do_eval": True, "train_batch_size": 4, "learning_rate": 0.01}
_PRETRAINING = _TRAINING | {
    "input_file": "input/records.tfrecord",
    "bert_config_file": "input/config.json",
    "vocab_file": "input/vocab.txt",
    "num_train_steps": 6,
    "num_warmup_steps": 1,
    "max_eval_steps": 2,
}
_FINE_TUNING = _TRAINING | {"init_checkpoint": "pretrained", "do_predict": True}
_FINE_TUNING |= {"num_train_epochs": 2, "max_seq_length": 24}
_FROM_THEIRS = {"init_checkpoint": "hugging_face", "do_predict": None}
_CHOSEN = {"train_file": "input/labels.csv", "eval_file": "input/labels.csv"}
_CHOSEN |= {"num_train_epochs": 2, "train_batch_size": 4}
_WINDOWS = {"max_query_length": 4, "doc_stride": 8}


def _on(name, parts=("train", "eval", "predict")):
    return _FINE_TUNING | {f"{part}_file": f"input/{name}" for part in parts}


# The command and flags of the run in each folder.
RUNS = {
    "pretrained": ("run_pretraining", _PRETRAINING),
    "labels": ("run_classifier", _on("labels.csv")),
    "answers": ("run_squad", _on("squad.json", ("train", "predict")) | _WINDOWS),
    "entities": ("run_ner", _on("entities.txt")),
    "choices": ("run_swag", _on("swag.csv")),
    "left_to_right": ("run_pretraining", _PRETRAINING | {"objective": "ltr"}),
    "numbers": ("run_classifier", _on("numbers.csv")),
    "several_labels": ("run_classifier", _on("several_labels.csv")),
    "mnli": ("run_classifier", _FINE_TUNING | {"task_name": "MNLI", "data_dir": "input/mnli"}),
    "answers_or_none": (
        "run_squad",
        _on("squad2.json", ("train", "predict")) | _WINDOWS | {"version_2_with_negative": True},
    ),
    "entities_bilstm": ("run_ner", _on("entities.txt") | {"bilstm_layers": 1, "bilstm_size": 4}),
    # These have the fingerprint of a Hugging Face model, as their start or their teacher.
    "embedder": ("run_embedder", _on("labels.csv", ("train", "eval")) | _FROM_THEIRS),
    "student": ("run_classifier", _on("labels.csv") | {"teacher": "hugging_face"}),
    "trained": ("train", _CHOSEN | {"init_checkpoint": "hugging_face"}),
    "distilled": ("distill", _CHOSEN | {"init_checkpoint": "pretrained", "teacher": "labels"}),
}
# One for each head.
MAIN_RUNS = list(RUNS)[:5]
# These are also stored half done, under `interrupted/`.
INTERRUPTED_RUNS = [*MAIN_RUNS, "embedder", "student"]

TEXTS = ["Anna saw a good cat.", "The dog lives in Oslo"]
INPUT_IDS = np.array([[2, 7, 9, 12, 3]])


def run(name, folder):
    command, flags = RUNS[name]
    return bertkit.run(command, **flags, output_dir=folder)


def hits():
    index = bertkit.open_index("hugging_face", "input/labels.csv", index_dir="index")
    return plain(index.search(TEXTS[0], top_k=3))


def predictions(folder):
    model = bertkit.load(folder)
    if isinstance(model, bertkit.QuestionAnswerer):
        results = model.predict("Where?", TEXTS)
    elif isinstance(model, bertkit.ChoicePicker):
        results = model.predict("The cat", TEXTS)
    elif isinstance(model, bertkit.MaskFiller):
        results = model.fill_mask("The [MASK] is good.", top_k=3)
    elif folder == "mnli":
        results = model.predict(TEXTS, TEXTS[::-1])
    elif isinstance(model, bertkit.TextClassifier | bertkit.EntityTagger):
        results = model.predict(TEXTS)
    else:
        results = None
    seen = {"class": type(model).__name__, "results": results, "vectors": model.embed(TEXTS)}
    return plain(seen | {"max_seq_length": model.max_seq_length})


def plain(value):
    """As JSON holds it."""

    def convert(each):
        return dataclasses.asdict(each) if dataclasses.is_dataclass(each) else each.tolist()

    return json.loads(json.dumps(value, default=convert))


def flags_of(options_type):
    specs, flags = options_type.specs(), {}
    for field in dataclasses.fields(options_type):
        if spec := specs.get(field.name):
            flags[field.name] = {"default": field.default, "required": spec.required}
            if spec.choices:
                flags[field.name]["choices"] = list(spec.choices)
    return flags


def parameters_of(function):
    """Each parameter's place, if it can be given by place, and its default."""
    described = {}
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        described[name] = {"kind": parameter.kind.name.lower()}
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            described[name]["place"] = place
        if parameter.default is not parameter.empty:
            described[name]["default"] = repr(parameter.default)
    return described


def export_interface(folder):
    """The names that an export's consumer uses."""
    import onnxruntime
    import tensorflow as tf

    if (path := Path(folder, "model.onnx")).exists():
        session = onnxruntime.InferenceSession(str(path))
        inputs = [each.name for each in session.get_inputs()]
        ends = {"model.onnx": (inputs, [each.name for each in session.get_outputs()])}
    else:
        signatures = tf.saved_model.load(str(folder)).signatures.items()
        ends = {n: (s.structured_input_signature[1], s.structured_outputs) for n, s in signatures}
    [settings] = Path(folder).rglob("export.json")
    # Inputs are one string, since an added one would break a consumer.
    return {
        "signatures": {
            name: {"inputs": " ".join(sorted(inputs)), "outputs": sorted(outputs)}
            for name, (inputs, outputs) in sorted(ends.items())
        },
        "files": sorted(str(path.relative_to(folder)) for path in settings.parent.iterdir()),
        "settings": sorted(json.loads(settings.read_text())),
    }
