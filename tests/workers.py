"""A cluster of two processes on the loopback interface."""

import json
import socket


def worker_environments():
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        workers = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
    tasks = ({"type": "worker", "index": index} for index in range(2))
    configs = (json.dumps({"cluster": {"worker": workers}, "task": task}) for task in tasks)
    return [{"TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"} for config in configs]
