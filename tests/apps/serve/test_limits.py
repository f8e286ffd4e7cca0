"""Batching, limits, the key, and stopping."""

import functools
import http.client
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.serve.options import ServeOptions
from apps.serve.run import run
from core.errors import InputError
from tests.apps.serve import made_up
from tests.apps.serve.made_up import call
from tests.support import TOKENS, finish, refusal, start

JSON = {"Content-Type": "application/json"}


class Held:
    """A served model that notes its batches, fails on a fox, and can be kept in its first batch."""

    def __init__(self, serve, model=None, **flags):
        self.model, self.batches = model or made_up.classifier(), []
        self.url = serve(self.model, **flags)
        self.has_begun, self.may_go = threading.Event(), threading.Event()
        backend = self.model._backend
        backend.outputs = functools.partial(self._compute, backend.outputs)
        backend.sentence_vectors = functools.partial(self._compute, backend.sentence_vectors)

    def _compute(self, compute, examples):
        self.has_begun.set()
        assert self.may_go.wait(60)
        self.batches.append([[TOKENS[index] for index in each.token_ids] for each in examples])
        if any("fox" in tokens for tokens in self.batches[-1]):
            raise RuntimeError("my secret " + "fox")
        return compute(examples)

    def wait_for_queue(self, size):
        wait_until(lambda: f"queue_size {size}.0" in call(f"{self.url}/metrics")[1])

    def send_all(self, bodies, route="predict", meanwhile=lambda: None):
        """The first keeps the model busy until all the others wait."""
        with ThreadPoolExecutor(len(bodies)) as pool:
            try:
                answers = [pool.submit(call, f"{self.url}/{route}", bodies[0])]
                assert self.has_begun.wait(60)
                answers += [pool.submit(call, f"{self.url}/{route}", body) for body in bodies[1:]]
                self.wait_for_queue(len(bodies) - 1)
                meanwhile()
            finally:
                self.may_go.set()
            return [answer.result() for answer in answers]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def bodies(*texts):
    return [{"inputs": text} for text in texts]


def connect(url):
    return http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)


def test_waiting_requests_run_together_within_the_budget(serve):
    held = Held(serve, max_batch_tokens=9)
    answers = held.send_all(bodies("a", "good", "dog", "good", "cat", "good"))
    assert list(map(len, held.batches)) == [1, 3, 2]
    assert [body[0]["label"] for _, body in answers] == ["no", "yes"] * 3


LONG = "dog " * 3000
WINDOWS = {"input_settings": {"long_text": "windows"}}


@pytest.mark.parametrize(
    ("model", "route", "large", "short"),
    [
        (made_up.embedder, "embed", *bodies([LONG] * 80, "cat")),
        (
            made_up.embedder,
            "rerank",
            {"query": "a", "texts": [LONG] * 80},
            {"query": "a", "texts": ["cat"]},
        ),
        (lambda: made_up.classifier(**WINDOWS), "predict", *bodies(LONG, "cat")),
        (made_up.tagger, "entities", *bodies(LONG, "cat")),
        (made_up.filler, "masks", *bodies(LONG + "[MASK]" * 9, "cat [MASK]")),
        (
            made_up.answerer,
            "answers",
            *bodies({"question": "a", "context": LONG}, {"question": "a", "context": "cat"}),
        ),
        (
            made_up.picker,
            "choices",
            *bodies(
                {"context": LONG, "choices": ["a"] * 9}, {"context": "cat", "choices": ["a", "a"]}
            ),
        ),
    ],
)
def test_beside_a_large_request_a_short_one_is_in_the_next_batch(serve, model, route, large, short):
    held = Held(serve, model(), max_batch_tokens=128)
    [(large_status, _), answer] = held.send_all([large, short], route)
    has_short = [any("cat" in tokens for tokens in batch) for batch in held.batches]
    assert has_short[:2] == [False, True] and len(has_short) > 4 and sum(has_short) == 1
    assert max(sum(map(len, batch)) for batch in held.batches) <= 128
    assert large_status == 200 and answer == call(f"{held.url}/{route}", short)


def test_a_split_request_keeps_its_order(serve):
    model, texts = made_up.embedder(), ["a good cat", "dog", "the film", "bad", "a dog saw a cat"]
    url = serve(model, max_batch_tokens=6)
    _, vectors = call(f"{url}/embed", {"inputs": texts, "normalize": False})
    assert vectors == model.embed(texts).tolist()


def test_a_request_that_is_being_tokenized_holds_up_no_other(serve, slow_for_dogs):
    model, has_begun, may_go = slow_for_dogs
    url = serve(model)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(call, f"{url}/predict", {"inputs": "dog"})
        assert has_begun.wait(60)
        assert call(f"{url}/predict", {"inputs": "cat"})[0] == 200 and not slow.done()
        may_go.set()


def test_what_a_client_that_has_left_asked_for_is_not_computed(serve):
    held = Held(serve, made_up.tagger(), max_batch_tokens=128)
    connection = connect(held.url)
    connection.request("POST", "/entities", json.dumps({"inputs": LONG}), JSON)
    assert held.has_begun.wait(60)
    connection.close()
    wait_until(lambda: not serve.server.server_state.connections)
    call(f"{held.url}/health")  # By now the request's own task has heard of it too.
    held.may_go.set()
    wait_until(lambda: not serve.server.server_state.tasks)
    assert len(held.batches) == 1


@pytest.mark.parametrize("sent", [b"", b"POST /embed HTTP/1.1\r\nHost: loc"])
def test_a_client_that_never_finishes_its_headers_is_dropped(serve, monkeypatch, sent):
    monkeypatch.setattr("apps.serve.middleware.CLIENT_TIMEOUT_SECONDS", 0.05)
    connection = connect(serve(made_up.embedder()))
    connection.send(sent)
    assert connection.sock.recv(1) == b""
    connection.close()


def test_a_client_may_wait_for_the_model_past_its_timeout(serve, monkeypatch):
    monkeypatch.setattr("apps.serve.middleware.CLIENT_TIMEOUT_SECONDS", 0.3)
    [(status, _)] = Held(serve).send_all(bodies("a"), meanwhile=lambda: time.sleep(0.4))
    assert status == 200


def test_the_server_stops_though_a_client_reads_nothing(serve, monkeypatch):
    monkeypatch.setattr("apps.serve.middleware.CLIENT_TIMEOUT_SECONDS", 1)
    # Each answer repeats this label, so it is larger than the sockets' buffers.
    connection = connect(serve(made_up.classifier(labels=("no", "y" * 100_000))))
    connection.request("POST", "/predict", json.dumps({"inputs": [["a"]] * 256}), JSON)
    assert connection.sock.recv(1) == b"H"
    serve.server.should_exit = True
    serve.thread.join(30)
    has_stopped = not serve.thread.is_alive()
    connection.close()
    assert has_stopped


def test_a_bad_request_fails_alone_and_its_text_is_not_logged(serve, caplog):
    answers = Held(serve).send_all(bodies("a", "good", "fox", "dog"))
    assert [status for status, _ in answers] == [200, 200, 500, 200]
    assert "RuntimeError in /predict" in caplog.text and "secret fox" not in caplog.text


def test_a_full_queue_refuses_and_then_recovers(serve):
    held, refused = Held(serve, max_requests=3), []
    url = held.url

    def one_more():
        refused.extend([call(f"{url}/predict", {"inputs": "a"}), call(f"{url}/health")])

    assert {status for status, _ in held.send_all(bodies(*"abc"), meanwhile=one_more)} == {200}
    assert [status for status, _ in refused] == [429, 200]
    assert refused[0][1]["error_type"] == "overloaded"
    assert call(f"{url}/predict", {"inputs": "a"})[0] == 200


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"inputs": "a" * 200}, 413, "more than 100 bytes"),
        ({"inputs": list("abcd")}, 413, "may hold 3 texts"),
        ({"inputs": []}, 400, "no texts"),
        ({"text": "a"}, 422, "inputs: Field required"),
        ({"inputs": 5}, 422, "inputs: Input should be a valid string"),
        ({"inputs": "a", "truncation_direction": "up"}, 422, "truncation_direction"),
        ({"inputs": "a", "prompt_name": "query"}, 422, "no prompt 'query'"),
        (b'{"inputs": ', 422, "JSON"),
        (b'{"inputs": "\xff"}', 422, "UTF-8"),
    ],
)
def test_a_refusal_names_its_cause(serve, body, status, cause):
    url = serve(made_up.embedder(), max_body_bytes=100, max_texts=3)
    found, answer = call(f"{url}/embed", body)
    assert found == status and cause in answer["error"]


def test_masks_and_choices_count_as_texts(serve):
    assert call(serve(made_up.filler(), max_texts=2) + "/masks", {"inputs": "[MASK]" * 3})[0] == 413
    body = {"inputs": {"context": "a", "choices": list("abc")}}
    assert call(serve(made_up.picker(), max_texts=2) + "/choices", body)[0] == 413


def test_masks_have_a_lower_limit_than_texts(serve):
    status, body = call(serve(made_up.filler()) + "/masks", {"inputs": "[MASK]" * 257})
    assert status == 413 and "256 masks" in body["error"]


@pytest.mark.parametrize(("key", "status"), [(None, 413), ("secret", 401)])
def test_a_client_that_is_still_sending_gets_the_refusal(serve, key, status):
    # Larger than the sockets' buffers.
    assert call(serve(made_up.embedder(), key) + "/embed", b" " * 30_000_000)[0] == status


def test_a_body_of_unstated_length_is_limited_too(serve):
    url = serve(made_up.embedder(), max_body_bytes=100)
    connection = connect(url)
    connection.request("POST", "/embed", iter([b" " * 200]), JSON)
    assert connection.getresponse().status == 413


def test_a_form_from_another_site_is_refused(serve):
    url = serve(made_up.embedder())
    assert call(f"{url}/embed", {"inputs": "a"}, **{"Content-Type": "text/plain"})[0] == 415


def test_the_key_guards_all_but_the_page_and_the_health(serve):
    url = serve(made_up.embedder(), "secret")
    paths = ("/", "/health", "/openapi.json", "/info", "/metrics")
    assert [call(url + path)[0] for path in paths] == [200, 200, 200, 401, 401]
    for path in ("/", "/embed"):
        keys = ("", "Bearer other", "Bearer é", "bearer secret")
        statuses = [call(url + path, {"inputs": "a"}, Authorization=key)[0] for key in keys]
        assert statuses == [401, 401, 401, 200]


def test_without_a_key_only_local_host_names_are_answered(serve):
    url = serve(made_up.embedder())
    for host in ("localhost", "LOCALHOST:8080", "app.localhost", "127.0.0.1:1", "[::1]:8080"):
        assert call(f"{url}/info", Host=host)[0] == 200
    for host in ("site.example", "localhost.site.example:8080", "127.0.0.1.site.example"):
        assert call(f"{url}/info", Host=host)[0] == 403
        status, body = call(f"{url}/embed", {"inputs": "a"}, Host=host)
        assert status == 403 and "--api_key" in body["error"]


@pytest.mark.parametrize("flags", [{"key": "secret"}, {"allow_unauthenticated": True}])
def test_behind_a_proxy_any_host_name_can_be_allowed(serve, flags):
    url = serve(made_up.embedder(), **flags)
    assert call(f"{url}/info", Host="site.example", Authorization="Bearer secret")[0] == 200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "there is no API key"),
        ({"api_key": " "}, "there is no API key"),
        ({"api_key": "secret"}, "the test opens no socket"),
        ({"allow_unauthenticated": True}, "the test opens no socket"),
    ],
)
def test_listening_to_other_machines_needs_a_key_or_a_word(monkeypatch, flags, message):
    def no_socket(*_):
        raise OSError("the test opens no socket")

    monkeypatch.setenv("BERTKIT_API_KEY", "")
    monkeypatch.setattr(socket, "socket", no_socket)
    with pytest.raises(InputError, match=message):
        run(ServeOptions(model="none", host="0.0.0.0", **flags))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal("serve", model="none", port=taken.getsockname()[1])


@pytest.mark.slow
@pytest.mark.parametrize("is_export", [True, False])
def test_sigterm_finishes_what_was_accepted(trained, onnx_export, is_export):
    model = (onnx_export if is_export else trained)("run_classifier")
    process = start("serve", model=model, port=0, fresh=True, env={"BERTKIT_API_KEY": "key"})
    [address] = re.findall(r"http://(127\.0\.0\.1:\d+)", process.stdout.readline())
    assert call(f"http://{address}/info")[0] == 401
    body, connection = json.dumps({"inputs": "a good cat"}), http.client.HTTPConnection(address)
    headers = {"Authorization": "Bearer key", "Content-Type": "application/json"}
    connection.request("POST", "/predict", body[:5], headers | {"Content-Length": len(body)})
    call(f"http://{address}/health")  # By now the first has been read as far as it was sent.
    process.send_signal(signal.SIGTERM)
    with pytest.raises(OSError):
        for _ in range(600):
            call(f"http://{address}/health")
            time.sleep(0.05)
    connection.send(body[5:].encode())
    assert json.load(connection.getresponse())[0]["label"] == "positive"
    assert finish(process) == "Stopped.\n"
