"""What each route takes and answers."""

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from apps.serve.vector_routes import as_base64
from tasks import tagging
from tests.apps.serve import made_up
from tests.apps.serve.made_up import call
from tests.tasks import fakes


def test_base64_is_little_endian_float32():
    assert as_base64(np.array([1.0, 0.0])) == "AACAPwAAAAA="


def test_a_long_text_is_cut_unless_the_request_forbids_it(serve):
    url = serve(made_up.embedder()) + "/embed"
    assert call(url, {"inputs": "cat " * 9})[0] == 200
    status, body = call(url, {"inputs": "cat " * 9, "truncate": False})
    assert (status, body["error"]) == (422, "a text has 11 tokens, and 8 are read.")


def test_a_prompt_is_found_by_its_name_and_counts_toward_the_length(serve):
    model = made_up.embedder(prompts={"clustering": "good good ", "passage": "the ", "query": ""})
    url = serve(model) + "/embed"
    for name, text in (("clustering", "good good cat"), ("document", "the cat"), ("query", "cat")):
        _, vectors = call(url, {"inputs": "cat", "prompt_name": name, "normalize": False})
        assert vectors == model.embed([text]).tolist()
    status, body = call(url, {"inputs": "cat", "prompt_name": "other"})
    assert status == 422 and "clustering, passage, query" in body["error"]
    whole = {"inputs": "cat " * 5, "truncate": False}
    assert call(url, whole)[0] == 200
    assert "9 tokens" in call(url, whole | {"prompt_name": "clustering"})[1]["error"]


def test_a_model_without_prompts_gets_one_from_a_flag(serve):
    url = serve(model := made_up.embedder(), query_prompt="good ")
    body = {"inputs": "cat", "prompt_name": "query", "normalize": False}
    assert call(f"{url}/embed", body)[1] == model.embed(["good cat"]).tolist()
    body = {"query": "cat " * 6, "texts": ["dog"], "truncate": False}
    assert "9 tokens" in call(f"{url}/rerank", body)[1]["error"]


def test_no_answer_says_where_the_model_is_stored(serve):
    model = made_up.embedder()
    object.__setattr__(model._model.stored, "name", "/home/orla/runs/faq/")
    url = serve(model)
    assert call(f"{url}/info")[1]["model_id"] == "faq"
    assert call(f"{url}/v1/embeddings", {"input": "a"})[1]["model"] == "faq"
    model = made_up.embedder(unsupported="a router")
    object.__setattr__(model._model.stored, "name", "/home/orla/runs/faq")
    assert "of faq needs a router" in call(serve(model) + "/embed", {"inputs": "a"})[1]["error"]


def test_a_lone_surrogate_is_quoted_back(serve):
    body = {"query": "cat", "texts": ["dog \ud83d"], "return_text": True}
    assert call(serve(made_up.reranker()) + "/rerank", body)[1][0]["text"] == "dog \ud83d"
    tagger = fakes.predictor(tagging.HEAD, lambda *_: [0, 1], labels=("O", "I-PER"))
    _, [entity] = call(serve(tagger) + "/entities", {"inputs": "an\ud83dna"})
    assert entity["text"] == "an\ud83dna"
    assert call(serve(made_up.embedder()) + "/v1/embeddings", {"input": "\ud83d"})[0] == 200


def test_two_texts_are_never_blended_on_a_guess(serve):
    single, unknown = made_up.classifier(task="reviews"), made_up.classifier()
    for url, pair_status in ((serve(single) + "/predict", 422), (serve(unknown) + "/predict", 200)):
        for texts in (["a", "b"], ["a", "b", "c"]):
            status, body = call(url, {"inputs": texts})
            assert status == 422 and '[["a"], ["b"]]' in body["error"]
        assert call(url, {"inputs": [["a", "b"]]})[0] == pair_status
    assert call(serve(made_up.reranker()) + "/predict", {"inputs": ["a", "b"]})[0] == 200


def test_predict_tells_a_pair_from_a_batch(serve):
    url = serve(made_up.classifier(task="MRPC")) + "/predict"
    _, pair = call(url, {"inputs": ["dog", "good"]})
    assert [each["label"] for each in pair] == ["yes", "no"]
    assert pair[0]["score"] == pytest.approx(1 / (1 + np.exp(-2)))
    _, batch = call(url, {"inputs": [["a", "dog"], ["a", "good"]], "raw_scores": True, "top_k": 1})
    assert batch == [[{"label": "no", "score": 1}], [{"label": "yes", "score": 3}]]
    assert call(url, {"inputs": ["a", "b", "c"]})[0] == 422


def test_below_the_threshold_the_first_label_is_null(serve):
    url = serve(made_up.classifier(input_settings={"min_confidence": 0.8})) + "/predict"
    sure, unsure = call(url, {"inputs": [["good"], ["dog"]]})[1]
    assert [each["label"] for each in sure] == ["yes", "no"]
    assert [each["label"] for each in unsure] == [None, "no", "yes"]
    assert unsure[0] == {"label": None, "score": unsure[1]["score"], "abstained": True}
    assert call(url, {"inputs": "dog", "top_k": 1})[1] == unsure[:1]


def test_several_labels_apply_by_their_thresholds(serve):
    model = made_up.classifier(head_settings={"multi_label": True}, thresholds=(0.8, 0.4))
    _, labels = call(serve(model) + "/predict", {"inputs": "dog"})
    assert [(each["label"], each["applies"]) for each in labels] == [("no", False), ("yes", True)]
    result = model.predict("dog")
    assert result.labels == ("yes",)
    expected = (1 - result.scores["no"]) * result.scores["yes"]
    assert labels[0]["confidence"] == result.confidence == pytest.approx(expected)


def test_a_model_of_one_output_gives_one_probability_everywhere(serve):
    model = made_up.classifier(lambda *_: [-2], ("toxic",), head_settings={"multi_label": True})
    url, expected = serve(model), pytest.approx(1 / (1 + np.exp(2)))
    [prediction] = call(f"{url}/predict", {"inputs": "dog"})[1]
    [rank] = call(f"{url}/rerank", {"query": "a", "texts": ["dog"]})[1]
    assert (prediction["label"], prediction["score"]) == ("toxic", expected)
    assert rank["score"] == expected and model.predict("dog").score == expected
    assert call(f"{url}/predict", {"inputs": ["a", "b"]})[0] == 422


def test_rerank_sorts_by_the_logit(serve):
    url = serve(made_up.reranker())
    body = {"query": "cat", "texts": ["dog", "good"], "return_text": True, "raw_scores": True}
    assert call(f"{url}/rerank", body)[1] == [
        {"index": 1, "score": 20, "start": 0, "end": 4, "truncated": False, "text": "good"},
        {"index": 0, "score": 18, "start": 0, "end": 3, "truncated": False, "text": "dog"},
    ]
    _, ranks = call(f"{url}/rerank", {"query": "cat", "texts": ["dog", "good"]})
    assert [each["index"] for each in ranks] == [1, 0] and 0.99 < ranks[0]["score"] <= 1
    assert list(call(f"{url}/info")[1]["model_type"]) == ["reranker"]


@pytest.mark.parametrize(
    ("model", "route", "inputs", "field", "value"),
    [
        (made_up.tagger, "entities", "the Anna", "start", 4),
        (made_up.answerer, "answers", {"question": "Where?", "context": "in Oslo"}, "text", "Oslo"),
        (made_up.picker, "choices", {"context": "a", "choices": ["bad", "good"]}, "index", 1),
        (made_up.filler, "masks", "the [MASK]", "token", "cat"),
    ],
)
def test_a_task_answers_one_input_or_a_list(serve, model, route, inputs, field, value):
    url = serve(model())
    _, one = call(f"{url}/{route}", {"inputs": inputs})
    assert (one[0] if isinstance(one, list) else one)[field] == value
    assert call(f"{url}/{route}", {"inputs": [inputs] * 2}) == (200, [one] * 2)
    assert f"/{route}" in call(f"{url}/openapi.json")[1]["paths"]
    status, body = call(f"{url}/predict", {"inputs": "a"})
    assert status == 404 and f"/{route}" in body["error"]


def test_metrics_count_requests_by_known_routes_alone(serve):
    url = serve(made_up.embedder())
    for path in ("/embed", "/embed", "/my-secret"):
        call(url + path, {"inputs": "a"})
    families = text_string_to_metric_families(call(f"{url}/metrics")[1])
    samples = [
        s for family in families for s in family.samples if s.name == "bertkit_requests_total"
    ]
    counts = {(each.labels["route"], each.labels["status"]): each.value for each in samples}
    assert counts == {("/embed", "200"): 2, ("other", "404"): 1}
