"""Cuts each SQuAD 1.1 context down to the sentence of its answer, as Min et al. (2018) do.

A question then costs a quarter as much, which a small ablation needs. This keeps every fifth:

    python -m benchmarks.squad_sentences dev-v1.1.json dev-sentences.json 5
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sentencex


def short_paragraphs(paragraph: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each question that has a whole answer in the sentence where its first one starts."""
    context = paragraph["context"]
    sentences = sentencex.get_sentence_boundaries("en", context)
    for question in paragraph["qas"]:
        first = question["answers"][0]["answer_start"]
        sentence = next(each for each in sentences if first < each["end_index"])
        start, end = sentence["start_index"], sentence["end_index"]
        answers = [
            answer | {"answer_start": answer["answer_start"] - start}
            for answer in question["answers"]
            if start <= answer["answer_start"] <= end - len(answer["text"])
        ]
        if answers:
            yield {"context": context[start:end], "qas": [question | {"answers": answers}]}


def main(source: str, target: str, every: str = "1") -> None:
    squad = json.loads(Path(source).read_bytes())
    for article in squad["data"]:
        short = [each for whole in article["paragraphs"] for each in short_paragraphs(whole)]
        article["paragraphs"] = short[:: int(every)]
    Path(target).write_text(json.dumps(squad))


if __name__ == "__main__":
    main(*sys.argv[1:])
