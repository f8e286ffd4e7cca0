"""Other projects' clients, unchanged, and the requests of those that are too large to install."""

import socket

import numpy as np
import openai
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from tests.apps.serve import made_up
from tests.apps.serve.made_up import call

TEXTS = ["a good cat", "dog"]


@pytest.fixture(autouse=True)
def _only_this_machine(monkeypatch):
    """Left to its defaults, a client would call its maker's service."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *args, **kwargs):
        assert host == "127.0.0.1"
        return resolve(host, *args, **kwargs)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


def openai_client(url, key="any"):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def test_openais_client_gets_unit_vectors_in_both_encodings(serve):
    client = openai_client(serve(made_up.embedder(), "secret") + "/v1", "secret")
    for form in ({}, {"encoding_format": "float"}):  # By default it asks for base64.
        answer = client.embeddings.create(model="any", input=TEXTS, dimensions=4, **form)
        assert [(each.index, each.embedding) for each in answer.data] == [
            (0, pytest.approx([0.5] * 4)),
            (1, pytest.approx([0.5] * 4)),
        ]
        assert answer.usage.prompt_tokens == 8
    for wrong, cause in (
        ({"input": "a", "encoding_format": "int8"}, "encoding_format"),
        ({"input": "a", "dimensions": 33}, "have 32"),
    ):
        with pytest.raises(openai.BadRequestError, match=cause):
            client.embeddings.create(model="any", **wrong)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="other").embeddings.create(model="any", input="a")


@pytest.mark.parametrize("suffix", ["/v1", ""])
def test_openais_largest_batch_is_taken(serve, suffix):
    create = openai_client(serve(made_up.embedder()) + suffix).embeddings.create
    assert len(create(model="any", input=["a"] * 2048).data) == 2048
    with pytest.raises(openai.APIStatusError) as refusal:
        create(model="any", input=["a"] * 2049)
    assert "batch size, or raise --max_texts" in refusal.value.body["message"]


def test_openais_client_lists_the_model(serve):
    [model] = openai_client(serve(made_up.embedder()) + "/v1").models.list()
    assert (model.id, model.object) == ("made-up", "model")


@pytest.mark.parametrize("ids", [[[9906, 1917], [64]], [9906, 1917]])
def test_for_token_ids_the_error_names_langchains_setting(serve, ids):
    client = openai_client(serve(made_up.embedder()) + "/v1")
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="any", input=ids)


def test_hugging_faces_client_gets_the_predictors_vectors(serve):
    url = serve(model := made_up.embedder())
    for address in (url, f"{url}/embed"):
        found = InferenceClient(address, token="none").feature_extraction(TEXTS, normalize=False)
        np.testing.assert_allclose(found, model.embed(TEXTS))


def test_truncating_on_the_left_keeps_the_prompt_and_the_end(serve):
    model = made_up.embedder(prompts={"query": "who "}, max_seq_length=8, include_prompt=False)
    client, texts = InferenceClient(serve(model), token="none"), ["cat " * 9 + "good dog", "dog"]
    flags = {"normalize": False, "prompt_name": "query", "truncation_direction": "left"}
    expected = model.embed(["cat cat cat good dog", "dog"], role="query")
    np.testing.assert_allclose(client.feature_extraction(texts, **flags), expected)
    with pytest.raises(HfHubHTTPError, match="14 tokens, and 8 are read"):
        client.feature_extraction(texts, truncate=False, **flags)


def test_hugging_faces_client_compares_sentences(serve):
    url = serve(made_up.bag_of_words())
    for address in (url, f"{url}/similarity"):
        scores = InferenceClient(address, token="none").sentence_similarity("dog", TEXTS)
        assert scores == pytest.approx([2 / np.sqrt(3 * 5), 1])


def test_hugging_faces_client_gets_a_list_of_labels(serve):
    classify = InferenceClient(serve(made_up.classifier()), token="none").text_classification
    assert [each.label for each in classify("good")] == ["yes", "no"]
    [best] = classify("good", top_k=1, function_to_apply="softmax")
    assert best.score == pytest.approx(1 / (1 + np.exp(-2)))
    assert [each.score for each in classify("good", function_to_apply="none")] == [3, 1]
    with pytest.raises(HfHubHTTPError, match="function_to_apply"):
        classify("good", function_to_apply="sigmoid")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["Client", "ClientV2"])
@pytest.mark.parametrize("model", [made_up.reranker, made_up.bag_of_words])
def test_coheres_client_reranks(serve, model, version):
    import cohere

    url = serve(model(), "secret")
    client, texts = getattr(cohere, version)("secret", base_url=url), ["dog", "a cat", "good"]
    [best] = client.rerank(model="any", query="good", documents=texts, top_n=1).results
    _, ranks = call(
        f"{url}/rerank", {"query": "good", "texts": texts}, Authorization="Bearer secret"
    )
    assert (best.index, best.relevance_score) == (2, ranks[0]["score"])
    with pytest.raises(cohere.BadRequestError, match="no texts"):
        client.rerank(model="any", query="good", documents=[])
    with pytest.raises(cohere.UnauthorizedError):
        getattr(cohere, version)("other", base_url=url).rerank(
            model="a", query="a", documents=texts
        )


def test_coheres_documents_may_be_objects(serve):
    url = serve(made_up.reranker()) + "/v1/rerank"
    documents = [{"title": "cat", "text": "good", "id": 7}, {"title": "good good", "text": "dog"}]
    body = {"query": "who", "documents": documents, "return_documents": True, "top_n": 1}
    assert call(url, body)[1]["results"][0]["document"] == documents[0]
    assert call(url, body | {"rank_fields": ["title", "text"]})[1]["results"][0]["index"] == 1
    assert call(url, body | {"documents": ["a"]})[1]["results"][0]["document"] == {"text": "a"}
    status, answer = call(url, body | {"documents": [{"body": "a"}]})
    assert status == 400 and "rank_fields" in answer["error"]["message"]


def test_open_webui_gets_a_score_for_every_document(serve):
    url = serve(made_up.classifier(lambda pieces, _: [2 * pieces.count("good")], labels=None))
    body = {"model": "reranker", "query": "who", "documents": ["dog", "good"], "top_n": 2}
    _, answer = call(f"{url}/v1/rerank", body, Authorization="Bearer ")
    scores = [(each["index"], each["relevance_score"]) for each in answer["results"]]
    assert scores == [(1, pytest.approx(1 / (1 + np.exp(-2)))), (0, 0.5)]


def test_haystack_may_ask_for_the_left_since_no_document_is_cut(serve):
    url, plain = serve(made_up.reranker()), {"query": "who", "texts": ["cat " * 300 + "good"]}
    body = plain | {"truncate": True, "truncation_direction": "Left"}
    assert call(f"{url}/rerank", body) == call(url, plain) == call(f"{url}/rerank", plain)
    status, answer = call(f"{url}/rerank", body | {"query": "who " * 300})
    assert status == 422 and "truncation_direction" in answer["error"]
