"""BERT on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API; the modules behind them may change. Importing this
module changes no global state, and TensorFlow is imported only when a name needs it.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from core.errors import InputError, log

if TYPE_CHECKING:
    from commands.public import (
        Answer,
        BertConfig,
        BertModel,
        Choice,
        ChoicePicker,
        Classification,
        Entity,
        EntityTagger,
        MaskFiller,
        MaskGuess,
        Predictor,
        QuestionAnswerer,
        TextClassifier,
        Token,
        Tokenizer,
        create_optimizer,
    )
    from commands.running import Command

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "BertConfig",
    "BertModel",
    "Choice",
    "ChoicePicker",
    "Classification",
    "Entity",
    "EntityTagger",
    "InputError",
    "MaskFiller",
    "MaskGuess",
    "Predictor",
    "QuestionAnswerer",
    "TextClassifier",
    "Token",
    "Tokenizer",
    "create_optimizer",
    "load",
    "load_encoder",
    "load_tokenizer",
    "main",
    "run",
]

_Path = str | os.PathLike[str]


def load(
    model: _Path,
    *,
    max_seq_length: int | None = None,
    bert_config_file: _Path | None = None,
    vocab_file: _Path | None = None,
    do_lower_case: bool | None = None,
) -> "Predictor":
    """The predictor for a model folder, a checkpoint, a Hugging Face folder or a hub name.

    Its class follows the model's task: TextClassifier, QuestionAnswerer, EntityTagger,
    ChoicePicker, MaskFiller, or a plain Predictor that only embeds. The keywords default to what
    the model stores; the original's checkpoints store none of them.
    """
    from commands.flags import from_keywords
    from commands.options import LoadOptions
    from runtime.trained_model import open_model
    from tasks.loading import predictor_for

    keywords = {
        "model": model,
        "max_seq_length": max_seq_length,
        "bert_config_file": bert_config_file,
        "vocab_file": vocab_file,
        "do_lower_case": do_lower_case,
    }
    return predictor_for(open_model(from_keywords(LoadOptions, keywords)))


def load_encoder(model: _Path, *, bert_config_file: _Path | None = None) -> "BertModel":
    """A Keras model with the stored encoder's weights, to build your own on."""
    from tasks.loading import load_bert_model

    config_file = None if bert_config_file is None else os.fspath(bert_config_file)
    return load_bert_model(os.fspath(model), config_file)


def load_tokenizer(model: _Path, *, do_lower_case: bool | None = None) -> "Tokenizer":
    """The tokenizer of a model or a vocab.txt, with the casing that it needs."""
    from runtime.stored.model_spec import tokenizer_for

    return tokenizer_for(os.fspath(model), do_lower_case)


def run(command: str, /, *arguments: object, **flags: object) -> dict[str, float]:
    """Runs a command in this process, and returns its scores. A list stands for a comma list.

        run("run_classifier", train_file="reviews.csv", init_checkpoint=name, do_train=True,
            output_dir="runs/reviews")

    A mistake raises InputError. Progress goes to standard error or, if you have set up logging,
    to the logger "bertkit".
    """
    from commands.console import showing_messages
    from commands.dispatch import find_command
    from commands.flags import from_keywords
    from core import stopwatch

    stopwatch.start()
    chosen = find_command(_commands(), command)
    options = from_keywords(chosen.options_type, flags, arguments)
    with contextlib.nullcontext() if log.hasHandlers() else showing_messages():
        return chosen.execute(options)


def main(arguments: Sequence[str] | None = None) -> int:
    """The `bertkit` command. Returns its exit status."""
    from commands.dispatch import dispatch

    return dispatch(_commands(), sys.argv[1:] if arguments is None else arguments, __version__)


def _commands() -> dict[str, "Command"]:
    from commands.experiments.commands import EXPERIMENTS
    from commands.table import TOOLS
    from create_pretraining_data import COMMAND as CREATE_PRETRAINING_DATA
    from extract_features import COMMAND as EXTRACT_FEATURES
    from run_classifier import COMMAND as RUN_CLASSIFIER
    from run_ner import COMMAND as RUN_NER
    from run_pretraining import COMMAND as RUN_PRETRAINING
    from run_squad import COMMAND as RUN_SQUAD
    from run_swag import COMMAND as RUN_SWAG

    return {
        "run_classifier": RUN_CLASSIFIER,
        "run_squad": RUN_SQUAD,
        "run_ner": RUN_NER,
        "run_swag": RUN_SWAG,
        "create_pretraining_data": CREATE_PRETRAINING_DATA,
        "run_pretraining": RUN_PRETRAINING,
        "extract_features": EXTRACT_FEATURES,
        **TOOLS,
        **EXPERIMENTS,
    }


if not TYPE_CHECKING:  # Or a type checker would accept any misspelled name.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'bertkit' has no attribute {name!r}")
        from commands import public

        return getattr(public, name)

    def __dir__() -> list[str]:
        return __all__


if __name__ == "__main__":
    raise SystemExit(main())
