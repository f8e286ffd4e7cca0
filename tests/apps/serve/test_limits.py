"""Batching, limits, the key, and stopping."""

import http.client
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.apps.serve import made_up
from tests.apps.serve.made_up import call
from tests.support import finish, refusal, start


class Held:
    """A classifier that waits to be let go, notes its batches, and fails on a fox."""

    def __init__(self):
        self.model, self.batches = made_up.classifier(), []
        self.has_begun, self.may_go = threading.Event(), threading.Event()
        self._outputs, self.model._backend.outputs = self.model._backend.outputs, self.outputs

    def outputs(self, examples):
        self.has_begun.set()
        assert self.may_go.wait(60)
        self.batches.append(len(examples))
        if any(self.model.tokenizer.vocab["fox"] in each.token_ids for each in examples):
            raise RuntimeError("my secret " + "fox")
        return self._outputs(examples)

    def send_all(self, url, texts, meanwhile=lambda: None):
        """The first keeps the model busy until all the others wait."""
        with ThreadPoolExecutor(len(texts)) as pool:
            answers = [pool.submit(call, f"{url}/predict", {"inputs": texts[0]})]
            assert self.has_begun.wait(60)
            answers += [pool.submit(call, f"{url}/predict", {"inputs": t}) for t in texts[1:]]
            deadline = time.monotonic() + 60
            while f"queue_size {len(texts) - 1}.0" not in call(f"{url}/metrics")[1]:
                assert time.monotonic() < deadline
            try:
                meanwhile()
            finally:
                self.may_go.set()
            return [answer.result() for answer in answers]


def test_waiting_requests_run_together_within_the_budget(serve):
    held, texts = Held(), ["a", "good", "dog", "good", "cat", "good"]
    answers = held.send_all(serve(held.model, max_batch_tokens=9), texts)
    assert held.batches == [1, 3, 2]
    assert [body[0]["label"] for _, body in answers] == ["no", "yes"] * 3


def test_a_bad_request_fails_alone_and_its_text_is_not_logged(serve, caplog):
    held = Held()
    answers = held.send_all(serve(held.model), ["a", "good", "fox", "dog"])
    assert [status for status, _ in answers] == [200, 200, 500, 200]
    assert "RuntimeError in /predict" in caplog.text and "secret fox" not in caplog.text


def test_a_full_queue_refuses_and_then_recovers(serve):
    held, refused = Held(), []
    url = serve(held.model, max_requests=3)

    def one_more():
        refused.extend([call(f"{url}/predict", {"inputs": "a"}), call(f"{url}/health")])

    assert {status for status, _ in held.send_all(url, list("abc"), one_more)} == {200}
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
        ({"inputs": "a", "truncation_direction": "left"}, 422, "truncation_direction"),
        ({"inputs": "a", "prompt_name": "other"}, 422, "query or document"),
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


def test_a_body_of_unstated_length_is_limited_too(serve):
    url = serve(made_up.embedder(), max_body_bytes=100)
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("POST", "/embed", iter([b" " * 200]), {"Content-Type": "application/json"})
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
