"""Writes the files on which abstaining, check-labels and a new class are measured.

python -m benchmarks.second_week clinc150/data_full.json banking77 week/
"""

import argparse
import collections
import csv
import json
import pathlib
import random
from collections.abc import Iterator, Sequence

Rows = Sequence[Sequence[str]]
Tables = Iterator[tuple[str, Rows]]

_NUM_FLIPPED = 500


def _read(path: pathlib.Path) -> Rows:
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def _clinc(path: pathlib.Path) -> Tables:
    splits = json.loads(path.read_text("utf-8"))
    for name in ("train", "val", "test"):
        yield f"clinc_{name}", splits[name] + splits[f"oos_{name}"]


def _flipped(rows: Rows, draw: random.Random) -> Rows:
    """Gives some rows another label. check-labels passes over the column that says which."""
    labels = sorted({label for _, label in rows})
    flipped = [[text, label, "no"] for text, label in rows]
    for index in draw.sample(range(len(rows)), _NUM_FLIPPED):
        text, label = rows[index]
        flipped[index] = [text, draw.choice([each for each in labels if each != label]), "yes"]
    return flipped


def _two_weeks(
    rows: Rows, labels: list[str], num_new: int, sizes: tuple[int, int], draw: random.Random
) -> tuple[Rows, Rows]:
    """Returns each week's rows, with so many a class. The first week lacks some classes."""
    by_label = collections.defaultdict(list)
    for row in _shuffled(rows, draw):
        by_label[row[1]].append(row)
    labels = _shuffled(labels, draw)
    first = [row for label in labels[num_new:] for row in by_label[label][: sizes[0]]]
    return first, [row for label in labels for row in by_label[label][: sizes[1]]]


def _shuffled(items: Sequence, draw: random.Random) -> list:
    copy = list(items)
    draw.shuffle(copy)
    return copy


def _banking(folder: pathlib.Path) -> Tables:
    rows, test = _read(folder / "train.csv"), _read(folder / "test.csv")
    labels = sorted({label for _, label in rows})
    weeks = _two_weeks(rows, labels, 7, (10, 10), random.Random(0))
    yield from zip(("ten_1", "ten_2"), weeks, strict=True)
    draw = random.Random(0)
    yield "flipped", _flipped(rows, draw)
    alike = [label for label in labels if "top_up" in label or "transfer" in label]
    yield from zip(("alike_1", "alike_2"), _two_weeks(rows, alike, 3, (30, 40), draw), strict=True)
    yield "alike_test", [row for row in test if row[1] in alike]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clinc", type=pathlib.Path, help="CLINC150's data_full.json.")
    parser.add_argument("banking", type=pathlib.Path, help="Banking77's folder.")
    parser.add_argument("folder", type=pathlib.Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (*_clinc(arguments.clinc), *_banking(arguments.banking)):
        header = ("text", "label", "is_flipped")[: len(rows[0])]
        with open(arguments.folder / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])


if __name__ == "__main__":
    main()
