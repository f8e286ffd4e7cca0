"""Exact search over a corpus's vectors, and reranking what it finds."""

import dataclasses
import itertools
import os
import sys
from collections.abc import Iterable, Iterator

import numpy as np

from apps.search.options import SearchOptions
from apps.search.vector_store import Row, up_to_date_store
from core import filesystem
from core.arguments import as_count, wrong_argument
from core.comma_lists import split_list
from core.errors import BadRows, InputError, escaped, log, silently
from core.files import expand_globs, fingerprint_of_file, fingerprint_of_items
from core.json_text import json_line
from core.shared_options import LoadOptions
from core.text import print_as_utf8, read_stdin
from data.tables.inputs import open_inputs
from data.tables.text_columns import TEXT, USUAL_TEXT_NAMES, ColumnNames
from data.tokenization.readability import require_readable
from data.tokenization.words import normalize
from inference.predictor import Hit, Predictor
from inference.sentences import require_support
from model_io.trained_model import TrainedModel
from tasks.loading import load_backend, predictor_for

_SHOWN_CHARACTERS = 300
_TEXT_NAMES = ("text", "passage", "abstract", "description", *USUAL_TEXT_NAMES, "answer", "title")
_TEXT = TEXT._replace(usual_names=_TEXT_NAMES)


class SearchIndex:
    """A corpus that is ready to be searched. Get one from `bertkit.open_index`.

    Example:
        >>> index = bertkit.open_index("sentence-transformers/all-MiniLM-L6-v2", "faq.csv")
        >>> [hit.text for hit in index.search("lost my card", top_k=3)]
    """

    def __init__(self, options: SearchOptions) -> None:
        paths, folder = corpus_files(options), options.index_folder()
        self._options = options
        backend = load_backend(options)
        model = backend.model.with_prompts(options.query_prompt, options.document_prompt)
        require_support(model.sentence, model.stored.name)
        self._embedder, self._similarity = Predictor(model, backend), model.sentence.similarity
        self._reranker = _reranker(options.reranker) if options.reranker else None
        self._store = up_to_date_store(
            folder,
            _model_fingerprint(model, model.stored.weights.fingerprint()),
            _corpus_fingerprint(paths, options),
            lambda: self._readable_rows(paths),
            self._first_vectors,
            self._later_vectors,
            lambda: _model_fingerprint(model, model.stored.weights.old_fingerprint()),
        )

    def __len__(self) -> int:
        return len(self._store.vectors)

    def search(self, query: str, top_k: int | None = None) -> list[Hit]:
        """Returns the rows that fit best, best first. With a reranker, the scores are its own.

        A long text is read in overlapping passages, and has the score of its best.

        Args:
            query: The text to search for.
            top_k: How many rows. By default, as `open_index` was told, or 10.
        """
        if not isinstance(query, str):
            raise wrong_argument("query", "a string", query)
        require_readable([query], self._embedder.tokenizer, "the query")
        count = self._options.top_k if top_k is None else as_count(top_k, "top_k")
        depth = max(count, self._options.rerank_top) if self._reranker else count
        vector, [is_cut] = self._embedder.embed(
            [normalize(query)], role="query", return_truncated=True
        )
        encode, hits = self._embedder.encoder(normalizes=True), []
        for score, index, passage in self._store.nearest(vector, self._similarity, depth):
            text, fields = self._store.row(index)
            start, end = encode.place(text, passage)
            truncated = bool(is_cut) or (end < len(text) and not self._store.has_passages)
            hits.append(Hit(index, score, text, fields, start, end, truncated))
        if not self._reranker:
            return hits
        ranked = self._reranker.rank(query, [hit.text for hit in hits], count)
        return [
            dataclasses.replace(each, index=hits[each.index].index, fields=hits[each.index].fields)
            for each in ranked
        ]

    def _readable_rows(self, paths: list[str]) -> Iterator[Row]:
        def texts() -> Iterator[str]:
            with silently():  # The second reading says it.
                yield from (text for text, _ in read_corpus(paths, self._options))

        require_readable(texts(), self._embedder.tokenizer, "the corpus")
        return read_corpus(paths, self._options)

    def _first_vectors(self, texts: list[str]) -> np.ndarray:
        encode = self._embedder.encoder(normalizes=True)
        return self._embedder.vectors_of(encode([text], "document") for text in texts)[0]

    def _later_vectors(self, texts: list[str]) -> list[np.ndarray]:
        encode = self._embedder.encoder(normalizes=True)
        return self._embedder.vectors_by_group([encode.passages(text)[1:] for text in texts])


def corpus_files(options: SearchOptions) -> list[str]:
    if filesystem.isfile(options.corpus):
        return [options.corpus]
    paths = expand_globs(options.corpus, "corpus", enters_folders=True)
    # Vectors may be kept among the documents, by this search or by another.
    indexes = {folder for folder, name in map(os.path.split, paths) if name == "text_hashes.npy"}
    return [path for path in paths if os.path.dirname(path) not in indexes]


def read_corpus(paths: list[str], options: SearchOptions) -> Iterator[Row]:
    """Yields each text that is not empty, with its row's other cells or its line's number."""
    explicit = ColumnNames(options.text_column, header=options.column_names)
    for path in paths:
        table = open_inputs(options.text_file(path), _TEXT.usual_names, explicit)
        columns = [table.require(_TEXT, name) for name in split_list(options.text_column or "")]
        if not columns:  # The text, after its title.
            found = dict.fromkeys([table.find(["title"]), table.require(_TEXT)])
            columns = [column for column in found if column is not None]
        log.info("%s: texts in %s.", path, table.describe(columns))
        source = {"file": path} if paths[1:] else {}
        others = {n: name for n, name in enumerate(table.distinct_names()) if n not in columns}
        bad_rows = BadRows(path, options.skip_bad_rows)
        for line, cells in table.rows(bad_rows):
            fields = {name: cells[column] for column, name in others.items()}
            if not (fields or table.has_header):
                fields = {"line": str(line)}
            if text := " ".join(filter(None, (cells[column].strip() for column in columns))):
                yield text, source | fields
        bad_rows.summarize()


def _reranker(name: str) -> Predictor:
    backend = load_backend(LoadOptions.of(model=name))
    if backend.model.head.name != "classification":
        raise InputError(
            f"--reranker={name} is no cross-encoder: it does not score pairs of texts. "
            "Choose one such as cross-encoder/ms-marco-MiniLM-L6-v2."
        )
    reranker = predictor_for(backend.model, backend)
    reranker.rank("", [""])  # Any other fault shows before the corpus is embedded.
    return reranker


def _model_fingerprint(model: TrainedModel, weights: str) -> str:
    sentence, tokenizer = model.sentence, model.spec.tokenizer
    for_documents = dataclasses.replace(sentence, prompts={}, default_prompt_name=None)
    return fingerprint_of_items(
        [
            weights,
            model.spec.config.to_json_string(),
            (tokenizer.inv_vocab, tokenizer.do_lower_case, tokenizer.vocabulary.rules),
            (repr(for_documents), sentence.prompt("document"), model.sentence_length),
        ]
    )


def _corpus_fingerprint(paths: list[str], options: SearchOptions) -> str:
    reading = [options.text_column, options.column_names, options.encoding, options.sheet]
    if options.skip_bad_rows:  # An index that may lack rows must not answer for the whole corpus.
        reading.append("skip_bad_rows")
    names = paths if paths[1:] else []
    return fingerprint_of_items([reading, names, *map(fingerprint_of_file, paths)])


def run(options: SearchOptions) -> None:
    """Prints the best rows for each query."""
    index = SearchIndex(options)
    is_for_reading = sys.stdout.isatty() and not options.json
    for query in options.arguments or _piped_queries(options):
        hits = index.search(query)
        if is_for_reading:
            print_as_utf8("".join(f"{escaped(line)}\n" for line in _readable(query, hits)))
        else:
            print_as_utf8(json_line({"query": query, "hits": list(map(vars, hits))}) + "\n")


def _piped_queries(options: SearchOptions) -> Iterator[str]:
    lines = read_stdin(options.text_file("standard input"), "a query")
    return filter(None, map(str.strip, itertools.chain.from_iterable(lines)))


def _readable(query: str, hits: Iterable[Hit]) -> Iterator[str]:
    yield query
    for hit in hits:
        passage = " ".join(hit.text[hit.start : hit.end].split())[:_SHOWN_CHARACTERS]
        yield f"  {hit.score:6.3f}  {'…' if hit.start else ''}{passage}"
        if hit.truncated:
            yield "          (truncated)"
        if fields := [f"{name}: {value[:60]}" for name, value in hit.fields.items() if value]:
            yield f"          {', '.join(fields)}"
