"""Made-up models of every kind, and a plain client."""

import json
import urllib.error
import urllib.request

import numpy as np

from model_io.task_spec import NO_HEAD
from modeling.sentence_settings import SentenceSettings
from tasks import classification, multiple_choice, pretraining, question_answering, tagging
from tests.support import TOKENS
from tests.tasks import fakes


def embedder(length=8, **settings):
    sentence = SentenceSettings(**settings) if settings else None
    return fakes.predictor(NO_HEAD, lambda *_: [0], max_seq_length=length, sentence=sentence)


def bag_of_words():
    """An embedder whose vector counts the tokens, [CLS] and [SEP] among them."""
    model = embedder(length=64)
    model._backend.sentence_vectors = lambda examples: np.array(
        [np.bincount(each.token_ids % 32, minlength=32) for each in examples], np.float32
    )
    return model


def classifier(
    rule=lambda pieces, _: [1, 3 * ("good" in pieces)], labels=("no", "yes"), **metadata
):
    return fakes.predictor(classification.HEAD, rule, labels=labels, **metadata)


def reranker():
    return classifier(lambda pieces, _: [18 + 2 * pieces.count("good")], labels=None)


def tagger():
    def rule(pieces, read):
        return [1, 5 * (pieces[read] == "anna")]

    return fakes.predictor(tagging.HEAD, rule, labels=("O", "B-<i>PER"))


def answerer():
    return fakes.predictor(question_answering.HEAD, lambda p, read: [9 * (p[read] == "oslo")] * 2)


def picker():
    return fakes.predictor(
        multiple_choice.HEAD, lambda p, read: [5 * ("good" in p[read : read + 4])]
    )


def filler():
    return fakes.predictor(pretraining.HEAD, lambda *_: [9 * (each == "cat") for each in TOKENS])


def send(url, body=None, **headers):
    """The response, whatever its status. Bytes are sent as they are."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"} | headers)
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        return error


def call(url, body=None, **headers):
    """The status, and the JSON or the text."""
    with send(url, body, **headers) as response:
        text, is_json = response.read().decode(), "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(text) if is_json else text


def headers_of(url, body):
    with send(url, body) as response:
        assert response.status == 200
        return response.headers
