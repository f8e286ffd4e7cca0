"""Long texts on every route: read whole, or marked as cut, or refused."""

import json

import pytest

from tests.apps.serve import made_up
from tests.apps.serve.made_up import call, headers_of

LONG = "cat " * 300


@pytest.mark.parametrize(
    ("model", "route", "body"),
    [
        (made_up.classifier, "predict", lambda text: {"inputs": text}),
        (made_up.embedder, "v1/embeddings", lambda text: {"input": text}),
        (made_up.embedder, "rerank", lambda text: {"query": text, "texts": ["dog"]}),
        (made_up.reranker, "rerank", lambda text: {"query": text, "texts": ["dog"]}),
        (made_up.embedder, "v1/rerank", lambda text: {"query": text, "documents": ["dog"]}),
        (made_up.reranker, "v2/rerank", lambda text: {"query": text, "documents": ["dog"]}),
        (made_up.classifier, "", lambda text: {"inputs": text}),
        (made_up.reranker, "", lambda text: {"query": text, "texts": ["dog"]}),
        (made_up.filler, "masks", lambda text: {"inputs": f"{text} [MASK]"}),
        (made_up.answerer, "answers", lambda text: {"inputs": {"question": text, "context": "a"}}),
        (made_up.picker, "choices", lambda text: {"inputs": {"context": text, "choices": [*"ab"]}}),
    ],
)
def test_a_result_says_that_it_was_cut_and_a_request_may_forbid_that(serve, model, route, body):
    url, forbidding = f"{serve(model())}/{route}", {"truncate": False}
    for request, is_cut in ((body(LONG), True), (body("cat") | forbidding, False)):
        status, answer = call(url, request)
        assert (status, '"truncated": true' in json.dumps(answer)) == (200, is_cut)
    status, answer = call(url, body(LONG) | forbidding)
    assert status in (400, 422) and "are read" in str(answer["error"])


def test_a_header_lists_the_vectors_that_were_cut(serve):
    url = serve(made_up.embedder()) + "/embed"
    for side in ("right", "left"):
        body = {"inputs": ["a", LONG, "a", LONG], "truncation_direction": side}
        assert headers_of(url, body)["X-Truncated"] == "1,3"
    assert headers_of(url, {"inputs": ["cat " * 7] * 300})["X-Truncated"].endswith(",255,...")


@pytest.mark.parametrize("route", ["/similarity", "/"])
def test_similarity_says_what_it_cut_and_a_request_may_forbid_that(serve, route):
    url = serve(made_up.embedder()) + route
    body = {"inputs": {"source_sentence": LONG, "sentences": ["a", LONG]}}
    assert headers_of(url, body)["X-Truncated"] == "0,2"
    for forbidding in ({"truncate": False}, {"parameters": {"truncate": False}}):
        assert "are read" in call(url, body | forbidding)[1]["error"]


def test_a_route_that_keeps_only_the_start_refuses_the_left(serve):
    body = {"inputs": LONG, "truncation_direction": "left"}
    status, answer = call(serve(made_up.classifier()) + "/predict", body)
    assert status == 422 and "truncation_direction" in answer["error"]


def test_a_document_with_the_answer_at_its_end_is_ranked_first(serve):
    texts = [LONG, f"😀 {LONG}good {'cat ' * 9}"]
    body = {"query": "who", "texts": texts, "truncate": False, "raw_scores": True}
    _, [best, other] = call(serve(made_up.reranker()) + "/rerank", body)
    assert (best["index"], best["score"], other["score"]) == (1, 20, 18)
    assert texts[1][best["start"] : best["end"]] == "cat " * 114 + "good" + " cat" * 9
