"""The options of each step of pre-training: the corpus, the vocabulary, the records and the run."""

import math
import re

from core.comma_lists import split_list
from core.errors import InputError
from core.options import Options, option, path, required_path
from core.shared_options import DEFAULT_SEED, TextOptions, TrainingOptions

_MASKED_OBJECTIVES = ("mlm_nsp", "mlm")
ONE_WAY_OBJECTIVES = ("ltr", "rtl")
_TEXT_COLUMN = "The field of the text in a table or JSON Lines. By default, text or the like."
_RAW_TEXT = "Plain text, JSON Lines, tables or WikiExtractor's output: files, patterns or folders."


class CorpusOptions(TextOptions):
    """Turns raw text into the corpus that create_pretraining_data.py reads.

    bertkit prepare-corpus --input_file=documents/ --output_file=corpus.txt
    """

    input_file: str = required_path(_RAW_TEXT)
    output_file: str = required_path("The corpus: a sentence a line, a blank line after documents.")
    held_out_file: str | None = path("Where to write some documents instead, to score on later.")
    held_out_fraction: float = option(
        0.01, "The share of the documents in --held_out_file.", minimum=1e-9, maximum=0.5
    )
    language: str = option("en", "The text's language code, which decides the abbreviations known.")
    text_column: str | None = option(None, _TEXT_COLUMN)
    skip_bad_rows: bool = option(False, "Skip malformed rows, and files that are not text.")
    document_per: str = option(
        "auto",
        "What a document is in plain text. auto takes each of several small files, else the "
        "text between blank lines, else each line.",
        choices=("auto", "file", "blank_line", "line"),
    )

    def check(self) -> None:
        super().check()
        if "held_out_fraction" in self.given and not self.held_out_file:
            raise InputError("--held_out_fraction needs --held_out_file.")


class VocabularyOptions(TextOptions):
    """Learns a WordPiece vocabulary, or adds a domain's words to a model.

    bertkit build-vocab --input_file=corpus.txt --output_file=vocab.txt --vocab_size=30000
    bertkit build-vocab --input_file=corpus.txt --init_checkpoint=MODEL --output_dir=extended
    """

    input_file: str | None = path(_RAW_TEXT)
    text_column: str | None = option(None, _TEXT_COLUMN)
    output_file: str | None = path("The new vocab.txt.")
    vocab_size: int = option(30_000, "Entries in the new vocabulary.", minimum=10)
    do_lower_case: bool = option(
        True, "Make it for lower-cased text. A text with many accents or vowel signs stays cased."
    )
    init_checkpoint: str | None = path("A model to add words to, instead of making a vocabulary.")
    output_dir: str | None = path("The folder for the model with the added words.")
    num_new_words: int = option(500, "The most words to add from --input_file.", minimum=1)
    words_file: str | None = path("The words to add, one a line, instead of --input_file's.")

    def check(self) -> None:
        super().check()
        adding = {"output_dir", "num_new_words", "words_file"}
        if not self.init_checkpoint:
            if stray := sorted(adding & self.given):
                raise InputError(f"--{stray[0]} needs --init_checkpoint, the model to add to.")
            if not (self.input_file and self.output_file):
                raise InputError("--input_file and --output_file are required.")
        elif stray := sorted({"output_file", "vocab_size"} & self.given):
            raise InputError(
                f"--{stray[0]} is for a new vocabulary. To add words to --init_checkpoint, pass "
                "--output_dir and --num_new_words."
            )
        elif not self.output_dir or bool(self.input_file) == bool(self.words_file):
            raise InputError("adding words needs --output_dir, and --input_file or --words_file.")


class MaskShareOptions(Options):
    mask_shares: str = option(
        "80,10,10",
        "Of the tokens to predict, the percent that become [MASK], stay, and become a random one.",
    )

    def shares(self) -> list[float]:
        try:
            shares = [float(share) for share in re.split("[,/]", self.mask_shares)]
        except ValueError:
            shares = []
        if len(shares) != 3 or min(shares) < 0 or not math.isclose(sum(shares), 100):
            raise InputError(
                f"--mask_shares={self.mask_shares} is not three numbers that add up to 100, "
                "such as 80,10,10."
            )
        return shares

    def check(self) -> None:
        super().check()
        self.shares()


class RecordOptions(MaskShareOptions, TextOptions):
    """Turns text into TFRecords for run_pretraining.py.

    The text has one sentence a line, and a blank line between documents.

    python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab.txt \\
        --output_file=records/train.tfrecord
    """

    input_file: str = required_path("The text: a comma list of files or patterns.")
    output_file: str = required_path(
        "A comma list of files to deal the records over. Or one name with a *, such as "
        "'train-*.tfrecord', for a shard from each block of text."
    )
    vocab_file: str = required_path("The WordPiece vocabulary, or a model that has one.")
    do_lower_case: bool = option(
        True, "Lower-case the text and strip its accents. When not given, as the vocabulary needs."
    )
    objective: str = option(
        "mlm_nsp",
        "mlm makes single segments for masked LM alone, for texts too short to pair.",
        choices=_MASKED_OBJECTIVES,
    )
    do_whole_word_mask: bool = option(False, "Mask all the tokens of a word together.")
    max_seq_length: int = option(128, "Tokens in a record, special tokens included.", minimum=5)
    max_predictions_per_seq: int = option(20, "The most masked tokens in a record.", minimum=1)
    masked_lm_prob: float = option(0.15, "The share of tokens to mask.", minimum=0, maximum=1)
    short_seq_prob: float = option(
        0.1, "The share of documents cut into shorter records.", minimum=0, maximum=1
    )
    dupe_factor: int = option(10, "Passes over the text, each with other masks.", minimum=1)
    random_seed: int = option(DEFAULT_SEED, "Decides the pairs, the masks and the order.")
    num_workers: int | None = option(None, "Processes to use. By default, one a core.", minimum=1)
    num_shards: int = option(1, "The number of machines that share this job.", minimum=1)
    shard_index: int = option(0, "Which of those machines this is, from 0.", minimum=0)
    beam_pipeline_options: str | None = option(
        None,
        "Make the records on Apache Beam, with this comma list of its options, such as "
        "runner=DirectRunner,direct_num_workers=4,direct_running_mode=multi_processing.",
    )

    def beam_flags(self) -> list[str]:
        """Returns the pipeline options as Beam's flags, in which form they may be pasted too."""
        flags = []
        for item in split_list(self.beam_pipeline_options or ""):
            for setting in re.split(r"\s+(?=--)", item):
                name, equals, value = map(str.strip, setting.lstrip("-").partition("="))
                if not re.fullmatch(r"[\w.-]+", name) or (equals and not value):
                    raise InputError(
                        f"--beam_pipeline_options: {setting!r} is not name=value. Write a comma "
                        "list such as runner=DirectRunner,direct_num_workers=4."
                    )
                flags.append(f"--{name}{equals}{value}")
        return flags

    def check(self) -> None:
        super().check()
        if self.beam_flags() and (self.num_workers or self.num_shards > 1):
            raise InputError(
                "Beam spreads the work by itself, so leave out --num_workers and --num_shards. "
                "Its runners have options for that, such as direct_num_workers."
            )
        if self.shard_index >= self.num_shards:
            raise InputError(
                f"--shard_index counts from 0, so it must be below --num_shards={self.num_shards}."
            )
        if self.num_shards > 1 and "*" not in self.output_file:
            raise InputError("--num_shards needs a * in --output_file, such as 'train-*.tfrecord'.")
        if not split_list(self.output_file):
            raise InputError("--output_file names no file.")


class PretrainingOptions(MaskShareOptions, TrainingOptions):
    """Pre-trains BERT on the records of create_pretraining_data.py: masked LM and next sentence.

    python run_pretraining.py --input_file='records/train-*' --do_train --do_eval \\
        --bert_config_file=base --vocab_file=vocab.txt --output_dir=runs/pretrained
    """

    input_file: str | None = path("The records to train on: a comma list of files or patterns.")
    eval_file: str | None = path("Held-out records to score. By default, --input_file's.")
    recipe: str = option(
        "paper",
        "quick learns in a fraction of the time. It chooses the initial weights and, where they "
        "are not given, the optimizer, learning rate, warm-up and masking.",
        choices=("paper", "quick"),
    )
    objective: str = option(
        "mlm_nsp",
        "mlm leaves out next-sentence prediction. ltr and rtl train a language model that reads "
        "left to right, or right to left. When not given, as the model and the records allow.",
        choices=_MASKED_OBJECTIVES + ONE_WAY_OBJECTIVES,
    )
    max_seq_length: int = option(128, "The records' length. When not given, read from them.")
    max_predictions_per_seq: int = option(
        20, "The records' most masked tokens. When not given, read from them."
    )
    num_train_steps: int = option(100_000, "Where the learning rate reaches zero.", minimum=1)
    num_warmup_steps: int = option(10_000, "Steps of learning-rate warm-up.", minimum=0)
    stop_at_step: int | None = option(
        None, "Stop here, to go on with other records under the same schedule.", minimum=1
    )
    dynamic_masking: bool = option(False, "Mask each record afresh whenever it is read.")
    masked_lm_prob: float | None = option(
        None,
        "With --dynamic_masking, the share of tokens to mask. By default, as in each record.",
        minimum=0,
        maximum=1,
    )
    do_whole_word_mask: bool = option(False, "With --dynamic_masking, mask whole words.")
    eval_batch_size: int = option(8, "Records in an evaluation batch.", minimum=1)
    max_eval_steps: int = option(100, "The most batches to score.", minimum=1)
    eval_every_steps: int | None = option(
        None,
        "Steps between scores on --eval_file in training. By default, at each checkpoint; 0 for "
        "never.",
        minimum=0,
    )

    @property
    def uses_dynamic_masking(self) -> bool:
        if self.recipe == "quick" and "dynamic_masking" not in self.given:
            return True
        return self.dynamic_masking

    def check(self) -> None:
        super().check()
        if not self.input_file and (self.do_train or not self.eval_file):
            raise InputError("--input_file is required. It names the records to train on.")
        if self.eval_every_steps and not self.eval_file:
            raise InputError("--eval_every_steps needs --eval_file.")
        for name in ("do_whole_word_mask", "mask_shares", "masked_lm_prob"):
            if getattr(self, name) != getattr(type(self), name) and not self.uses_dynamic_masking:
                raise InputError(
                    f"--{name} needs --dynamic_masking here. Without it, the masks are "
                    "those that create_pretraining_data.py drew."
                )
