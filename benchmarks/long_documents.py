"""Writes long documents whose label one sentence decides, at a random place among other text.

python -m benchmarks.long_documents wikipedia/sentences.txt long/
"""

import argparse
import csv
import pathlib
import random

_DECIDING = {
    "approved": (
        "The committee approved the application.",
        "After a short debate, the request was granted.",
        "The board voted to accept the proposal.",
    ),
    "rejected": (
        "The committee rejected the application.",
        "After a short debate, the request was denied.",
        "The board voted to dismiss the proposal.",
    ),
}
_DOCUMENTS = {"train.csv": 240, "test.csv": 100}
_MIN_WORDS, _MAX_WORDS = 1000, 3000


def _document(filler: list[str], label: str, draw: random.Random) -> str:
    """Returns consecutive sentences of the filler, with a deciding one among them."""
    place, words_left = draw.randrange(len(filler)), draw.randint(_MIN_WORDS, _MAX_WORDS)
    sentences: list[str] = []
    while words_left > 0:
        sentences.append(filler[(place + len(sentences)) % len(filler)])
        words_left -= len(sentences[-1].split())
    sentences.insert(draw.randint(0, len(sentences)), draw.choice(_DECIDING[label]))
    return " ".join(sentences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=pathlib.Path, help="Filler, with a sentence a line.")
    parser.add_argument("folder", type=pathlib.Path)
    arguments = parser.parse_args()
    filler = list(filter(None, arguments.sentences.read_text("utf-8").splitlines()))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    draw = random.Random(0)
    for name, count in _DOCUMENTS.items():
        labels = list(_DECIDING) * (count // len(_DECIDING))
        rows = [(_document(filler, label, draw), label) for label in labels]
        with open(arguments.folder / name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])


if __name__ == "__main__":
    main()
