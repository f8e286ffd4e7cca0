"""`bertkit train`: it looks at the file, chooses, and runs one of the training scripts."""

import os

from apps.autotrain import hyperparameters
from apps.autotrain.options import SCRIPTS, DistillOptions, TrainOptions
from apps.autotrain.task_detection import DetectedTask, detect_task, files_in, training_file
from apps.dev_sets import read_task
from core import filesystem
from core.comma_lists import join_list
from core.errors import InputError, log, silently
from core.files import expand_globs
from core.invocation import Flags, Invocation
from core.shared_options import TextOptions
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from inference.evaluation import Scores
from model_io.model_spec import Overrides
from model_io.stored_model import StoredModel, open_model
from tasks import heads, task_commands
from tasks.common.options import FineTuningOptions
from tasks.common.task_data import TaskData
from tasks.question_answering.squad import read_questions

_TEXTS_SAMPLED = 300
_HELD_OUT = 0.1
# More would say no more of the model, and take rows from it.
_MAX_HELD_OUT = 3000
_MAX_SCORES = 10
_PATIENCE = 4
_MAX_LENGTH = 256
_MAX_LABELS_TO_FIT = 500


def run(options: TrainOptions) -> Scores:
    call, detected = begin(options, options.task and SCRIPTS[options.task])
    # Some flags need one, and none is opened yet.
    call.defaults["init_checkpoint"] = hyperparameters.MINILM
    survey = _Survey(call)
    is_few = survey.has_few_rows and "teacher" not in call.user_flags
    name = options.init_checkpoint or _start_model(detected.task, options.prefer, survey, is_few)
    call.defaults["init_checkpoint"] = name
    start = open_model(name, heads(), Overrides.of(call.options()))
    is_fitted = is_few and start.metadata.sentence
    wants_dev = getattr(call.options(), "eval_fraction", 0) > 0
    if wants_dev and not (survey.has_dev or is_fitted):
        log.warning("there are too few rows to hold any out, so the model gets no score.")
    if detected.task == "embedder":
        call.defaults |= _for_an_embedder(call, start, survey)
    elif is_fitted:
        log.info("There are few rows a class, so the head is fitted on frozen sentence vectors.")
        call.defaults |= _for_few_rows(call, start, survey.num_rows)
    else:
        head = _head_on_vectors(survey.task, start, call)
        fits_head = getattr(call.with_defaults(head).options(), "fit_head", False)
        call.defaults |= usual_settings(call, start, fits_head=fits_head) | head
    return call.run()


def begin(
    options: TrainOptions | DistillOptions, script: str | None
) -> tuple[Invocation, DetectedTask]:
    """The script's call, with all that it needs to read the files."""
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
    call = Invocation(task_commands()[SCRIPTS[detected.task]], options.other_flags)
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


def _files_of_questions(
    source: str, options: TrainOptions | DistillOptions, reading: TextOptions
) -> Flags:
    """run_squad has no --data_dir, and one flag for the file to score or to predict."""
    if options.eval_file and options.predict_file:
        raise InputError("run_squad takes one file to score or predict. Pass one of the two.")
    dev = options.eval_file
    if filesystem.isdir(source):
        found = [] if options.predict_file else files_in(source, "dev|valid|validation")
        dev, source = dev or next(iter(found), None), join_list(files_in(source, "train"))
    paths = expand_globs(source, "train_file")
    questions = (each for path in paths for each in read_questions(reading.text_file(path), True))
    return {
        "train_file": source,
        "predict_file": dev or options.predict_file,
        "do_eval": bool(dev) or None,
        "do_predict": bool(options.predict_file) or None,
        "version_2_with_negative": any(each.answers == () for each in questions) or None,
    }


class _Survey:
    """What the data is like, whatever the model."""

    def __init__(self, call: Invocation) -> None:
        # Every word is then one token.
        wordless = Tokenizer(Vocabulary(["[PAD]", "[UNK]", "[CLS]", "[SEP]"]))
        self.task = read_task(call, wordless).data
        assert self.task.train is not None
        self.has_dev = bool(self.task.dev)
        sources, self.num_rows = self.task.train.sources, self.task.train.epoch_size
        spread = sources[:: 1 + len(sources) // _TEXTS_SAMPLED]
        self.texts = [text[:1000] for source in spread for text in source.texts]

    @property
    def has_few_rows(self) -> bool:
        if not (self.task.name == "single_label" and _labels_lone_texts(self.task)):
            return False
        return self.num_rows <= hyperparameters.FEW_ROWS_A_CLASS * self.task.num_outputs


def _labels_lone_texts(task: TaskData) -> bool:
    is_pair = bool(task.train and len(task.train.sources[0].texts) > 1)
    return bool(task.labels) and not is_pair and task.num_outputs <= _MAX_LABELS_TO_FIT


def _start_model(task: str, prefer: str, survey: _Survey, is_few: bool) -> str:
    is_english = hyperparameters.looks_english(
        survey.texts, open_model(hyperparameters.MINILM).spec.tokenizer
    )
    name = hyperparameters.start_model(task, prefer, is_english, is_few or task == "embedder")
    language = "English" if is_english else "not English"
    log.info("The text is %s, so it starts from %s. See --prefer.", language, name)
    return name


def usual_settings(
    call: Invocation, start: StoredModel, num_unlabelled: int = 0, fits_head: bool = False
) -> Flags:
    config = start.spec.config
    longest = min(config.max_position_embeddings, _MAX_LENGTH)
    flags: Flags = {}
    if call.command.name == "run_squad":
        flags["max_seq_length"] = longest = min(config.max_position_embeddings, 384)
    task = read_task(call, start.spec.tokenizer, max_seq_length=longest).data
    assert task.train is not None
    flags.setdefault("max_seq_length", hyperparameters.max_seq_length(_lengths(task), longest))
    size = min(task.train.epoch_size, call.options().max_train_examples or task.train.epoch_size)
    flags |= _fewer_held_out(call, task.train.epoch_size)
    size += num_unlabelled
    if (
        fits_head and size <= hyperparameters.SMALL_DATA
    ):  # Or it would soon learn the rows by heart.
        flags |= _optimizing(start, size, 6, lr_divisor=2)
    else:
        flags |= _optimizing(start, size, hyperparameters.num_epochs(config, size))
    if task.dev and call.options().eval_every_steps != 0:
        flags |= _watching(call.with_defaults(flags).options(), size)
    if task.dev and task.labels:
        flags["calibrate"] = True
    return flags


def _fewer_held_out(call: Invocation, num_kept: int) -> Flags:
    share = _MAX_HELD_OUT * (1 - _HELD_OUT) / num_kept
    is_capped = "eval_fraction" in call.defaults and share < _HELD_OUT
    return {"eval_fraction": float(f"{share:.2g}")} if is_capped else {}


def _lengths(task: TaskData) -> list[int]:
    assert task.train is not None
    return [max(each.lengths or [len(each)]) for each in task.train.examples]


def _optimizing(start: StoredModel, size: int, epochs: int, lr_divisor: float = 1.0) -> Flags:
    return {
        "optimizer": "adamw",
        "learning_rate": float(
            f"{hyperparameters.learning_rate(start.spec.config) / lr_divisor:.1e}"
        ),
        "num_train_epochs": epochs,
        "train_batch_size": hyperparameters.batch_size(size),
    }


def _watching(options: FineTuningOptions, size: int) -> Flags:
    """The best weights are kept, and training stops once the scores no longer rise."""
    num_steps = int(size / options.train_batch_size * options.num_train_epochs)
    interval = max(1, -(-num_steps // _MAX_SCORES))
    return {"eval_every_steps": interval, "keep_best": True, "early_stopping_patience": _PATIENCE}


def _head_on_vectors(task: TaskData, start: StoredModel, call: Invocation) -> Flags:
    """An embedder knows most in the mean of its vectors, and a fitted head does not disturb it."""
    is_classifier = call.command.name == "run_classifier" and "teacher" not in call.user_flags
    if not (is_classifier and start.metadata.sentence and _labels_lone_texts(task)):
        return {}
    is_mean = start.metadata.sentence.pooling == ("mean",)
    return {"pooling": "mean" if is_mean else None, "fit_head": True}


def _for_few_rows(call: Invocation, start: StoredModel, size: int) -> Flags:
    assert start.metadata.sentence
    uses_all = "eval_fraction" in call.defaults and not call.options().needs_dev
    flags: Flags = {"eval_fraction": 0} if uses_all else {}
    task = read_task(call.with_defaults(flags), start.spec.tokenizer).data
    flags |= _head_on_vectors(task, start, call) | _optimizing(start, size, 2, lr_divisor=6)
    flags["max_seq_length"] = min(start.spec.config.max_position_embeddings, _MAX_LENGTH)
    return flags | {"calibrate": bool(task.dev) or None}


def _for_an_embedder(call: Invocation, start: StoredModel, survey: _Survey) -> Flags:
    size = survey.num_rows
    epochs = hyperparameters.num_epochs(start.spec.config, size)
    flags = _optimizing(start, size, epochs)
    if start.metadata.sentence:  # One that is trained already has much to forget.
        flags = _optimizing(start, size, min(max(epochs // 3, 1), 4), lr_divisor=4)
    flags |= _fewer_held_out(call, size)
    if survey.has_dev and call.options().eval_every_steps != 0:
        flags |= _watching(call.with_defaults(flags).options(), size)
    return flags
