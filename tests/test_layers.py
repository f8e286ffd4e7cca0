"""The rules of docs/architecture.md that the import contracts cannot state."""

import ast
import fnmatch

import pytest

from tasks import heads, task_commands
from tests.support import ROOT, python, write

BELOW_TASKS = (
    "training",
    "export",
    "reporting",
    "inference",
    "devices",
    "model_io",
    "modeling",
    "data",
    "core",
)

# The only files of `tasks/` that may import TensorFlow.
TRAINING_FILES = (
    "tasks/*/run.py",
    "tasks/common/fine_tuning.py",
    "tasks/common/distillation.py",
    "tasks/common/start_models.py",
    "tasks/common/elmo.py",
    "tasks/embedding/features.py",
    "tasks/pretraining/quick_recipe.py",
    "tasks/pretraining/record_*.py",
    "tasks/pretraining/vocabulary_building.py",
)


def modules(*patterns, but=()):
    paths = sorted(str(path.relative_to(ROOT)) for each in patterns for path in ROOT.glob(each))
    kept = [path for path in paths if not any(fnmatch.fnmatch(path, each) for each in but)]
    assert kept
    return [path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in kept]


def without(program, *arguments, packages=("tensorflow", "keras")):
    """What the program prints in a process where importing these packages raises."""
    return python(f"import sys\nsys.modules |= dict.fromkeys({packages})\n{program}", *arguments)


IMPORT_ALL = (
    "import importlib\nfor name in sys.argv[1:]: print(importlib.import_module(name).__name__)"
)


def test_the_child_really_cannot_import_tensorflow():
    with pytest.raises(AssertionError, match=r"import of (tensorflow|keras) halted"):
        without(IMPORT_ALL, "training.step")


def test_tasks_and_their_options_import_without_tensorflow_or_numpy():
    names = modules("tasks/**/__init__.py", "tasks/*/*options.py", "cli/commands.py")
    assert without(IMPORT_ALL, *names, packages=("tensorflow", "keras", "numpy")).split() == names


@pytest.mark.parametrize(
    ("patterns", "but"),
    [
        (["core/**/*.py", "data/**/*.py"], ["data/records/*", "*/wordpiece_learning.py"]),
        (["modeling/config.py", "modeling/flops.py"], []),
        (["model_io/*.py"], []),
        (["tasks/**/*.py", "apps/predict.py", "apps/search/*.py"], TRAINING_FILES),
    ],
    ids=["core and data", "config", "stored models", "readers, metrics and predictors"],
)
def test_modules_import_without_tensorflow(patterns, but):
    names = modules(*patterns, but=but)
    assert without(IMPORT_ALL, *names).split() == names


def test_a_tokenizer_and_a_config_work_without_tensorflow():
    program = """
import bertkit
vocab, config = sys.argv[1:]
print(bertkit.Tokenizer(vocab, True).tokenize("Cats"), bertkit.load_tokenizer(vocab).encode("A"))
print(bertkit.BertConfig.from_json_file(config).hidden_size)
"""
    folder = ROOT / "tests/released/stored/input"
    assert (
        without(program, folder / "vocab.txt", folder / "config.json") == "['cat', '##s'] [6]\n8\n"
    )


def test_a_predictor_works_without_tensorflow():
    program = """
from tasks.classification import HEAD
from tests.tasks import fakes
classifier = fakes.predictor(HEAD, lambda pieces, _: [0.5, "good" in pieces], labels=("no", "yes"))
print(classifier.predict("a good cat").label)
"""
    assert without(program) == "yes\n"


def test_a_corpus_is_prepared_without_tensorflow(tmp_path):
    source = write(tmp_path / "raw.txt", "The cat is red. It saw a dog.\n")
    flags = f"--input_file={source}", f"--output_file={tmp_path / 'corpus.txt'}"
    without("import bertkit\nraise SystemExit(bertkit.main())", "prepare-corpus", *flags)
    assert (tmp_path / "corpus.txt").read_text().startswith("The cat is red.\nIt saw a dog.\n")


def task_names_in(source):
    """The strings that are a head's or a command's name, or hold a fine-tuned head's scope."""
    names = {head.name for head in heads()} | task_commands().keys()
    # The pre-training heads' scopes belong to the checkpoint format, which lower layers read.
    scopes = [head.scope.strip("/") for head in heads() if head.scope and head.their_layer]
    constants = (
        node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)
    )
    strings = (value for value in constants if isinstance(value, str))
    return [text for text in strings if text in names or any(scope in text for scope in scopes)]


def test_nothing_below_tasks_names_a_task():
    assert task_names_in("a == 'tagging' or b['cls/squad/bias']") == ["tagging", "cls/squad/bias"]
    paths = (path for package in BELOW_TASKS for path in (ROOT / package).rglob("*.py"))
    found = {str(path.relative_to(ROOT)): task_names_in(path.read_text()) for path in paths}
    assert {path: names for path, names in found.items() if names} == {}
