"""`bertkit serve`: listening until a signal comes, and then finishing what was accepted."""

import gc
import importlib.util
import ipaddress
import os
import signal
import socket
import threading

from apps.serve.options import KEY_VARIABLE, ServeOptions
from core.errors import InputError, cause_of, log, silently
from inference.backend import backend_for
from tasks.loading import load_model

_LIBRARIES = ("fastapi", "uvicorn", "httptools", "prometheus_client")


def run(options: ServeOptions) -> None:
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise InputError(
            "serve needs more libraries: pip install fastapi uvicorn httptools prometheus-client"
        )
    from apps.serve.app import create_server

    with _bound(options) as listener:
        model = load_model(options)
        server = create_server(backend_for(model, threads=options.threads), options)
        _stop_on_signals(server)
        listener.listen(server.config.backlog)
        host, port, *_ = listener.getsockname()
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        log.info("Serving %s at http://%s:%d", model.stored.name, address, port)
        gc.freeze()
        with silently():  # Or every long text would have its line, and a warning may quote one.
            server.run([listener])
    log.info("Stopped.")


def _bound(options: ServeOptions) -> socket.socket:
    """Returns the bound socket. It comes before the model, so that a port in use shows at once."""
    host, port = options.host, options.port
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(addresses)  # IPv4, if there is a choice.
        if options.is_local_only and not ipaddress.ip_address(address[0]).is_loopback:
            raise InputError(
                f"--host={host} lets other machines in, and there is no API key.\n"
                f"Set {KEY_VARIABLE} or --api_key, or pass --allow_unauthenticated to serve anyone."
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
    """Keeps the signal, which uvicorn raises again when it ends, from killing the process."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
