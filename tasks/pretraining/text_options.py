"""The options of `bertkit prepare-corpus` and `bertkit build-vocab`."""

from core.errors import InputError
from core.options import option, path, required_path
from core.shared_options import TextOptions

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
