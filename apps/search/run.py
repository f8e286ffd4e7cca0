"""`bertkit search`: a query in, its best rows out."""

import itertools
import sys
from collections.abc import Iterable, Iterator

from apps.search.index import SearchIndex
from apps.search.options import SearchOptions
from core.errors import escaped
from core.json_text import json_line
from core.text import print_as_utf8, read_stdin
from inference.predictor import Hit

_SHOWN_CHARACTERS = 300


def run(options: SearchOptions) -> None:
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
        yield f"  {hit.score:6.3f}  {' '.join(hit.text.split())[:_SHOWN_CHARACTERS]}"
        if fields := [f"{name}: {value[:60]}" for name, value in hit.fields.items() if value]:
            yield f"          {', '.join(fields)}"
