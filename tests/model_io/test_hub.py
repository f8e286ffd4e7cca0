"""The hub's own client, against a hub on loopback."""

import contextlib
import hashlib
import http.server
import json
import threading

import huggingface_hub.constants
import huggingface_hub.errors
import pytest

import bertkit
from model_io.stored_model import open_model
from tests.their_folders import add_modules, write_their_folder

NAME, COMMIT = "someone/bert", "0a1b" * 10


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        files = self.server.files
        is_listing = self.path.startswith("/api/")
        name = self.path.split("/", 5)[-1]
        status, code = self.server.faults.get("listing" if is_listing else name, (200, ""))
        if is_listing:
            listed = [{"type": "file", "path": n, "size": len(files[n]), "oid": "1"} for n in files]
            body = json.dumps(listed if status == 200 else {"error": "busy"}).encode()
        elif (body := files.get(name)) is None:
            status, code, body = 404, "EntryNotFound", b""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("X-HF-Warning", f"unauthenticated{len(self.server.asked)}; Please log in.")
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A hub with one embedder. `faults` has the status and error code of a file or the listing."""
    folder = add_modules(
        write_their_folder(tmp_path / "model"), ("Pooling", {"pooling_mode": "cls"})
    )
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    paths = (path for path in folder.rglob("*") if path.is_file())
    server.files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    server.faults, server.asked = {}, []
    url = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": url,
        "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("revision", ["main", "v1"])
def test_all_files_come_from_the_commit_of_the_revision(served, revision):
    assert open_model(f"{NAME}@{revision}").metadata.sentence.pooling == ("cls",)
    others = [path for path in served.asked if COMMIT not in path]
    assert set(others) == {f"/{NAME}/resolve/{revision}/config.json"}


def test_a_cached_model_opens_in_silence_and_offline(served, monkeypatch, capfd, caplog):
    open_model(NAME)
    monkeypatch.delenv("HF_HUB_VERBOSITY")
    monkeypatch.setattr("tqdm.std.tqdm.__new__", lambda *_, **__: pytest.fail("a progress bar"))
    caplog.set_level("WARNING", "huggingface_hub")
    capfd.readouterr()
    open_model(NAME)
    assert (capfd.readouterr().err, caplog.text) == ("", "")
    go_offline(monkeypatch)
    assert open_model(NAME).metadata.sentence.pooling == ("cls",)


def cache_as_transformers_does(*more):
    for name in ("config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json", *more):
        with contextlib.suppress(huggingface_hub.errors.EntryNotFoundError):
            huggingface_hub.hf_hub_download(NAME, name)


def test_a_partly_cached_embedder_is_refused_offline(served, monkeypatch):
    cache_as_transformers_does()
    go_offline(monkeypatch)
    with pytest.raises(bertkit.InputError, match=r"whether the model has modules\.json"):
        open_model(NAME)


def test_a_cache_that_knows_of_no_modules_will_do_offline(served, monkeypatch):
    del served.files["modules.json"]
    cache_as_transformers_does("modules.json")
    go_offline(monkeypatch)
    assert open_model(NAME).metadata.sentence is None


@pytest.mark.parametrize(
    ("place", "status", "code", "said"),
    [
        ("config.json", 401, "GatedRepo", "is gated.*HF_TOKEN"),
        ("config.json", 401, "RepoNotFound", "nor a model on the Hugging Face hub. Check the name"),
        ("config.json", 404, "RevisionNotFound", "a revision that the model does not have"),
        ("config.json", 404, "EntryNotFound", "has no config.json"),
        ("config.json", 429, "", "rate limit"),
        ("config.json", 503, "", r"is down \(503\)"),
        ("listing", 429, "", "did not list the files"),
        ("listing", 503, "", "did not list the files"),
        ("model.safetensors", 401, "GatedRepo", "is gated"),
    ],
)
def test_the_hubs_errors_are_named(served, place, status, code, said):
    served.faults[place] = status, code
    with pytest.raises(bertkit.InputError, match=said):
        open_model(NAME)
