"""Texts that the model reads mostly as [UNK]: no route searches on them, and the others say so."""

import pytest

from apps.serve import app
from apps.serve.options import ServeOptions
from apps.serve.run import run
from tests.apps.serve import made_up
from tests.apps.serve.made_up import call, headers_of

THAI = "สวัสดีครับ"


def ranking(query, texts):
    return {"query": query, "texts": texts}


def coheres(query, texts):
    return {"query": query, "documents": texts}


def comparing(query, texts):
    return {"inputs": {"source_sentence": query, "sentences": texts}}


@pytest.mark.parametrize(
    ("model", "route", "body"),
    [
        (made_up.embedder, "rerank", ranking),
        (made_up.reranker, "rerank", ranking),
        (made_up.embedder, "v1/rerank", coheres),
        (made_up.reranker, "v2/rerank", coheres),
        (made_up.embedder, "similarity", comparing),
    ],
)
def test_ranking_stops_unless_it_is_a_stray_text(serve, model, route, body):
    url = f"{serve(model())}/{route}"
    for request in (body(THAI, ["dog"]), body("cat", ["dog", "cat", THAI])):
        status, answer = call(url, request)
        assert status in (400, 422) and "multilingual" in str(answer["error"])
    listed = headers_of(url, body("cat", ["dog"] * 50 + [THAI]))["X-Unreadable"]
    assert listed == ("51" if route == "similarity" else "50")


@pytest.mark.parametrize(("route", "field"), [("embed", "inputs"), ("v1/embeddings", "input")])
def test_embedding_stops_if_most_of_a_request_is_unreadable(serve, route, field):
    url = f"{serve(made_up.embedder())}/{route}"
    for texts in (THAI, [THAI, "dog", THAI]):
        status, answer = call(url, {field: texts})
        assert status in (400, 422) and "multilingual" in str(answer["error"])
    assert headers_of(url, {field: ["dog", THAI]})["X-Unreadable"] == "1"
    assert "X-Unreadable" not in headers_of(url, {field: ["中文", "dog 😀"]})


@pytest.mark.parametrize(
    ("model", "route", "inputs"),
    [
        (made_up.classifier, "predict", THAI),
        (made_up.tagger, "entities", THAI),
        (made_up.answerer, "answers", {"question": "who", "context": THAI}),
        (made_up.picker, "choices", {"context": THAI, "choices": ["a", "b"]}),
        (made_up.filler, "masks", f"{THAI} [MASK]"),
    ],
)
def test_a_prediction_says_that_its_text_was_unreadable(serve, model, route, inputs):
    assert headers_of(f"{serve(model())}/{route}", {"inputs": inputs})["X-Unreadable"] == "0"


def test_the_warning_that_quotes_a_stray_text_is_not_logged(monkeypatch, caplog):
    model = made_up.reranker()
    model._backend.model = model._model
    monkeypatch.setattr("apps.serve.run.load_model", lambda _: model._model)
    monkeypatch.setattr("apps.serve.run.backend_for", lambda *_, **__: model._backend)
    monkeypatch.setattr("apps.serve.run._stop_on_signals", lambda _: None)

    def rank(*_):
        model.rank("cat", ["dog"] * 50 + [THAI])

    monkeypatch.setattr(app.uvicorn.Server, "run", rank)
    run(ServeOptions(model="made-up", port=0))
    assert "Stopped" in caplog.text and THAI not in caplog.text
    rank()
    assert THAI in caplog.text
