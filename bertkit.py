"""BERT on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API; the modules behind them may change. Importing this
module changes no global state, and TensorFlow is imported only when a name needs it.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from core.argument_types import as_items, as_path, as_switch
from core.errors import InputError, log
from core.lazy_import import import_by_name

if TYPE_CHECKING:
    from apps.search.index import SearchIndex
    from data.tokenization.tokenizer import Token, Tokenizer
    from inference.predictor import Hit, Predictor
    from modeling.bert_model import BertModel
    from modeling.config import BertConfig
    from tasks.classification.predictor import Classification, TextClassifier
    from tasks.multiple_choice.predictor import Choice, ChoicePicker
    from tasks.pretraining.predictor import MaskFiller, MaskGuess
    from tasks.question_answering.predictor import Answer, QuestionAnswerer
    from tasks.tagging.entities import Entity
    from tasks.tagging.predictor import EntityTagger
    from training.optimizer import create_optimizer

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
    "Hit",
    "InputError",
    "MaskFiller",
    "MaskGuess",
    "Predictor",
    "QuestionAnswerer",
    "SearchIndex",
    "TextClassifier",
    "Token",
    "Tokenizer",
    "create_optimizer",
    "load",
    "load_encoder",
    "load_tokenizer",
    "main",
    "open_index",
    "run",
    "train",
]

# The names that are imported when first used.
_LATE_NAMES = {
    "apps.search.index": ("SearchIndex",),
    "data.tokenization.tokenizer": ("Token", "Tokenizer"),
    "modeling.bert_model": ("BertModel",),
    "modeling.config": ("BertConfig",),
    "inference.predictor": ("Hit", "Predictor"),
    "tasks.classification.predictor": ("Classification", "TextClassifier"),
    "tasks.multiple_choice.predictor": ("Choice", "ChoicePicker"),
    "tasks.pretraining.predictor": ("MaskFiller", "MaskGuess"),
    "tasks.question_answering.predictor": ("Answer", "QuestionAnswerer"),
    "tasks.tagging.entities": ("Entity",),
    "tasks.tagging.predictor": ("EntityTagger",),
    "training.optimizer": ("create_optimizer",),
}

_Path = str | os.PathLike[str]


def load(
    model: _Path,
    *,
    max_seq_length: int | None = None,
    bert_config_file: _Path | None = None,
    vocab_file: _Path | None = None,
    do_lower_case: bool | None = None,
) -> "Predictor":
    """The predictor for a model folder, checkpoint, ONNX export, Hugging Face folder or hub name.

    Its class follows the model's task: TextClassifier, QuestionAnswerer, EntityTagger,
    ChoicePicker, MaskFiller, or a plain Predictor that only embeds. The keywords default to what
    the model stores; the original's checkpoints store none of them.
    """
    from core.flags import from_keywords
    from core.process_settings import configure_process
    from core.shared_options import LoadOptions
    from tasks.loading import load_backend, predictor_for

    configure_process()
    keywords = {
        "model": model,
        "max_seq_length": max_seq_length,
        "bert_config_file": bert_config_file,
        "vocab_file": vocab_file,
        "do_lower_case": do_lower_case,
    }
    backend = load_backend(from_keywords(LoadOptions, keywords))
    return predictor_for(backend.model, backend)


def load_encoder(model: _Path, *, bert_config_file: _Path | None = None) -> "BertModel":
    """A Keras model with the stored encoder's weights, to build your own on."""
    from inference.weights import load_bert_model

    _register_with_keras()
    config_file = (
        None if bert_config_file is None else as_path(bert_config_file, "bert_config_file")
    )
    return load_bert_model(as_path(model, "model"), config_file)


def load_tokenizer(model: _Path, *, do_lower_case: bool | None = None) -> "Tokenizer":
    """The tokenizer of a model or a vocab.txt, with the casing that it needs."""
    from model_io.stored_model import tokenizer_for

    casing = None if do_lower_case is None else as_switch(do_lower_case, "do_lower_case")
    return tokenizer_for(as_path(model, "model"), casing)


def open_index(model: _Path, corpus: _Path, **flags: object) -> "SearchIndex":
    """A corpus to search, embedded as far as it is new. The keywords are `bertkit search`'s flags.

    open_index("sentence-transformers/all-MiniLM-L6-v2", "faq.csv").search("lost my card")
    """
    from apps.search.index import SearchIndex
    from apps.search.options import SearchOptions
    from core.flags import from_keywords
    from core.process_settings import configure_process

    configure_process()
    return SearchIndex(from_keywords(SearchOptions, {"model": model, "corpus": corpus, **flags}))


def run(command: str, /, *arguments: object, **flags: object) -> dict[str, float]:
    """Runs a command in this process, and returns its scores. A list stands for a comma list.

        run("run_classifier", train_file="reviews.csv", init_checkpoint=name, do_train=True,
            output_dir="runs/reviews")

    A mistake raises InputError. Progress goes to standard error or, if you have set up logging,
    to the logger "bertkit".
    """
    from cli.commands import find_command
    from cli.console import showing_messages
    from core import stopwatch
    from core.flags import from_keywords
    from core.invocation import execute
    from core.process_settings import configure_process

    configure_process()
    stopwatch.start()
    chosen = find_command(str(command))
    options = from_keywords(chosen.options_type, flags, arguments)
    with contextlib.nullcontext() if log.hasHandlers() else showing_messages():
        return execute(chosen, options)


def train(file: _Path, /, *, output_dir: _Path, **flags: object) -> "Predictor":
    """Trains a model on the file as `bertkit train` does, with its flags as keywords, and loads it.

    For the scores instead, call run("train", file, output_dir=...).
    """
    run("train", file, output_dir=output_dir, **flags)
    return load(output_dir)


def main(arguments: Sequence[str] | None = None) -> int:
    """The `bertkit` command. Returns its exit status."""
    from cli.dispatch import dispatch

    words = sys.argv[1:] if arguments is None else arguments
    return dispatch(
        as_items(words, "arguments", "strings", lambda word: isinstance(word, str)), __version__
    )


def _register_with_keras() -> None:
    """A saved Keras model may name both the encoder and the optimizer."""
    import_by_name("modeling.bert_model")
    import_by_name("training.optimizer")


if not TYPE_CHECKING:  # Or a type checker would accept any misspelled name.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'bertkit' has no attribute {name!r}")
        if name in ("BertModel", "create_optimizer"):
            _register_with_keras()
        [module] = [module for module, names in _LATE_NAMES.items() if name in names]
        return import_by_name(f"{module}:{name}")

    def __dir__() -> list[str]:
        return __all__


if __name__ == "__main__":
    raise SystemExit(main())
