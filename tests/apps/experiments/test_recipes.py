"""The flag files in recipes/, against the settings of Devlin et al., arXiv 1810.04805v2."""

import pytest

from cli.commands import find_command
from core.flags import parse
from core.invocation import Invocation
from tests.support import ROOT

BASE = "google-bert/bert-base-uncased"
# The paper gives no lengths for fine-tuning, so those are the original's.
GLUE = {
    "init_checkpoint": BASE,
    "do_eval": True,
    "max_seq_length": 128,
    "train_batch_size": 32,
    "num_train_epochs": 3,
}
SQUAD = {"do_predict": True, "max_seq_length": 384, "doc_stride": 128, "learning_rate": 5e-5}
# A cased model, as much of the document as fits, and a point of the paper's general grid.
CONLL = {
    "init_checkpoint": "google-bert/bert-base-cased",
    "do_eval": True,
    "do_predict": True,
    "document_context": True,
    "max_seq_length": 512,
    "train_batch_size": 32,
    "num_train_epochs": 3,
}
PRETRAINING = {
    "train_batch_size": 256,
    "learning_rate": 1e-4,
    "num_train_steps": 1_000_000,
    "num_warmup_steps": 10_000,
}
SHORT_PHASE = PRETRAINING | {"max_seq_length": 128, "stop_at_step": 900_000}
LONG_PHASE = PRETRAINING | {"max_seq_length": 512}

SETTINGS = {
    "glue": GLUE
    | {
        "task_name": "MNLI,QQP,QNLI,SST-2,CoLA,STS-B,MRPC,RTE",
        "learning_rate": "5e-5,4e-5,3e-5,2e-5",
    },
    "cola": GLUE | {"task_name": "CoLA", "learning_rate": 2e-5},
    "mnli": GLUE | {"task_name": "MNLI", "learning_rate": 2e-5},
    "mrpc": GLUE | {"task_name": "MRPC", "learning_rate": 2e-5},
    "qnli": GLUE | {"task_name": "QNLI", "learning_rate": 2e-5},
    "qqp": GLUE | {"task_name": "QQP", "learning_rate": 2e-5},
    "rte": GLUE | {"task_name": "RTE", "learning_rate": 2e-5},
    "sst2": GLUE | {"task_name": "SST-2", "learning_rate": 2e-5},
    "stsb": GLUE | {"task_name": "STS-B", "learning_rate": 2e-5},
    "squad1": SQUAD | {"init_checkpoint": BASE, "train_batch_size": 32, "num_train_epochs": 3},
    "squad2": SQUAD
    | {
        "init_checkpoint": "google-bert/bert-large-uncased",
        "version_2_with_negative": True,
        "train_batch_size": 48,
        "num_train_epochs": 2,
    },
    "swag": {
        "init_checkpoint": BASE,
        "do_eval": True,
        "max_seq_length": 128,
        "train_batch_size": 16,
        "num_train_epochs": 3,
        "learning_rate": 2e-5,
    },
    "conll": CONLL | {"learning_rate": 5e-5},
    "conll_features": CONLL
    | {
        "feature_layers": "-1,-2,-3,-4",
        "feature_mix": "concat",
        "bilstm_layers": 2,
        "bilstm_size": 768,
        "learning_rate": 1e-3,  # The paper gives none.
    },
    "pretrain_base_128": SHORT_PHASE | {"bert_config_file": "base"},
    "pretrain_base_512": LONG_PHASE | {"bert_config_file": "base"},
    "pretrain_large_128": SHORT_PHASE | {"bert_config_file": "large"},
    "pretrain_large_512": LONG_PHASE | {"bert_config_file": "large"},
}


def options_of(path):
    """For the command that the recipe's comment names, with only the flags that it says to add."""
    comments = " ".join(line for line in path.read_text().splitlines() if line.startswith("#"))
    words = [word.strip(".,:") for word in comments.split()]
    command, *script = words[2:4] if words[1] == "bertkit" else words[1:2]
    added = [f"{word}=x" for word in words if word.startswith("--")]
    return parse(find_command(command).options_type, [*script, f"--flagfile={path}", *added])


def given(options):
    """Without the files that the user adds."""
    values = {name: getattr(options, name) for name in options.given - {"arguments", "other_flags"}}
    return {name: value for name, value in values.items() if value != "x"}


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.flags")), ids=lambda p: p.stem)
def test_a_recipe_needs_only_the_flags_that_it_names(path):
    assert options_of(path).learning_rate


@pytest.mark.parametrize("name", SETTINGS)
def test_a_recipe_has_the_papers_settings_and_no_others(name):
    options = options_of(ROOT / f"recipes/{name}.flags")
    if name == "glue":  # A sweep keeps its lists as text, and passes the other flags on.
        call = Invocation(find_command(options.script()), options.other_flags)
        passed_on = call.options(train_file="x", output_dir="x")
        found = given(passed_on) | given(options)
        found |= {flag: int(found[flag]) for flag in ("train_batch_size", "num_train_epochs")}
    else:
        found = given(options)
    assert found == SETTINGS[name] | {"do_train": True}
