"""scikit-learn estimators over `bertkit train` and `embed`."""

import pathlib
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from apps.autotrain.options import TrainOptions
from apps.experiments.runs import launch
from core import stopwatch
from core.arguments import as_texts, wrong_argument
from core.errors import InputError
from core.flags import from_keywords
from core.invocation import Flags, Invocation, execute
from core.options import Command
from core.process_settings import configure_process, import_tensorflow
from data.tables.in_memory import temporary_files
from tasks.loading import load_predictor

_TRAIN = Command("train", TrainOptions, "apps.autotrain.run:run")
# A run's other files quote its rows.
_MODEL_FILES = ("bert*", "vocab.txt", "tokenizer.json")


class _TextEstimator(BaseEstimator):
    """Takes texts, and loads its predictor when that is first needed. A pickle holds none."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_loaded"}

    def _predictor(self, **keywords: object) -> Any:
        if getattr(self, "_loaded", [None])[0] != keywords:
            self._loaded = keywords, load_predictor(keywords)
        return self._loaded[1]


class SklearnClassifier(ClassifierMixin, _TextEstimator):
    """A scikit-learn classifier of texts or pairs, whose `fit` is `bertkit.train`.

    X is a list or a Series of strings, a list of pairs, or a table of one or two columns. A pickle
    holds the trained model. `model_dir_` is its folder, which lasts as long as the estimator.

    Args:
        init_checkpoint: The start model. This and the next four are chosen for the data if None.
        learning_rate: The peak learning rate.
        num_train_epochs: The passes over the data.
        train_batch_size: The examples in a step.
        max_seq_length: The most tokens in a sequence.
        flags: Any other flags of `bertkit train`, such as {"prefer": "speed"}.

    Example:
        scores = cross_val_score(SklearnClassifier(), texts, labels, cv=3)
    """

    __module__ = "bertkit"  # For pickles, since only the public name is stable.

    def __init__(
        self,
        init_checkpoint: str | None = None,
        *,
        learning_rate: float | None = None,
        num_train_epochs: float | None = None,
        train_batch_size: int | None = None,
        max_seq_length: int | None = None,
        flags: Mapping[str, object] | None = None,
    ) -> None:
        self.init_checkpoint = init_checkpoint
        self.learning_rate = learning_rate
        self.num_train_epochs = num_train_epochs
        self.train_batch_size = train_batch_size
        self.max_seq_length = max_seq_length
        self.flags = flags

    def fit(self, X: Any, y: Any) -> Self:
        """Trains a new model on the texts and their classes."""
        texts, y = _texts(X), column_or_1d(y, warn=True)
        check_consistent_length(texts, y)
        check_classification_targets(y)
        if {"out_of_scope_label", "min_confidence"} & set(self.flags or ()):
            raise InputError("a scikit-learn classifier cannot abstain. Use bertkit.train.")
        # Numbered, so that no class is taken for a list, an amount or a missing value.
        classes, numbers = np.unique(y, return_inverse=True)
        rows = [
            dict(zip(("text_a", "text_b"), parts, strict=False), label=number)
            for parts, number in zip(texts, numbers, strict=True)
        ]
        flags = {"xla": "off", **(self.flags or {}), "problem_type": "single_label"}
        flags |= {name: each for name, each in self.get_params().items() if each is not None}
        flags |= {"flags": None, "labels": list(range(len(classes)))}
        folder = self._new_folder()
        with temporary_files() as saved:
            _train(flags | {"train_file": saved("X", rows), "output_dir": folder})
        if earlier := getattr(self, "model_dir_", None):
            shutil.rmtree(earlier, ignore_errors=True)
        self.classes_, self.model_dir_ = classes, folder
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns each text's probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        results = self._predictor(model=self.model_dir_).predict(_texts(X))
        rows = [list(result.scores.values()) for result in results]
        return np.reshape(rows, (-1, len(self.classes_)))

    def predict(self, X: Any) -> np.ndarray:
        """Returns each text's likeliest class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if folder := state.pop("model_dir_", None):
            paths = (path for name in _MODEL_FILES for path in pathlib.Path(folder).glob(name))
            state["model_files"] = {path.name: path.read_bytes() for path in paths}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if files := state.pop("model_files", None):
            state["model_dir_"] = folder = self._new_folder()
            for name, content in files.items():
                pathlib.Path(folder, name).write_bytes(content)
        super().__setstate__(state)

    def _new_folder(self) -> str:
        folder = tempfile.mkdtemp(prefix="bertkit-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder


class SklearnEmbedder(TransformerMixin, _TextEstimator):
    """A scikit-learn transformer from texts to the vectors of `embed`. It learns nothing.

    X is as for `SklearnClassifier`. A pickle holds the model's name, and not its weights.

    Args:
        model: Anything that `load` takes.
        pooling: "mean", "max" or "cls". By default, the model's own sentence embedding.
        role: "query", "document" or the name of another of the model's prompts.
        max_seq_length: The most tokens in a sequence. By default, the model's own.

    Example:
        make_pipeline(SklearnEmbedder(), LogisticRegression()).fit(texts, labels)
    """

    __module__ = "bertkit"

    def __init__(
        self,
        model: str = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        pooling: str | None = None,
        role: str | None = None,
        max_seq_length: int | None = None,
    ) -> None:
        self.model = model
        self.pooling = pooling
        self.role = role
        self.max_seq_length = max_seq_length

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns a float32 array with a row for each text."""
        predictor = self._predictor(model=self.model, max_seq_length=self.max_seq_length)
        return predictor.embed(_texts(X), self.pooling, role=self.role)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _train(flags: Flags) -> None:
    """Runs `bertkit train`, and leaves none of its memory in this process."""
    options = from_keywords(TrainOptions, flags)
    if flags["xla"] != "off":  # TensorFlow keeps all that XLA compiles until its process ends.
        try:
            launch(Invocation(_TRAIN, {}, flags))
        except InputError as error:
            raise InputError("the fit's process failed. Its own output says why.") from error
        return
    configure_process()
    stopwatch.start()
    import_tensorflow()
    from tensorflow.python.eager import context

    execute(_TRAIN, options)
    # It holds the kernels of dead graphs. Keras's clear_session would also reset user settings.
    context.context().clear_kernel_cache()


def _texts(X: Any) -> list[list[str]]:
    if isinstance(X, str):
        raise wrong_argument("X", "a list of texts", X)
    return as_texts(np.asarray(X) if hasattr(X, "columns") else X)
