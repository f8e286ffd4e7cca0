"""The options of `search`."""

import os

from core import filesystem
from core.errors import InputError
from core.options import TakesArguments, option, path, required_path
from core.shared_options import LoadOptions, PromptOptions, TextOptions


class SearchOptions(LoadOptions, TextOptions, PromptOptions, TakesArguments):
    """Finds the rows of a table, or the lines of text files, that fit each query best.

    bertkit search --model=sentence-transformers/all-MiniLM-L6-v2 --corpus=faq.csv "lost my card"

    The corpus is embedded once, and its vectors are kept. Without arguments, it reads a query a
    line from standard input.
    """

    corpus: str = required_path(
        "A table or a text file, or a folder, pattern or comma list of them."
    )
    text_column: str | None = option(
        None, "A comma list of the columns to search. By default, the title and the text."
    )
    column_names: str | None = option(None, "For a table without a header: its columns, in order.")
    skip_bad_rows: bool = option(False, "Skip and count malformed rows, instead of stopping.")
    index_dir: str | None = path("Where the vectors are kept. By default, in CORPUS.vectors.")
    top_k: int = option(10, "How many rows to list.", minimum=1)
    reranker: str | None = path("A cross-encoder, which scores the best rows again with the query.")
    rerank_top: int = option(50, "How many rows the reranker scores.", minimum=1)
    json: bool = option(False, "Write JSON Lines on a terminal too.")

    def check(self) -> None:
        super().check()
        if "rerank_top" in self.given and not self.reranker:
            raise InputError("--rerank_top needs --reranker.")

    def index_folder(self) -> str:
        if not (self.index_dir or filesystem.exists(self.corpus)):
            raise InputError("the corpus is several files, so name a folder with --index_dir.")
        if filesystem.is_remote(self.index_dir or self.corpus):
            raise InputError("the vectors must be on this machine. Name a folder with --index_dir.")
        return self.index_dir or f"{os.path.abspath(self.corpus)}.vectors"
