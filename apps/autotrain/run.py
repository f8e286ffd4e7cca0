"""`bertkit train`: chooses a script, a start model and hyperparameters for a file, and runs it."""

import math
import os
from statistics import fmean

from apps.autotrain import hyperparameters
from apps.autotrain.options import SCRIPTS, DistillOptions, TrainOptions
from apps.autotrain.task_detection import DetectedTask, detect_task, training_file
from apps.dev_sets import read_task
from core import filesystem
from core.comma_lists import join_list
from core.errors import InputError, log, silently
from core.files import expand_globs
from core.invocation import Flags, Invocation
from core.options import Command
from core.shared_options import TextOptions
from data.batches.order import shuffled
from data.tokenization.readability import suits_english_model
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from inference.evaluation import Scores
from model_io.mean_layer import can_pool_by_mean
from model_io.metadata import ModelMetadata
from model_io.model_spec import Overrides
from model_io.stored_model import StoredModel, open_model
from tasks import classification, heads, task_commands
from tasks.classification.excerpts import short_versions
from tasks.common.held_out import is_from_0_1
from tasks.common.options import FineTuningOptions
from tasks.common.split_files import find_split
from tasks.common.start_models import shared_outputs
from tasks.common.task_data import TaskData, TrainingSet
from tasks.question_answering.squad import read_questions
from training.run_folder import RunFolder

_TEXTS_SAMPLED = 2000
_HELD_OUT = 0.1
# More would say no more of the model, and take rows from it.
_MAX_HELD_OUT = 3000
_MAX_SCORES = 10
_PATIENCE = 4
_MAX_LENGTH = 256
# In training, attention's memory grows with the square of the length.
_MAX_EMBEDDER_LENGTH = 512
_MAX_LABELS_TO_FIT = 500
# Whoever passes one of these gets the usual steps, and no short cut.
_STEP_FLAGS = {
    *("num_train_epochs", "learning_rate", "optimizer", "train_batch_size", "warmup_proportion"),
    *("keep_best", "early_stopping_patience", "eval_every_steps", "freeze_layers"),
    *("class_weights", "fit_head"),
}


def run(options: TrainOptions) -> Scores:
    call, detected = begin(options, options.task and SCRIPTS[options.task])
    survey = survey_task(call)
    assert survey.train is not None
    size = survey.train.epoch_size
    has_few_rows = size <= hyperparameters.FEW_ROWS_A_CLASS * survey.num_outputs
    is_few = has_few_rows and survey.name == "single_label" and _can_fit_head(call, survey)
    name = options.init_checkpoint
    if not name:
        name = start_model(detected.task, options.prefer, survey.train, is_few)
    call.defaults["init_checkpoint"] = name
    start = open_model(name, heads(), Overrides.of(call.options()))
    head = _head_on_vectors(survey, start, call)
    fits_head = getattr(call.with_defaults(head).options(), "fit_head", False)
    is_fitted = is_few and bool(head) and fits_head
    wants_dev = getattr(call.options(), "eval_fraction", 0) > 0
    if wants_dev and not (survey.dev or is_fitted):
        log.warning("there are too few rows to hold any out, so the model gets no score.")
    if detected.task == "embedder":
        call.defaults |= _for_an_embedder(call, start, size, bool(survey.dev))
    elif is_fitted:
        log.info("There are few rows a class, so the head is fitted on frozen sentence vectors.")
        call.defaults |= _for_few_rows(call, start, size)
    else:
        call.defaults |= head | usual_settings(call, start, fits_head=fits_head)
    return train(call)


def train(call: Invocation) -> Scores:
    """Runs the script, and keeps its model without the optimizer's state."""
    scores, options = call.run(), call.options()
    if not options.dry_run:
        RunFolder(options.output_dir).remove_checkpoints()
    return scores


def begin(
    options: TrainOptions | DistillOptions, script: str | None
) -> tuple[Invocation, DetectedTask]:
    """Returns the script's call, with all that it needs to read the files."""
    source = options.train_file or os.path.expanduser(options.arguments[0])
    source = join_list(options.arguments) if options.arguments[1:] else source
    explicit = {name: str(value) for name, value in options.other_flags.items() if value}
    flag, shown = training_file(source)
    reading = TextOptions.of(encoding=explicit.get("encoding"), sheet=explicit.get("sheet"))
    task = next((name for name in SCRIPTS if SCRIPTS[name] == script), None)
    if "task_name" in explicit:
        flag, detected = "data_dir", DetectedTask("labels", "as --task_name says")
    else:
        with silently():
            detected = detect_task(reading.text_file(shown), explicit, task)
    log.info("%s is for %s: %s.", source, SCRIPTS[detected.task], detected.reason)
    command = task_commands()[SCRIPTS[detected.task]]
    call = Invocation(command, {**_as_begun(command, options.output_dir), **options.other_flags})
    files: Flags = {"eval_file": options.eval_file, "predict_file": options.predict_file}
    files |= {flag: source, "do_predict": bool(options.predict_file) or None}
    if detected.task == "answers":
        files = _files_of_questions(source, options, reading)
    elif "task_name" in explicit:
        files["do_eval"] = True
    call.defaults = {**files, **detected.flags, "output_dir": options.output_dir, "do_train": True}
    if not (options.eval_file or files.get("do_eval")):
        call.defaults["eval_fraction"] = _HELD_OUT
    return call, detected


def _as_begun(command: Command, output_dir: str) -> Flags:
    """Returns what version 0.1 chose for the folder's run, where today's rules choose otherwise."""
    metadata = ModelMetadata.read(output_dir)
    if not (metadata and is_from_0_1(metadata) and metadata.run):
        return {}
    begun = metadata.run["settings"]
    flags = {name: begun.get(name) for name in ("long_text", "fit_head", "learning_rate")}
    if size := begun.get("epoch_size"):
        flags["num_train_epochs"] = math.ceil(begun["num_steps"] * begun["train_batch_size"] / size)
    return {name: flags[name] for name in flags if name in command.options_type.specs()}


def survey_task(call: Invocation) -> TaskData:
    """Reads the data before a model is chosen, with one token for each word."""
    wordless = Tokenizer(Vocabulary(["[PAD]", "[UNK]", "[CLS]", "[SEP]"]))
    # Some flags need a start model, and none is opened yet.
    return read_task(call.with_defaults({"init_checkpoint": hyperparameters.MINILM}), wordless).data


def _files_of_questions(
    source: str, options: TrainOptions | DistillOptions, reading: TextOptions
) -> Flags:
    """Returns run_squad's flags: it has no --data_dir, and one file to score or to predict."""
    if options.eval_file and options.predict_file:
        raise InputError("run_squad takes one file to score or predict. Pass one of the two.")
    dev = options.eval_file
    if filesystem.isdir(source):
        if not (dev or options.predict_file):
            dev, *others = find_split(source, "eval_file") or [""]
            if others:
                raise InputError(f"{source} holds a dev set in parts. Name one with --eval_file.")
        source = join_list(find_split(source, "train_file"))
    paths = expand_globs(source, "train_file")
    questions = (each for path in paths for each in read_questions(reading.text_file(path), True))
    has_unanswerable = any(each.answers == () and not each.is_blank for each in questions)
    return {
        "train_file": source,
        "predict_file": dev or options.predict_file,
        "do_eval": bool(dev) or None,
        "do_predict": bool(options.predict_file) or None,
        "version_2_with_negative": has_unanswerable or None,
    }


def _can_fit_head(call: Invocation, task: TaskData) -> bool:
    """Tells whether the task is to label single texts, with no teacher and not too many labels."""
    is_classifier = call.command.name == "run_classifier" and "teacher" not in call.user_flags
    is_pair = bool(task.train and len(task.train.sources[0].texts) > 1)
    return is_classifier and not is_pair and 0 < len(task.labels or ()) <= _MAX_LABELS_TO_FIT


def start_model(task: str, prefer: str, train: TrainingSet, needs_vectors: bool) -> str:
    """Names a model for the texts' language."""
    sample = shuffled(len(train.sources), 0)[:_TEXTS_SAMPLED]
    texts = [text for index in sample for text in train.sources[index].texts]
    english = open_model(hyperparameters.MINILM).spec.tokenizer
    is_english = suits_english_model(texts, english)
    name = hyperparameters.start_model(
        task, prefer, is_english, needs_vectors or task == "embedder"
    )
    verdict = "can" if is_english else "cannot"
    log.info("An English model %s read the texts, so it starts from %s.", verdict, name)
    return name


def usual_settings(
    call: Invocation, start: StoredModel, num_unlabelled: int = 0, fits_head: bool = False
) -> Flags:
    """Returns the length, optimizer and dev flags for fine-tuning this model on this data."""
    config = start.spec.config
    longest = min(config.max_position_embeddings, _MAX_LENGTH)
    flags: Flags = {}
    if call.command.name == "run_squad":
        flags["max_seq_length"] = longest = min(config.max_position_embeddings, 384)
    task = read_task(call, start.spec.tokenizer, max_seq_length=longest).data
    assert task.train is not None
    lengths = [max(each.lengths or [len(each)]) for each in task.train.examples]
    flags.setdefault("max_seq_length", hyperparameters.max_seq_length(lengths, longest))
    size = min(task.train.epoch_size, call.options().max_train_examples or task.train.epoch_size)
    flags |= _fewer_held_out(call, task.train.epoch_size)
    size += num_unlabelled
    flags |= _long_text(call.with_defaults(flags), task)
    num_windows, num_excerpts = _windows_and_excerpts(call.with_defaults(flags), start)
    epochs, lr_factor, stops_early = hyperparameters.num_epochs(config, size), 1.0, bool(task.dev)
    if num_excerpts > size:
        # A head fitted to whole windows would learn them by heart. There is no early stopping:
        # scores stand still until the phrases are found, and a few dev rows choose badly.
        flags |= {"pooling": None, "fit_head": None}
        epochs, stops_early = max(1, epochs * size // (size + num_excerpts)), False
    elif fits_head and size <= hyperparameters.SMALL_DATA:  # Or it would soon overfit.
        epochs, lr_factor = hyperparameters.for_windows(6, num_windows), 0.5
    elif fits_head and epochs > 3 and _has_head_start(call, task, start):
        # So short a run is best at its end, and needs no dev scores on the way.
        flags["eval_every_steps"] = 0
        epochs = hyperparameters.for_windows(math.ceil(epochs / 2), num_windows)
        lr_factor, stops_early = 2, False
    else:
        epochs = hyperparameters.for_windows(epochs, num_windows)
    flags |= _optimizer_flags(start, size, epochs, lr_factor)
    if stops_early and call.options().eval_every_steps != 0:
        flags |= _early_stopping(call.with_defaults(flags).options(), size + num_excerpts)
    if task.dev and task.labels:
        flags["calibrate"] = True
    return flags


def _has_head_start(call: Invocation, task: TaskData, start: StoredModel) -> bool:
    """Tells whether a fitted head spares half the epochs, as it does with many classes."""
    is_many = task.name == "single_label" and task.num_outputs >= hyperparameters.MANY_CLASSES
    return is_many and bool(start.metadata.sentence) and _STEP_FLAGS.isdisjoint(call.user_flags)


def _long_text(call: Invocation, task: TaskData) -> Flags:
    """Returns the flag to read a table's texts whole, if any of them would be cut."""
    assert task.train is not None
    options = call.options()
    if call.command.name != "run_classifier" or "task_name" in call.user_flags:
        return {}
    examples = [*task.train.examples, *(each for split in task.dev for each in split.examples)]
    lengths = (len(each) + each.num_cut for each in examples)
    return {"long_text": "whole"} if max(lengths) > options.max_seq_length else {}


def _windows_and_excerpts(call: Invocation, start: StoredModel) -> tuple[float, int]:
    """Returns the mean number of a training text's windows, and the number of all excerpts."""
    if getattr(call.options(), "long_text", None) != "whole":
        return 1, 0
    task = read_task(call, start.spec.tokenizer).data
    assert task.train is not None
    num_windows = fmean(len(example.sequences()) for example in task.train.examples)
    return num_windows, len(short_versions(task))


def _fewer_held_out(call: Invocation, num_kept: int) -> Flags:
    """Returns a lower --eval_fraction, if the usual one would hold out needlessly many rows."""
    share = _MAX_HELD_OUT * (1 - _HELD_OUT) / num_kept
    is_capped = "eval_fraction" in call.defaults and share < _HELD_OUT
    return {"eval_fraction": float(f"{share:.2g}")} if is_capped else {}


def _optimizer_flags(start: StoredModel, size: int, epochs: int, lr_factor: float = 1.0) -> Flags:
    learning_rate = hyperparameters.learning_rate(start.spec.config) * lr_factor
    return {
        "optimizer": "adamw",
        "learning_rate": float(f"{learning_rate:.1e}"),
        "num_train_epochs": epochs,
        "train_batch_size": hyperparameters.batch_size(size),
    }


def _early_stopping(options: FineTuningOptions, size: int) -> Flags:
    """Returns the flags that keep the best weights, and stop once the scores no longer rise."""
    num_steps = int(size / options.train_batch_size * options.num_train_epochs)
    interval = max(1, math.ceil(num_steps / _MAX_SCORES))
    return {"eval_every_steps": interval, "keep_best": True, "early_stopping_patience": _PATIENCE}


def _head_on_vectors(task: TaskData, start: StoredModel, call: Invocation) -> Flags:
    """Returns the flags for a linear probe on an embedder's or an earlier classifier's vectors."""
    if not _can_fit_head(call, task):
        return {}
    if not start.metadata.sentence:
        return {"fit_head": True} if shared_outputs(start, classification.HEAD, task) else {}
    is_mean = start.metadata.sentence.pooling == ("mean",) and can_pool_by_mean(start.spec.config)
    return {"pooling": "mean" if is_mean else None, "fit_head": True}


def _for_few_rows(call: Invocation, start: StoredModel, size: int) -> Flags:
    uses_all = "eval_fraction" in call.defaults and not call.options().needs_dev
    flags: Flags = {"eval_fraction": 0} if uses_all else {}
    task = read_task(call.with_defaults(flags), start.spec.tokenizer).data
    flags |= _head_on_vectors(task, start, call)
    flags["max_seq_length"] = min(start.spec.config.max_position_embeddings, _MAX_LENGTH)
    flags |= _long_text(call.with_defaults(flags), task)
    is_fewest = size <= hyperparameters.FEWEST_ROWS_A_CLASS * task.num_outputs
    # An earlier classifier needs steps, to bring its old outputs and its new ones into line.
    if is_fewest and start.metadata.sentence and _STEP_FLAGS.isdisjoint(call.user_flags):
        flags["num_train_epochs"] = 0
    else:
        flags |= _optimizer_flags(start, size, 2, lr_factor=1 / 6)
    return flags | {"calibrate": bool(task.dev) or None}


def _for_an_embedder(call: Invocation, start: StoredModel, size: int, has_dev: bool) -> Flags:
    epochs = hyperparameters.num_epochs(start.spec.config, size)
    flags = _optimizer_flags(start, size, epochs)
    if start.metadata.sentence:  # One that is trained already has much to forget.
        flags = _optimizer_flags(start, size, min(max(epochs // 3, 1), 4), lr_factor=0.25)
    sentence, settings = start.metadata.sentence, start.metadata.input_settings
    own_length = (sentence and sentence.max_seq_length) or settings.get("max_seq_length", 0)
    if own_length > _MAX_EMBEDDER_LENGTH:
        flags["max_seq_length"] = _MAX_EMBEDDER_LENGTH
    flags |= _fewer_held_out(call, size)
    if has_dev and call.options().eval_every_steps != 0:
        flags |= _early_stopping(call.with_defaults(flags).options(), size)
    return flags
