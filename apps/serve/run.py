"""`bertkit serve`: listening until a signal comes, and then finishing what was accepted."""

import contextlib
import gc
import importlib.util
import ipaddress
import logging
import os
import signal
import socket
import threading

from apps.serve.options import KEY_VARIABLE, ServeOptions
from core.errors import InputError, cause_of, log
from inference.backend_choice import backend_for
from tasks.loading import load_model, predictor_for

_LIBRARIES = ("fastapi", "uvicorn", "prometheus_client")


def run(options: ServeOptions) -> None:
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise InputError(
            "serve needs more libraries: pip install fastapi uvicorn prometheus-client"
        )
    import uvicorn

    from apps.serve.app import create_app

    key = (options.api_key or os.environ.get(KEY_VARIABLE, "")).strip() or None
    with _bound(options.host, options.port) as listener:
        model = load_model(options)
        predictor = predictor_for(model, backend_for(model, threads=options.threads))
        app = create_app(predictor, model, options, key)
        # A line in the access log would hold the address, where a client may put a text.
        config = uvicorn.Config(app, log_level="error", access_log=False, lifespan="off", ws="none")
        server = uvicorn.Server(config)
        _stop_on_signals(server)
        listener.listen(config.backlog)
        host, port, *_ = listener.getsockname()
        if not (key or ipaddress.ip_address(host).is_loopback):
            log.warning("there is no API key, so anyone who reaches this port may use the model.")
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        log.info("Serving %s at http://%s:%d", model.stored.name, address, port)
        gc.freeze()
        with contextlib.ExitStack() as stack:
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.WARNING)  # Or every long text would have its line.
            server.run([listener])
    log.info("Stopped.")


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port in use shows at once."""
    try:
        [(family, kind, protocol, _, address), *_] = sorted(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}, port {port}: {cause_of(error)}. See --host and --port."
        ) from error
    return listener


def _stop_on_signals(server: object) -> None:
    """uvicorn raises the signal again once it has finished, and that must not kill the process."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
