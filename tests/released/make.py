"""Has the release ab37f2b add what `stored/`, `outputs.json` and `surface.json` lack.

What they hold stays as the release that wrote it left it. Only the flags, names and parameters are
recorded anew, since each release has those of the one before.

git worktree add ../release ab37f2b
PYTHONPATH=../release .venv/bin/python tests/released/make.py
"""

import contextlib
import functools
import json
import os
import shutil
import signal
import tomllib
from pathlib import Path
from unittest import mock

import usage
from commands.table import all_commands

import bertkit
from training.loop import Trainer

HERE = Path(__file__).resolve().parent
RELEASE = Path(bertkit.__file__).resolve().parent

FROZEN = "outputs.json", "surface.json"

CALLABLES = """
    load load_encoder load_tokenizer run main create_optimizer
    Predictor.embed TextClassifier.predict QuestionAnswerer.predict EntityTagger.predict
    ChoicePicker.predict MaskFiller.fill_mask Classification Answer Entity Choice MaskGuess Token
    Tokenizer Tokenizer.tokenize Tokenizer.encode Tokenizer.encode_with_offsets
    Tokenizer.convert_tokens_to_ids Tokenizer.convert_ids_to_tokens
    BertConfig BertConfig.named BertConfig.from_dict BertConfig.from_json_file BertConfig.to_dict
    BertConfig.to_json_string BertModel train open_index SearchIndex.search Predictor.rank Hit
"""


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
    if name in usage.INTERRUPTED_RUNS:
        interrupt(name)
    usage.run(name, name)
    keep_only_the_model(name)


def python_surface():
    def find(name):
        return functools.reduce(getattr, name.split("."), bertkit)

    return {name: usage.parameters_of(find(name)) for name in CALLABLES.split()}


def repository_files():
    patterns = "*.py recipes/*.flags examples/*.csv scripts/[cqs]* requirements-*.txt"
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
    outputs, surface = (json.loads((HERE / name).read_text()) for name in FROZEN)
    os.chdir(HERE / "stored")
    for name in usage.RUNS:
        if name not in outputs:
            store_run(name)
            # What the finished run gives when it is run again, and the files that it then holds.
            scores = usage.run(name, name)
            outputs[name] = {"scores": scores, "predictions": usage.predictions(name)}
            surface["written"][name] = sorted(os.listdir(name))
            keep_only_the_model(name)
    if "index" not in outputs:
        outputs["index"] = usage.hits()

    project = tomllib.loads((RELEASE / "pyproject.toml").read_text())["project"]
    commands = all_commands().items()
    surface |= {
        "commands": {name: usage.flags_of(each.options_type) for name, each in commands},
        "names": bertkit.__all__,
        "parameters": python_surface(),
        "repository": repository_files(),
        "extras": sorted(project["optional-dependencies"]),
    }
    for name, value in zip(FROZEN, (usage.plain(outputs), surface), strict=True):
        (HERE / name).write_text(to_json(value, 3) + "\n")


if __name__ == "__main__":
    main()
