"""`bertkit pretrain`: text, vocabulary, records, a size that suits, training against the clock."""

import functools
import itertools
import math
import os
from collections.abc import Iterator

from apps.experiments.runs import HARMLESS_FLAGS
from apps.pretrain import budget
from apps.pretrain.chain import Chain, Finished, Speed, train_for
from apps.pretrain.options import CHAINED, PretrainOptions
from core import filesystem
from core.comma_lists import join_list
from core.errors import InputError, listing, log
from core.files import expand_globs, fingerprint_of_file, fingerprint_of_items, write_json
from core.invocation import Flags, Invocation
from core.progress import duration
from core.shared_options import LoadOptions
from core.text import read_lines
from data.records.record_files import RecordIndex
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import MASK
from devices.replicas import Devices
from devices.strategies import uses_several_workers
from inference.evaluation import Scores
from model_io.model_spec import Overrides, resolve
from model_io.stored_model import open_model, tokenizer_for
from tasks import task_commands
from tasks.loading import load_backend, predictor_for
from tasks.pretraining.predictor import MaskFiller
from training.run_folder import RunFolder

_LENGTH = 128
_RECORDS_MASKED_SHARE = 0.15
_MIN_SENTENCES_PER_DOCUMENT = 4
_SAMPLED_LINES = 100_000
_MAX_DRY_RUNS = 3
# Few enough for a dry run to take only ten seconds over its steps.
_DRY_RUN_STEPS = 300
# A job may go on with other values for these.
_FREE_FLAGS = HARMLESS_FLAGS | {"num_workers", "beam_pipeline_options"}
# The later commands read what prepare-corpus wrote.
_FOR_THE_RAW_TEXT = {"encoding", "sheet", "text_column"}
# For the samples that are shown at the end.
_SENTENCES = 4
_GUESSES = 4
_MAX_SENTENCE_LENGTH = 90
_MIN_TOKENS = 7
# So that the sentences are not all from one document.
_LINES_APART = 25
_MAX_LINES = 2000


def run(options: PretrainOptions) -> Scores:
    job = _Pretraining(options)
    # Training claims the model's folder, and this keeps a second start out before that too.
    with RunFolder(job.path()).claimed(is_chief=True):
        num_records = job.prepare()
        scores = job.train(num_records)
        job.chain.save()
    show_filled_masks(options.output_dir, job.path("held_out.txt"))
    loss = scores["lm_loss" if "lm_loss" in scores else "masked_lm_loss"]
    log.info(
        f"\nThe model is in {options.output_dir}. "
        f"Its held-out loss is {loss:.2f}, and it took {duration(job.chain.seconds)}."
    )
    return scores


class _Pretraining:
    def __init__(self, options: PretrainOptions) -> None:
        self._options = options
        # As in every command, `--flag=` stands for none.
        given = {name: str(value) for name, value in options.other_flags.items() if value != ""}
        self._given, start = given, options.init_checkpoint
        if uses_several_workers(given.get("distribution_strategy", "auto")):
            raise InputError(
                "TF_CONFIG names several workers, and `bertkit pretrain` is for one machine. "
                "Unset it, or make the records once and start run_pretraining on each worker."
            )
        self._given_vocabulary = given.get("vocab_file") or start
        if "vocab_size" in given and self._given_vocabulary:
            raise InputError(f"--vocab_size is for a new vocabulary, not {self._given_vocabulary}.")
        self._vocab_file = self._given_vocabulary or self.path("vocab.txt")
        self._overrides = Overrides(given.get("bert_config_file"), given.get("vocab_file"))

        # Checked and read now, so that a mistaken value, name or length shows before any work.
        files = dict.fromkeys(("input_file", "output_file", "held_out_file", "vocab_file"), "-")
        for command in CHAINED[:-1]:
            needed = {name: value for name, value in files.items() if name in _flags_of(command)}
            self._call(command, **needed).options()
        # A remote TPU must be connected before any TensorFlow operation runs.
        self._devices = Devices(self._training({}).options())
        if start:
            spec = open_model(start, (), self._overrides).spec
        else:
            config_file = self._overrides.bert_config_file or "tiny"
            spec = resolve(None, self._overrides._replace(bert_config_file=config_file))
        self._start_config = spec.config if start else None
        usual_length = min(_LENGTH, spec.config.max_position_embeddings)
        self._length = int(given.get("max_seq_length", usual_length))
        spec.check_length(self._length)

        job = {f"--{name}": value for name, value in given.items() if name not in _FREE_FLAGS}
        job |= {"--hours": str(options.hours), "--init_checkpoint": start or ""}
        paths = self._text_files()
        job["the text"] = fingerprint_of_items(map(fingerprint_of_file, paths))
        as_in_0_1 = {
            name: value.lower() for name, value in job.items() if value in ("True", "False")
        }
        as_in_0_1["the text"] = fingerprint_of_items(map(filesystem.size, paths))
        self.chain = Chain(options.output_dir, job, as_in_0_1)
        self._check_folder()

    def path(self, *names: str) -> str:
        return os.path.join(self._options.output_dir, "data", *names)

    def prepare(self) -> int:
        """Makes the corpus, vocabulary and records. Returns the number of training records."""
        training_only = _flags_of(CHAINED[-1]).difference(*map(_flags_of, CHAINED[:-1]))
        for_training = {f"--{name}" for name in ("hours", *training_only)}
        if self.chain.changed - for_training or not self._has_data():
            self.chain.forget_the_rest()
        train, held_out = self.path("train.txt"), self.path("held_out.txt")
        inputs = self._options.arguments
        self._run("prepare-corpus", input_file=inputs, output_file=train, held_out_file=held_out)
        if not self._given_vocabulary:
            self._run(
                "build-vocab",
                input_file=[train],
                output_file=self._vocab_file,
                vocab_size=budget.vocabulary_size(filesystem.size(train)),
                do_lower_case=False,  # Lower-casing strips accents, which many languages need.
            )
        # A model that is adapted has learned about pairs already.
        has_pairs = not self._start_config and _has_long_documents(train)
        for part in ("held_out", "train"):
            self._run(
                "create_pretraining_data",
                input_file=[self.path(f"{part}.txt")],
                output_file=[self.path(f"{part}.tfrecord")],
                vocab_file=self._vocab_file,
                objective="mlm_nsp" if has_pairs else "mlm",
                max_seq_length=self._length,
                max_predictions_per_seq=math.ceil(_RECORDS_MASKED_SHARE * self._length),
                dupe_factor=1,
            )
        records = RecordIndex().open(self.path("train.tfrecord"))
        assert records is not None
        return records.num_records

    def train(self, num_records: int) -> Scores:
        if self.chain.changed:
            self.chain.forget_the_rest()
        has_given_steps = "num_train_steps" in self._given
        if not self._seconds_left() and not has_given_steps:
            raise InputError(
                f"preparing took {duration(self.chain.seconds)}, which leaves no time to train. "
                "Start the command again with more --hours; what was prepared is kept."
            )
        choice, speed = self._choose(num_records)
        flags = self._flags_for(choice, num_records)
        if has_given_steps:
            return self._train(flags).scores
        if self._seconds_left() < self.chain.seconds:
            log.warning("preparing took most of the time. More --hours would go to training.")
        batch_size = int(self._given.get("train_batch_size", choice.batch_size))
        max_steps = math.ceil(budget.MAX_EPOCHS * num_records / batch_size)
        finished, steps = train_for(
            self._seconds_left(),
            speed,
            max_steps,
            lambda total, stop: self._train(flags, num_train_steps=total, stop_at_step=stop),
        )
        if steps == max_steps:
            log.info("\nThere is little text, so it ends after %d passes.", budget.MAX_EPOCHS)
        return finished.scores

    def _check_folder(self) -> None:
        """Refuses another job's folder. Until a checkpoint is saved, a flag can be corrected."""
        folder = self._options.output_dir
        holds_model = RunFolder(folder).holds_model()
        if holds_model and (self.chain.is_new or not self._has_data()):
            raise InputError(f"{folder} holds a model. Choose another --output_dir.")
        if holds_model and self.chain.changed:
            raise InputError(
                f"{folder} holds another job, which differs in "
                f"{listing(sorted(self.chain.changed))}. "
                "Choose another --output_dir, or delete this one."
            )
        if self.chain.is_new and self._has_data():
            raise InputError(
                f"{self.path()} holds files that might be overwritten. Choose another --output_dir."
            )

    def _has_data(self) -> bool:
        names = filesystem.listdir(self.path()) if filesystem.isdir(self.path()) else []
        return any(not name.startswith(".") for name in names)

    def _choose(self, num_records: int) -> tuple[budget.Choice, Speed]:
        """Times a choice, and chooses again by its speed, until the choice stays."""
        choice = self._choice(0.0, num_records)
        speeds: dict[budget.Choice, Speed] = {}
        while choice not in speeds:
            flags = self._flags_for(choice, num_records)
            timed = self._train(flags, num_train_steps=_DRY_RUN_STEPS, dry_run=True).scores
            stepping = timed["tokens"] / timed["tokens_per_second"]
            speeds[choice] = Speed(timed["seconds"] - stepping, stepping / timed["steps"])
            if len(speeds) < _MAX_DRY_RUNS:
                flops = timed["operations"] / stepping * self._seconds_left()
                choice = self._choice(flops, num_records)
        return choice, speeds[choice]

    def _choice(self, flops: float, num_records: int) -> budget.Choice:
        available = budget.ComputeBudget(flops, num_records * self._length, self._length)
        if self._start_config:
            return budget.with_batch_size(self._start_config, available)
        if named := self._overrides.bert_config_file:
            config = resolve(None, Overrides(named, self._vocab_file)).config
            return budget.with_batch_size(config, available)
        return budget.choose(available, self._vocab_size)

    @functools.cached_property
    def _vocab_size(self) -> int:
        return len(tokenizer_for(self._vocab_file, None).vocabulary)

    def _flags_for(self, choice: budget.Choice, num_records: int) -> Flags:
        flags: Flags = {"train_batch_size": choice.batch_size}
        # The whole run's length decides, or an accelerator's short dry run would go uncompiled.
        tokens = budget.MAX_EPOCHS * num_records * self._length
        config = choice.config
        if self._devices.kind != "CPU" and self._devices.compiles(tokens, config.hidden_size):
            flags["xla"] = "on"
        if self._devices.trains_faster_in_bfloat16:
            flags["precision"] = "bfloat16"
        if self._start_config:
            return flags | {"init_checkpoint": self._options.init_checkpoint}
        path = self.path(f"L-{config.num_hidden_layers}_H-{config.hidden_size}.json")
        write_json(path, config.to_dict())
        return flags | {"bert_config_file": path, "vocab_file": self._vocab_file}

    def _train(self, flags: Flags, **more: object) -> Finished:
        return self.chain.run(self._training(flags | more))

    def _training(self, flags: Flags) -> Invocation:
        return self._call(
            "run_pretraining",
            recipe="quick",
            do_train=True,
            input_file=[self.path("train.tfrecord")],
            eval_file=[self.path("held_out.tfrecord")],
            output_dir=self._options.output_dir,
            **flags,
        )

    def _run(self, command: str, **defaults: object) -> None:
        self.chain.run(self._call(command, **defaults))

    def _call(self, command: str, **defaults: object) -> Invocation:
        """Returns the command with those of the user's flags that are for it."""
        taken = _flags_of(command)
        if command != "prepare-corpus":
            taken -= _FOR_THE_RAW_TEXT
        given = {name: value for name, value in self._given.items() if name in taken}
        if command == "create_pretraining_data" and given.get("objective") in ("ltr", "rtl"):
            given["objective"] = "mlm"  # A language model reads any records.
        return Invocation(task_commands()[command], given, defaults)

    def _seconds_left(self) -> float:
        return max(0.0, 3600 * self._options.hours - self.chain.seconds)

    def _text_files(self) -> list[str]:
        paths = expand_globs(join_list(self._options.arguments), "input_file", enters_folders=True)
        own_folder = os.path.realpath(self._options.output_dir) + os.sep
        for folder in self._options.arguments:
            if own_folder.startswith(os.path.realpath(folder) + os.sep):
                raise InputError(f"--output_dir lies in {folder}, which is read. Choose another.")
        return paths


def _flags_of(command: str) -> set[str]:
    return set(task_commands()[command].options_type.specs())


def _has_long_documents(corpus: str) -> bool:
    """Tells whether most sentences have a next one."""
    lines = list(itertools.islice(read_lines(corpus, "utf-8"), _SAMPLED_LINES))
    num_documents = sum(not line.strip() for line in lines)
    return len(lines) - num_documents >= _MIN_SENTENCES_PER_DOCUMENT * num_documents


def show_filled_masks(model: str, held_out_file: str) -> None:
    """Logs a few held-out sentences with a word masked, and the model's guesses."""
    backend = load_backend(LoadOptions.of(model=model))
    filler = predictor_for(backend.model, backend)
    if not isinstance(filler, MaskFiller) or filler.config.direction != "both":
        return
    candidates = list(_with_a_word_masked(held_out_file, filler.tokenizer))
    spacing = max(1, min(_LINES_APART, len(candidates) // _SENTENCES))
    for text, word in candidates[::spacing][:_SENTENCES]:
        guesses = ", ".join(guess.token for guess in filler.fill_mask(text, _GUESSES))
        log.info("\n%s\n  It was: %s. The model says: %s", text, word, guesses)


def _with_a_word_masked(path: str, tokenizer: Tokenizer) -> Iterator[tuple[str, str]]:
    """Yields short sentences, each without its longest token, which is seldom a mere "the"."""
    for line in itertools.islice(read_lines(path, "utf-8"), _MAX_LINES):
        sentence = line.strip()
        if len(sentence) > _MAX_SENTENCE_LENGTH or MASK in sentence:
            continue
        tokens = tokenizer.encode_with_offsets(sentence)
        if len(tokens) >= _MIN_TOKENS:
            word = max(tokens, key=lambda token: token.end - token.start)
            hidden = sentence[: word.start] + MASK + sentence[word.end :]
            yield hidden, sentence[word.start : word.end]
