"""The options of the `bertkit` command's smaller subcommands."""

import dataclasses

from core.errors import InputError
from core.options import Options, TakesArguments, option, path, required_path
from core.shared_options import TextOptions
from tasks.embedding.options import POOLINGS

_TEXT_COLUMN = "The field of the text in JSON Lines or CSV. By default, text or the like."
_RAW_TEXT = "Plain text, JSON Lines, CSV or WikiExtractor's output: files, patterns or folders."


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusOptions(TextOptions):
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabularyOptions(TextOptions):
    input_file: str | None = path(_RAW_TEXT)
    text_column: str | None = option(None, _TEXT_COLUMN)
    output_file: str | None = path("The new vocab.txt.")
    vocab_size: int = option(30_000, "Entries in the new vocabulary.", minimum=10)
    do_lower_case: bool = option(True, "Make it for lower-cased text without accents.")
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class SubmissionOptions(TakesArguments):
    run_dirs: str | None = path("The runs' output folders, as a comma list instead of arguments.")
    output_file: str = option("submission.zip", "The zip file to write.", is_path=True)

    def check(self) -> None:
        if not (self.arguments or self.run_dirs):
            raise InputError("name the output folders of the runs that made the predictions.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoadOptions(Options):
    """A trained model, and what the original's checkpoints do not say about themselves."""

    model: str = required_path("A model folder, a checkpoint, a Hugging Face folder or a hub name.")
    bert_config_file: str | None = path("A bert_config.json. By default, the model's own.")
    vocab_file: str | None = path("The WordPiece vocabulary. By default, the model's own.")
    do_lower_case: bool | None = option(None, "Lower-case the text. By default, as it was trained.")
    max_seq_length: int | None = option(
        None, "The most word pieces in a sequence. By default, as it was trained.", minimum=5
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictOptions(LoadOptions, TextOptions, TakesArguments):
    input_file: str | None = path("One input a line. By default, the arguments or standard input.")
    output_file: str | None = path("Where to write the JSON Lines. By default, standard output.")
    json: bool = option(False, "Write JSON Lines on a terminal too.")
    embed: str | None = option(None, "Write a vector for each text, pooled so.", choices=POOLINGS)
    top_k: int = option(5, "Guesses for each [MASK].", minimum=1)

    def check(self) -> None:
        super().check()
        if self.arguments and self.input_file:
            raise InputError(f"{self.arguments[0]!r} is a text, and so is --input_file. Pass one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(LoadOptions):
    format: str = option(
        "",
        "saved_model takes token ids, and saved_model_text raw strings.",
        choices=("saved_model", "saved_model_text", "huggingface", "onnx"),
        required=True,
    )
    output_dir: str = required_path("A new folder for the export.")
    quantize: str | None = option(None, "Shrink an ONNX export's weights.", choices=("int8",))

    def check(self) -> None:
        if self.quantize and self.format != "onnx":
            raise InputError("--quantize needs --format=onnx.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InfoOptions(TakesArguments):
    model: str | None = path("A model, instead of an argument.")
    vocab_file: str | None = path("A vocabulary or a model, to show the first record as text.")

    def check(self) -> None:
        if not (self.arguments or self.model):
            raise InputError("name a model or a record file.")
