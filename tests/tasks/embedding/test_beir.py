"""A folder in BEIR's layout is scored as BEIR scores it."""

import json

import numpy as np
import pytest

from tasks.embedding import beir, metrics
from tests.support import write

# The query's own copy is nearest to it, and its answer next.
VECTORS = {"a cat": [1, 0], "Pets a cat": [1, 0], "a dog": [1, 0.1], "rain": [0, 1]}


def scores(folder, judgments, own_id="own"):
    corpus = [(own_id, "Pets", "a cat"), ("dog", "", "a dog"), ("rain", "", "rain")]
    files = {"corpus": corpus, "queries": [("q", "", "a cat"), ("r", "", "rain")]}
    for name, rows in files.items():
        lines = (
            json.dumps({"_id": key, "title": title, "text": text}) for key, title, text in rows
        )
        write(folder / f"{name}.jsonl", "\n".join(lines))
    write(folder / "qrels/test.tsv", "query-id\tcorpus-id\tscore\n" + judgments)
    collection = beir.read_collection(str(folder), ["dev", "test"], None)
    vectors = np.array([VECTORS[text] for text in collection.queries + collection.documents])
    return metrics.ranking_scores(metrics.search(collection, "cosine", vectors), collection.gains)


@pytest.mark.parametrize("own_id", ["q", "other"])
def test_the_query_itself_is_no_find_though_it_has_a_title(tmp_path, own_id):
    assert scores(tmp_path, "q\tdog\t1\n", own_id)["ndcg_at_10"] == 1


def test_a_relevant_document_may_have_its_querys_id(tmp_path):
    assert scores(tmp_path, "q\tq\t1\n", "q")["mrr_at_10"] == 1


def test_a_query_without_a_relevant_document_scores_0(tmp_path):
    assert scores(tmp_path, "q\tdog\t1\nr\tdog\t0\n")["ndcg_at_10"] == 0.5


def test_a_relevant_document_that_the_corpus_lacks_is_missed(tmp_path, caplog):
    assert scores(tmp_path, "q\tdog\t1\nq\tgone\t1\n")["recall_at_10"] == 0.5
    assert "lines 3" in caplog.text
