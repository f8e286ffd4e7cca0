"""BERT on TensorFlow 2 and Keras 3.

The names in `__all__` are the public API; the modules behind them may change. Importing this
module changes no global state, and TensorFlow is imported only when a name needs it.
"""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from core.arguments import as_items, as_path, as_switch
from core.errors import InputError as InputError
from core.lazy_import import import_by_name

if TYPE_CHECKING:
    from apps.estimators import SklearnClassifier as SklearnClassifier
    from apps.estimators import SklearnEmbedder as SklearnEmbedder
    from apps.search.index import SearchIndex as SearchIndex
    from data.tokenization.tokenizer import Token as Token
    from data.tokenization.tokenizer import Tokenizer as Tokenizer
    from export.keras_preprocessor import BertPreprocessor as BertPreprocessor
    from inference.predictor import Hit as Hit
    from inference.predictor import Predictor as Predictor
    from modeling.bert_model import BertModel as BertModel
    from modeling.config import BertConfig as BertConfig
    from tasks.classification.predictor import Classification as Classification
    from tasks.classification.predictor import TextClassifier as TextClassifier
    from tasks.multiple_choice.predictor import Choice as Choice
    from tasks.multiple_choice.predictor import ChoicePicker as ChoicePicker
    from tasks.pretraining.predictor import MaskFiller as MaskFiller
    from tasks.pretraining.predictor import MaskGuess as MaskGuess
    from tasks.question_answering.predictor import Answer as Answer
    from tasks.question_answering.predictor import QuestionAnswerer as QuestionAnswerer
    from tasks.tagging.predictor import EntityTagger as EntityTagger
    from tasks.tagging.tag_set import Entity as Entity
    from training.optimizer import create_optimizer as create_optimizer

# The same names, which are imported when first used.
_LATE_NAMES = {
    "apps.estimators": ("SklearnClassifier", "SklearnEmbedder"),
    "apps.search.index": ("SearchIndex",),
    "data.tokenization.tokenizer": ("Token", "Tokenizer"),
    "export.keras_preprocessor": ("BertPreprocessor",),
    "modeling.bert_model": ("BertModel",),
    "modeling.config": ("BertConfig",),
    "inference.predictor": ("Hit", "Predictor"),
    "tasks.classification.predictor": ("Classification", "TextClassifier"),
    "tasks.multiple_choice.predictor": ("Choice", "ChoicePicker"),
    "tasks.pretraining.predictor": ("MaskFiller", "MaskGuess"),
    "tasks.question_answering.predictor": ("Answer", "QuestionAnswerer"),
    "tasks.tagging.tag_set": ("Entity",),
    "tasks.tagging.predictor": ("EntityTagger",),
    "training.optimizer": ("create_optimizer",),
}
_MODULE_OF = {name: module for module, names in _LATE_NAMES.items() for name in names}

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "load",
    "load_encoder",
    "load_preprocessor",
    "load_tokenizer",
    "main",
    "open_index",
    "run",
    "save_encoder",
    "train",
]
__all__ += _MODULE_OF

_Path = str | os.PathLike[str]
# A path, a list of dicts, a pandas DataFrame or a Hugging Face dataset.
_Table = Any


def load(
    model: _Path,
    *,
    max_seq_length: int | None = None,
    bert_config_file: _Path | None = None,
    vocab_file: _Path | None = None,
    do_lower_case: bool | None = None,
    min_confidence: float | None = None,
) -> "Predictor":
    """Returns the predictor for a trained model.

    Its class follows the model's task: TextClassifier, QuestionAnswerer, EntityTagger,
    ChoicePicker, MaskFiller, or a plain Predictor that only embeds. The keywords default to what
    the model stores; the original's checkpoints store none of them.

    Args:
        model: A model folder, a checkpoint, an ONNX export, a Hugging Face folder or a hub name.
        max_seq_length: The most tokens in a sequence, special tokens included.
        bert_config_file: A bert_config.json.
        vocab_file: A WordPiece vocabulary.
        do_lower_case: Whether to lower-case the text and strip its accents.
        min_confidence: A classifier gives no label below this confidence; 0 for always a label.

    Example:
        >>> bertkit.load("runs/reviews").predict("Arrived broken.").label
    """
    from tasks.loading import load_predictor

    keywords = {
        "model": model,
        "max_seq_length": max_seq_length,
        "bert_config_file": bert_config_file,
        "vocab_file": vocab_file,
        "do_lower_case": do_lower_case,
        "min_confidence": min_confidence,
    }
    return load_predictor(keywords)


def load_encoder(model: _Path, *, bert_config_file: _Path | None = None) -> "BertModel":
    """Returns a Keras model with the stored encoder's weights, to build your own on.

    Args:
        model: A model folder, a checkpoint, a Hugging Face folder or a hub name.
        bert_config_file: A bert_config.json, for a checkpoint that has none beside it.

    Example:
        >>> encoder = bertkit.load_encoder("google-bert/bert-base-uncased")
        >>> encoder({"input_ids": np.array([[101, 7592, 102]])})["pooled_output"]
    """
    _register_with_keras()
    from inference.weights import load_bert_model

    if bert_config_file is not None:
        bert_config_file = as_path(bert_config_file, "bert_config_file")
    return load_bert_model(as_path(model, "model"), bert_config_file)


def save_encoder(encoder: "BertModel", tokenizer: "Tokenizer", output_dir: _Path) -> None:
    """Writes a model folder, which every command and `load` take. It has no task's head.

    Args:
        encoder: The `BertModel`, as your own training has left it.
        tokenizer: Its tokenizer, from `load_tokenizer` or a preprocessor's `tokenizer`.
        output_dir: A new or empty folder.

    Example:
        >>> bertkit.save_encoder(encoder, preprocessor.tokenizer, "runs/encoder")
    """
    from inference.weights import save_bert_model

    save_bert_model(encoder, tokenizer, as_path(output_dir, "output_dir"))


def load_preprocessor(model: _Path, sequence_length: int = 128) -> "BertPreprocessor":
    """Returns a Keras layer from strings, or pairs of them, to the inputs of a model's encoder.

    Args:
        model: A vocab.txt, or anything that `load` takes.
        sequence_length: Every sequence is truncated or padded to this many tokens.

    Example:
        >>> preprocessor = bertkit.load_preprocessor("google-bert/bert-base-uncased")
        >>> encoder(preprocessor(["Arrived broken.", "Works well."]))["pooled_output"]
    """
    _register_with_keras()
    from export.keras_preprocessor import BertPreprocessor

    return BertPreprocessor(load_tokenizer(model), sequence_length)


def load_tokenizer(model: _Path, *, do_lower_case: bool | None = None) -> "Tokenizer":
    """Returns a model's tokenizer.

    Args:
        model: A vocab.txt, or anything that `load` takes.
        do_lower_case: Whether to lower-case the text. By default, as the model needs.

    Example:
        >>> bertkit.load_tokenizer("google-bert/bert-base-uncased").tokenize("Tokenizing works")
    """
    from model_io.stored_model import tokenizer_for

    casing = None if do_lower_case is None else as_switch(do_lower_case, "do_lower_case")
    return tokenizer_for(as_path(model, "model"), casing)


def open_index(model: _Path, corpus: _Table, **flags: object) -> "SearchIndex":
    """Returns a corpus that is ready to search. Only texts without a stored vector are embedded.

    Args:
        model: The embedder, as anything that `load` takes.
        corpus: A table or a text file, or a folder, pattern or comma list of them. A DataFrame, a
            dataset or a list of dicts is a table too, whose vectors only an `index_dir` keeps.
        **flags: Those of `bertkit search`, such as `index_dir` and `reranker`.

    Example:
        >>> index = bertkit.open_index("sentence-transformers/all-MiniLM-L6-v2", "faq.csv")
        >>> index.search("lost my card")
    """
    from apps.search.index import SearchIndex
    from apps.search.options import SearchOptions
    from cli.console import showing_unless_logged
    from core import permissions
    from core.flags import from_keywords
    from core.process_settings import configure_process
    from data.tables.in_memory import temporary_files

    configure_process()
    with temporary_files() as saved, permissions.restricted_by(set()), showing_unless_logged():
        flags |= {"model": model, "corpus": saved("corpus", corpus)}
        return SearchIndex(from_keywords(SearchOptions, flags))


def run(command: str, /, *arguments: object, **flags: object) -> dict[str, float]:
    """Runs a command in this process, and returns its scores.

    A mistake raises InputError. Progress goes to standard error or, if you have set up logging,
    to the logger "bertkit".

    Args:
        command: Its name, as `bertkit --help` lists it.
        *arguments: What its command line has besides flags, such as a file or texts.
        **flags: Its flags. A list stands for a comma list, and None leaves one out. A table may
            be a DataFrame, a Hugging Face dataset or a list of dicts, here and in `arguments`.

    Example:
        >>> bertkit.run("run_classifier", train_file="reviews.csv", do_train=True,
        ...     init_checkpoint="google-bert/bert-base-uncased", output_dir="runs/reviews")
    """
    from cli.dispatch import run_with_keywords

    return run_with_keywords(str(command), arguments, flags)


@overload
def train(
    file: _Table, /, *, output_dir: _Path, dry_run: Literal[False] = False, **flags: object
) -> "Predictor": ...
@overload
def train(
    file: _Table, /, *, output_dir: _Path, dry_run: Literal[True], **flags: object
) -> None: ...
def train(
    file: _Table, /, *, output_dir: _Path, dry_run: bool = False, **flags: object
) -> "Predictor | None":
    """Trains a model as `bertkit train` does, and returns its predictor.

    For the scores instead, call run("train", file, output_dir=...).

    Args:
        file: The labelled rows: a file, a DataFrame, a Hugging Face dataset or a list of dicts.
            Or the splits, in a folder or a DatasetDict.
        output_dir: The folder for the model and its report.
        dry_run: Only print what the training would take, and return None.
        **flags: Those of `bertkit train`, and of the script that it runs.

    Example:
        >>> bertkit.train("reviews.csv", output_dir="runs/reviews").predict("Works well.")
    """
    run("train", file, output_dir=output_dir, dry_run=dry_run or None, **flags)
    return None if dry_run else load(output_dir)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the `bertkit` command, and returns its exit status.

    Args:
        arguments: The words after `bertkit`. By default, those of this process.

    Example:
        >>> bertkit.main(["info", "runs/reviews"])
    """
    from cli.dispatch import dispatch

    given = sys.argv[1:] if arguments is None else arguments
    words = as_items(given, "arguments", "strings", lambda word: isinstance(word, str))
    return dispatch(words, __version__)


def _register_with_keras() -> None:
    """Registers the classes that a saved Keras model may name."""
    from core.process_settings import import_tensorflow

    import_tensorflow()
    import_by_name("modeling.bert_model")
    import_by_name("export.keras_preprocessor")
    import_by_name("training.optimizer")


if not TYPE_CHECKING:  # Or a type checker would accept any misspelled name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'bertkit' has no attribute {name!r}")
        if name in ("BertModel", "BertPreprocessor", "create_optimizer"):
            _register_with_keras()
        return import_by_name(f"{_MODULE_OF[name]}:{name}")

    def __dir__() -> list[str]:
        return __all__


if __name__ == "__main__":
    raise SystemExit(main())
