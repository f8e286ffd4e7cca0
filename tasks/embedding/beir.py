"""BEIR's layout: corpus.jsonl, queries.jsonl, and relevance judgments in qrels/."""

import collections
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from core import filesystem
from core.errors import BadRows, InputError, listing, log
from core.text import TextFile
from data.tables.cells import parse_number
from data.tables.table import ColumnRole, open_table
from tasks.embedding.text_sets import MATCHES, TextSet, TextSets

_JUDGMENT_COLUMNS = ("query-id", "corpus-id", "score")


class Collection(NamedTuple):
    queries: list[str]
    documents: list[str]
    # For each query, how relevant each of the documents that answer it is.
    # A negative key stands for one that the corpus lacks, which no search can find.
    gains: list[dict[int, float]]
    # By a query's text, the documents that are the query itself, and so no find.
    copies: Mapping[str, Sequence[int]]

    @classmethod
    def of(cls, rows: Sequence[TextSet]) -> Self:
        """Builds a collection in which each first text is to find its matches among the others."""
        documents = list(dict.fromkeys(text for row in rows for text in row.texts[1:]))
        places = {text: place for place, text in enumerate(documents)}
        gains: dict[str, dict[int, float]] = collections.defaultdict(dict)
        for row in rows:
            gains[row.texts[0]][places[row.texts[1]]] = 1.0
        copies = {query: [places[query]] for query in gains if query in places}
        return cls(list(gains), documents, list(gains.values()), copies)

    def matches(self) -> TextSets:
        pairs = zip(self.queries, self.gains, strict=True)
        found = ((query, n) for query, gains in pairs for n in gains if n >= 0)
        rows = [TextSet((query, self.documents[n])) for query, n in found]
        return TextSets(MATCHES, rows)


def is_beir(folder: str) -> bool:
    return filesystem.isdir(os.path.join(folder, "qrels"))


def judgments_file(folder: str, parts: Sequence[str]) -> str | None:
    paths = (os.path.join(folder, "qrels", f"{part}.tsv") for part in parts)
    return next(filter(filesystem.exists, paths), None)


def read_collection(folder: str, parts: Sequence[str], encoding: str | None) -> Collection:
    """Reads a folder as BEIR does, with the judgments of the first of these parts that it has."""
    if not (path := judgments_file(folder, parts)):
        raise InputError(f"{folder}/qrels holds none of {listing(f'{n}.tsv' for n in parts)}.")
    documents, queries = (
        _texts(TextFile(os.path.join(folder, name), encoding))
        for name in ("corpus.jsonl", "queries.jsonl")
    )
    places = {key: place for place, key in enumerate(documents)}
    gains: dict[str, dict[int, float]] = collections.defaultdict(dict)
    unknown = []
    for line, (query, document, score) in _cells(TextFile(path, encoding), _JUDGMENT_COLUMNS):
        if (gain := parse_number(score, ".")) is None:
            raise InputError(f"{path}, line {line}: the score {score!r:.40} is not a number.")
        if query not in queries or document not in places:
            unknown.append(line)
        if query in queries:
            relevant = gains[query]  # A query counts even if all its judgments are 0.
            if gain > 0:
                relevant[places.get(document, -line)] = gain
    if unknown:
        log.warning("%s: lines %s name ids that no text has.", path, listing(unknown))
    if not any(place >= 0 for relevant in gains.values() for place in relevant):
        raise InputError(f"{path} names no relevant document for any query.")
    log.info(f"{path}: {len(gains):,} queries, on {len(documents):,} documents.")
    # ArguAna's queries are in its corpus, under their own ids and with a title.
    copies = {queries[key].whole: [places[key]] if key in places else [] for key in gains}
    for place, each in enumerate(documents.values()):
        for text in copies.keys() & set(each):
            copies[text].append(place)
    texts = [each.whole for each in documents.values()]
    return Collection([queries[key].whole for key in gains], texts, list(gains.values()), copies)


class _Text(NamedTuple):
    whole: str
    without_title: str


def _texts(file: TextFile) -> dict[str, _Text]:
    texts = {}
    for line, (key, text, *title) in _cells(file, ("_id", "text"), optional="title"):
        if key in texts:
            raise InputError(f"{file.path}, line {line}: the id {key!r:.40} is used twice.")
        texts[key] = _Text(" ".join(filter(None, [*title, text])), text)
    return texts


def _cells(
    file: TextFile, names: Sequence[str], optional: str = ""
) -> Iterator[tuple[int, list[str]]]:
    table = open_table(file, names)
    layout = f"In BEIR's layout it has {listing(names)}."
    columns = [table.require(ColumnRole([name], layout=layout)) for name in names]
    if optional and (column := table.find([optional])) is not None:
        columns.append(column)
    for line, cells in table.rows(BadRows(file.path, None)):
        yield line, [cells[column].strip() for column in columns]
