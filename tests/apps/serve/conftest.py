import contextlib
import socket
import threading

import pytest
import uvicorn

from apps.serve.app import create_app
from apps.serve.options import ServeOptions


@pytest.fixture
def serve():
    """`serve(predictor, **flags)` is the address of a server for it, in this process."""
    with contextlib.ExitStack() as stack:

        def address_of(predictor, key=None, **flags):
            app = create_app(predictor, predictor._model, ServeOptions(**flags), key)
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield address_of
