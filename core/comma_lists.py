"""Lists in flags: `a,b,c`. An item that holds a comma goes in double quotes, as in CSV."""

import csv
from collections.abc import Iterable


def split_list(text: str) -> list[str]:
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item.strip()]


def join_list(items: Iterable[object]) -> str:
    texts = map(str, items)
    return ",".join('"' + text.replace('"', '""') + '"' if "," in text else text for text in texts)
