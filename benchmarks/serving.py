"""Loads bertkit's server and a peer's with clients that each send one text at a time.

Then it times short requests beside the largest that the server accepts.

  .venv/bin/python -m benchmarks.serving --texts=sentences.txt

The clients get one core, and the servers all the others. It needs Linux and scripts/setup peers.
"""

import asyncio
import contextlib
import http.client
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence

import numpy as np

import bertkit
from apps.serve.options import ServeOptions
from benchmarks.run import PEERS_PYTHON, ROOT
from cli.dispatch import run_command
from core.errors import InputError
from core.options import Command, Options, option, required_path
from core.text import read_lines
from reporting.text_tables import markdown

_OFFLINE = """
import bertkit, json, sys, time
model, texts = bertkit.load(sys.argv[1]), json.load(sys.stdin)
started = time.perf_counter()
model.embed(texts)
print(len(texts) / (time.perf_counter() - started))
"""


class ServingOptions(Options):
    __doc__ = __doc__

    texts: str = required_path("A few thousand texts, one a line.")
    model: str = option("sentence-transformers/all-MiniLM-L6-v2", "An embedder.")
    clients: int = option(32, "Requests that are open at a time.", minimum=1)
    requests: int = option(600, "Requests in a round.", minimum=1)
    rounds: int = option(3, "Turns for each server.", minimum=1)


def run(options: ServingOptions) -> None:
    own_core, *cores = sorted(os.sched_getaffinity(0))
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores or [own_core]))]
    lines = itertools.cycle(filter(str.strip, read_lines(options.texts)))
    rounds = [list(itertools.islice(lines, options.requests)) for _ in range(options.rounds)]
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        export = os.path.join(scratch, "export")
        bertkit.run("export", model=options.model, format="onnx", output_dir=export)
        os.sched_setaffinity(0, [own_core])
        commands = {
            "bertkit serve": [sys.executable, "bertkit.py", "serve", f"--model={export}", "--port"],
            "sentence-transformers": [PEERS_PYTHON, "-m", "benchmarks.peer_server", options.model],
        }
        ports = {
            name: stack.enter_context(_serving(pinned + each)) for name, each in commands.items()
        }
        figures: dict[str, list[list[float]]] = {name: [] for name in ("offline", *ports)}
        for texts in rounds:
            command = [*pinned, sys.executable, "-c", _OFFLINE, export]
            rate = subprocess.check_output(command, input=json.dumps(texts), text=True, cwd=ROOT)
            figures["offline"].append([float(rate)])
            for name, port in ports.items():
                figures[name].append(asyncio.run(_load(port, texts, options.clients)))
        alone = {name: asyncio.run(_load(port, rounds[0][:50], 1)) for name, port in ports.items()}
        fairness = asyncio.run(_beside_largest(ports["bertkit serve"], rounds[0]))
    header = ["", "Texts/s", "Our speed-up", "Median, ms", "99th percentile, ms", "Alone, ms"]
    ours, rows = np.array(figures["bertkit serve"])[:, 0], []
    for name, each in figures.items():
        rate, *waits = np.median(each, axis=0)
        ratio = np.median(ours / np.array(each)[:, 0])
        times = [f"{wait:.1f}" for wait in (*waits, alone[name][1])] if waits else [""] * 3
        rows.append([name, f"{rate:.0f}", f"{ratio:.2f}", *times])
    print(*markdown(header, rows), "", fairness, sep="\n")


@contextlib.contextmanager
def _serving(command: list[str]) -> Iterator[int]:
    """The command's last argument is to be the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, str(port)], cwd=ROOT) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError):
                    asyncio.run(_load(port, ["A first request."], 1))
                    break
                time.sleep(0.2)
            else:
                raise InputError(f"{' '.join(command)} stopped.")
            yield port
        finally:
            process.terminate()


async def _load(port: int, texts: Sequence[str], num_clients: int) -> list[float]:
    """Texts a second, and the median and the 99th percentile of the wait in milliseconds."""
    remaining, waits = iter(texts), []

    async def client() -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        for text in remaining:
            waits.append(await _embed(connection, text))
        connection[1].close()

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(num_clients)))
    return [len(texts) / (time.perf_counter() - started), *np.percentile(waits, [50, 99])]


async def _beside_largest(port: int, texts: Sequence[str]) -> str:
    """Returns a line on how long short requests wait while the largest legal one is answered."""
    count, size = ServeOptions.max_texts, ServeOptions.max_body_bytes
    letters = re.sub(r"[^ \w]", " ", " ".join(texts), flags=re.ASCII)
    long_text = "".join(itertools.islice(itertools.cycle(letters), size // count - 5))
    large = await asyncio.open_connection("127.0.0.1", port)
    before = _num_batches(port)
    milliseconds = await _embed(large, [long_text] * count)
    batch = milliseconds / (_num_batches(port) - before)

    short, waits = await asyncio.open_connection("127.0.0.1", port), []
    answer = asyncio.ensure_future(_embed(large, [long_text] * count))
    while not answer.done():
        waits.append(await _embed(short, "Hello"))
    answer.result()
    for _, writer in (large, short):
        writer.close()
    return (
        f"The largest request takes {milliseconds:,.0f} ms, in batches of {batch:.0f} ms. "
        f"Beside it, {len(waits)} short ones waited {np.median(waits):.0f} ms in the median, "
        f"and at most {max(waits):.0f} ms: {max(waits) / batch:.1f} batches."
    )


def _num_batches(port: int) -> float:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        [count] = re.findall(rb"bertkit_batch_size_count (\S+)", connection.getresponse().read())
    return float(count)


async def _embed(
    connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], inputs: str | list[str]
) -> float:
    """Returns a request's time in milliseconds. On a bare socket, so as not to time a library."""
    reader, writer = connection
    body, sent = json.dumps({"inputs": inputs}), time.perf_counter()
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    writer.write(f"POST /embed HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
    head = await reader.readuntil(b"\r\n\r\n")
    if not (size := re.match(rb"HTTP/1.1 200.*content-length: (\d+)", head, re.DOTALL)):
        raise InputError(f"the server answered {head!r:.60}.")
    await reader.readexactly(int(size[1]))
    return 1000 * (time.perf_counter() - sent)


if __name__ == "__main__":
    command = Command("benchmarks.serving", ServingOptions, "benchmarks.serving:run")
    raise SystemExit(run_command(command, sys.argv[1:]))
