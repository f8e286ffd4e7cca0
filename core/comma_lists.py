"""Lists in flags: `a,b,c`. An item that holds a comma goes in double quotes, as in CSV."""

import csv
import re
from collections.abc import Iterable

_QUOTED_ITEM = re.compile(r'\s*"((?:[^"]|"")*)"\s*(?:[,\n]|\Z)')
_NEEDS_QUOTES = re.compile(r'[,\n]|^[\s"]|\s\Z')


def split_list(text: str) -> list[str]:
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def split_off_quoted(text: str) -> tuple[str, str] | None:
    """Splits a list into its first item, if that is in quotes, and the rest."""
    if quoted := _QUOTED_ITEM.match(text):
        return quoted[1].replace('""', '"'), text[quoted.end() :]
    return None


def join_list(items: Iterable[object]) -> str:
    return ",".join(
        '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
        for text in map(str, items)
    )
