import socket
import threading

import pytest

from apps.serve.app import create_server
from apps.serve.options import ServeOptions
from tests.apps.serve import made_up


class Servers:
    """`serve(predictor, **flags)` is the address of a server for it, in this process."""

    def __init__(self):
        self.server, self.thread, self.started = None, None, []

    def __call__(self, predictor, key=None, **flags):
        backend, backend.model = predictor._backend, predictor._model
        self.server = create_server(backend, ServeOptions(api_key=key, **flags))
        listener = socket.create_server(("127.0.0.1", 0))
        self.thread = threading.Thread(target=self.server.run, args=([listener],))
        self.thread.start()
        self.started.append((self.server, self.thread))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def servers():
    """A server takes a moment to stop, so the tests wait for them all at once."""
    yield (servers := Servers())
    for _, thread in servers.started:
        thread.join()


@pytest.fixture
def serve(servers, monkeypatch):
    monkeypatch.delenv("BERTKIT_API_KEY", raising=False)
    yield servers
    for server, _ in servers.started:
        server.should_exit = True


@pytest.fixture
def slow_for_dogs(monkeypatch):
    """A classifier that stalls on the text "dog", and the events for its start and its release."""
    model, has_begun, may_go = made_up.classifier(), threading.Event(), threading.Event()
    encode = model.tokenizer.encode

    def slow_for_dogs(text):
        if text == "dog":
            has_begun.set()
            assert may_go.wait(60)
        return encode(text)

    monkeypatch.setattr(model.tokenizer, "encode", slow_for_dogs)
    return model, has_begun, may_go
