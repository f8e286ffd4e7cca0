import logging
import os
from pathlib import Path

import hypothesis
import pytest

from commands.console import import_tensorflow_quietly

import_tensorflow_quietly()

from model_io import hugging_face  # noqa: E402

import bertkit  # noqa: E402
from data.tokenization.vocabulary import Vocabulary  # noqa: E402
from tests import support  # noqa: E402
from tests.support import QUICK, ROOT, write, write_table  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        slow = [item for item in items if "slow" in item.keywords]
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if "slow" not in item.keywords]


@pytest.fixture(autouse=True)
def _messages(caplog):
    caplog.set_level(logging.INFO, "bertkit")


@pytest.fixture(scope="session")
def shared():
    """Public data sets, and outputs of the original. They are not ours to ship."""
    folder = Path(os.environ.get("BERTKIT_SHARED", ROOT.parent / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip(f"{folder} does not hold the original's outputs; see BERTKIT_SHARED")
    return folder


@pytest.fixture(scope="session")
def released_tiny(shared):
    return shared / "models/uncased_L-2_H-128_A-2"


@pytest.fixture(scope="session")
def hub():
    def fetch(name):
        try:
            return hugging_face.download(name)
        except bertkit.InputError as error:
            pytest.skip(str(error))

    return fetch


@pytest.fixture(scope="session")
def peers():
    """The Python that has transformers."""
    interpreter = ROOT / ".venv-peers/bin/python"
    if not interpreter.exists():
        pytest.skip("transformers is not installed; run scripts/setup peers")
    return str(interpreter)


@pytest.fixture(scope="session")
def tokenizer():
    return bertkit.Tokenizer(Vocabulary(support.TOKENS))


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    """A folder with a small file of every kind that the commands read."""
    folder = tmp_path_factory.mktemp("toys")
    write(folder / "vocab.txt", "\n".join(support.TOKENS) + "\n")
    support.write_config(folder / "config.json")
    write(folder / "corpus.txt", support.corpus(40))
    for part, count, seed in (("train", 320, 0), ("dev", 41, 1)):
        write_table(folder / f"{part}.csv", [("text", "label"), *support.reviews(count, seed)])
        write(folder / f"{part}.txt", support.tagged(count, seed))
        write(folder / f"{part}.json", support.squad(count, seed))
        write_table(folder / f"swag-{part}.csv", support.swag(count, seed))
    bertkit.run(
        "create_pretraining_data",
        input_file=folder / "corpus.txt",
        output_file=folder / "train.tfrecord",
        vocab_file=folder / "vocab.txt",
        max_seq_length=32,
        max_predictions_per_seq=5,
        dupe_factor=3,
    )
    return folder


@pytest.fixture(scope="session")
def pretraining_flags(toys):
    return {
        "input_file": toys / "train.tfrecord",
        "bert_config_file": toys / "config.json",
        "vocab_file": toys / "vocab.txt",
        "do_train": True,
        "train_batch_size": 8,
        "learning_rate": 1e-3,
        "num_train_steps": 6,
        "num_warmup_steps": 2,
    }


@pytest.fixture(scope="session")
def pretrained(toys, pretraining_flags):
    bertkit.run("run_pretraining", **pretraining_flags, output_dir=toys / "pretrained")
    return toys / "pretrained"


@pytest.fixture(scope="session")
def one_way(toys, pretraining_flags):
    """The folder of a language model that reads in a direction."""

    def folder_of(direction):
        if not (toys / direction).exists():
            flags = pretraining_flags | {"objective": direction, "do_eval": True}
            bertkit.run("run_pretraining", **flags, max_eval_steps=2, output_dir=toys / direction)
        return toys / direction

    return folder_of


@pytest.fixture(scope="session")
def task_flags(toys, pretrained):
    """For each fine-tuning script, flags that train, score and predict."""
    shared = QUICK | {"init_checkpoint": pretrained, "do_eval": True, "do_predict": True}

    def files(pattern):
        train, dev = (toys / pattern.format(part) for part in ("train", "dev"))
        return shared | {"train_file": train, "eval_file": dev, "predict_file": dev}

    squad = files("{}.json") | {"max_seq_length": 24, "max_query_length": 4, "doc_stride": 8}
    del squad["eval_file"]
    return {
        "run_classifier": files("{}.csv") | {"max_seq_length": 32},
        "run_ner": files("{}.txt") | {"max_seq_length": 16},
        "run_squad": squad,
        "run_swag": files("swag-{}.csv"),
    }


@pytest.fixture(scope="session")
def trained(toys, task_flags, pretrained):
    """The output folder of a script's run on the toys. Tests must not write in it."""

    def folder_of(script):
        folder = pretrained if script == "run_pretraining" else toys / script
        if not folder.exists():
            bertkit.run(script, **task_flags[script], output_dir=folder)
        return folder

    return folder_of
