import json
import os
import signal
import stat

import numpy as np
import pytest

import bertkit
from apps.search.index import corpus_files, read_corpus
from apps.search.options import SearchOptions
from apps.search.vector_store import up_to_date_store
from core.flags import from_keywords
from inference import sentences
from tasks import classification
from tests.apps.serve import made_up
from tests.processes import start_program
from tests.support import finish, refusal, start, write
from tests.tasks import fakes


def rows_of(corpus, **flags):
    options = from_keywords(SearchOptions, {"model": "any", "corpus": corpus, **flags})
    return list(read_corpus(corpus_files(options), options))


@pytest.mark.parametrize(
    ("name", "text", "flags", "row"),
    [
        ("a.txt", "\n one, two \n", {}, ("one, two", {"line": "2"})),
        ("a.csv", "id;Text;Title\n\n7;body;Head\n8;;\n", {}, ("Head body", {"id": "7"})),
        ("a", '{"_id": 1, "title": "", "text": "x"}\n', {}, ("x", {"_id": "1"})),
        ("a.tsv", "q\ta\tb\n1\t2\t3\n", {"text_column": "b,q"}, ("3 1", {"a": "2"})),
        ("a.txt", "1,x\n", {"column_names": "id,text"}, ("x", {"id": "1"})),
    ],
)
def test_a_corpus_is_a_table_or_lines(tmp_path, name, text, flags, row):
    assert rows_of(write(tmp_path / name, text), **flags) == [row]


def test_a_folders_rows_name_their_files(tmp_path):
    paths = [write(tmp_path / name, name) for name in ("a.txt", "b/c.md")]
    assert [fields["file"] for _, fields in rows_of(tmp_path)] == paths


def no_passages(texts):
    return [np.zeros((0, 2))] * len(texts)


@pytest.fixture
def store(tmp_path):
    """Returns the store, and the texts that it had to embed. A text's vector is its length."""

    def made_of(texts, model="one", second=1):
        asked = []

        def embed(part):
            asked.extend(part)
            return np.array([[len(text), second] for text in part], np.float32).reshape(-1, 2)

        rows = [(text, {"n": str(n)}) for n, text in enumerate(texts)]
        made = up_to_date_store(
            str(tmp_path), model, repr(texts), lambda: rows, embed, no_passages, lambda: "old"
        )
        return made, asked

    return made_of


def test_only_what_has_changed_is_embedded_again(store, tmp_path):
    assert store(["a", "b\nb"])[1] == ["a", "b\nb"]
    assert store(["a", "b\nb"])[1] == []
    edited, asked = store(["é\u2028", "b\nb", "a"])
    assert asked == ["é\u2028"] and edited.row(1) == ("b\nb", {"n": "1"})
    assert np.load(tmp_path / "vectors.npy").tolist() == [[2, 1], [3, 1], [1, 1]]
    assert store(["a"], model="another")[1] == ["a"]


@pytest.mark.parametrize("name", ["vectors.npy", "rows.jsonl", "row_starts.npy", "passages.npy"])
def test_damaged_vectors_are_made_again(store, tmp_path, caplog, name):
    store(["a", "b"])
    write(tmp_path / name, (tmp_path / name).read_bytes()[:-3])
    assert store(["a", "b"])[1] == ["a", "b"] and "damaged" in caplog.text


@pytest.mark.parametrize(
    ("stored_model", "second", "has_zeros", "num_embedded"),
    [("one", 1, False, 0), ("old", 1, False, 16), ("old", 2, False, 56), ("one", 1, True, 40)],
)
def test_an_index_of_0_1_is_kept_if_its_vectors_are_the_model_s(
    store, tmp_path, stored_model, second, has_zeros, num_embedded
):
    texts = [str(number) for number in range(40)]
    made_from = store(texts)[0].made_from | {"format_version": 1, "model": stored_model}
    write(tmp_path / "index.json", json.dumps(made_from))
    if has_zeros:
        np.load(tmp_path / "vectors.npy", "r+")[7] = 0
    opened, asked = store(texts, second=second)
    assert len(asked) == num_embedded and opened.vectors[7].tolist() == [1, second]
    assert store(texts, second=second)[1] == []


# It embeds its first texts, says so, and goes on once the folder's `.go` is there.
INDEXING = """
import os, sys, time, numpy as np
from apps.search.vector_store import up_to_date_store
from cli.console import showing_messages
def embed(texts):
    if texts and texts[0] != "0":
        print("half way", flush=True)
        while not os.path.exists(sys.argv[1] + "/.go"):
            time.sleep(0.01)
    return np.array([[int(text), 1] for text in texts], np.float32).reshape(-1, 2)
with showing_messages():
    rows, rest = [(str(n), {}) for n in range(3000)], lambda texts: [embed([])] * len(texts)
    up_to_date_store(sys.argv[1], "m", "c", lambda: rows, embed, rest, str)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stopped", [0, 1])
def test_of_two_processes_on_one_index_either_may_be_killed(tmp_path, stopped):
    processes = []
    for expected in ("half way", "Waiting for another run"):
        processes.append(start_program(INDEXING, tmp_path, fresh=True))
        assert any(line.startswith(expected) for line in processes[-1].stdout)
    processes[stopped].send_signal(signal.SIGTERM)
    finish(processes.pop(stopped), status=-signal.SIGTERM)
    write(tmp_path / ".go", "")
    finish(*processes)
    assert np.load(tmp_path / "vectors.npy").tolist() == [[n, 1] for n in range(3000)]
    assert [name for name in os.listdir(tmp_path) if name.startswith(".")] == [".go"]


def test_a_private_corpus_gets_a_private_index(trained, tmp_path):
    corpus = write(tmp_path / "texts.txt", "the bad cat\n")
    for index_dir in (tmp_path / "first", tmp_path / "first", tmp_path / "second"):
        bertkit.open_index(trained("run_embedder"), corpus, index_dir=index_dir)
        os.chmod(corpus, 0o600)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/*")} == {0o600}


def test_an_index_that_skipped_rows_does_not_answer_without_the_flag(trained, tmp_path):
    model = trained("run_embedder")
    corpus = write(tmp_path / "a.csv", "id,text\n1,a cat\n2,a dog, a fox\n")
    assert len(bertkit.open_index(model, corpus, skip_bad_rows=True)) == 1
    with pytest.raises(bertkit.InputError, match="line 3"):
        bertkit.open_index(model, corpus)


@pytest.mark.slow
def test_two_whole_searches_on_one_index_find_the_same(trained, tmp_path):
    corpus = write(tmp_path / "a.txt", "\n".join(f"the cat {n}" for n in range(3000)))
    flags = {"model": trained("run_embedder"), "corpus": corpus, "top_k": 1}
    processes = [start("search", "the cat 2999", **flags) for _ in range(2)]
    outputs = list(map(finish, processes))
    assert all('"text": "the cat 2999"' in output for output in outputs)
    assert sum("Embedding 3,000 texts" in output for output in outputs) == 1
    assert np.load(f"{corpus}.vectors/vectors.npy").any(axis=1).sum() == 3000


def test_a_failure_keeps_the_old_vectors_and_other_files_are_left_alone(store, tmp_path):
    store(["a"])
    with pytest.raises(bertkit.InputError, match="holds no text"):
        store([])
    assert store(["a"])[1] == []
    write(tmp_path / "index.json", '{"mine": 1}')
    with pytest.raises(bertkit.InputError, match="holds other files"):
        store(["a"])


@pytest.mark.parametrize("kind", ["cosine", "dot", "euclidean", "manhattan"])
def test_searching_in_parts_is_exact(monkeypatch, kind):
    queries, documents = np.split(np.random.default_rng(0).normal(size=(503, 8)), [3])
    gaps = queries[:, None] - documents
    expected = {
        "cosine": queries @ (documents / np.linalg.norm(documents, axis=1, keepdims=True)).T,
        "dot": queries @ documents.T,
        "euclidean": -np.square(gaps).sum(axis=2),
        "manhattan": -np.abs(gaps).sum(axis=2),
    }[kind]
    monkeypatch.setattr(sentences, "_NUMBERS_AT_ONCE", 80)
    found, _ = sentences.nearest(queries, documents, kind, 5)
    assert found.tolist() == np.argsort(-expected)[:, :5].tolist()


def test_a_sigmoid_does_not_tie_good_passages():
    def rule(pieces, _):
        return [50.0 if "good" in pieces else 48.0 if "cat" in pieces else 0.0]

    ranker = fakes.predictor(classification.HEAD, rule, rank_activation="sigmoid")
    hits = ranker.rank("who", ["dog", "cat", "good"])
    assert [(hit.index, hit.score) for hit in hits] == [(2, 1), (1, 1), (0, 0.5)]
    plain = fakes.predictor(classification.HEAD, rule)
    assert plain.rank("who", ["dog", "cat"], top_k=1) == [bertkit.Hit(1, 48, "cat", end=3)]
    assert plain.rank("who", []) == []


def test_it_finds_and_reranks(trained, tmp_path, capsys):
    corpus = write(tmp_path / "texts.csv", "id,text\n1,the bad cat\n2,a good dog\n3,bad meal\n")
    flags = {"model": trained("run_embedder"), "corpus": corpus}
    bertkit.run("search", "bad meal", **flags, top_k=2)
    first, second = json.loads(capsys.readouterr().out)["hits"]
    assert (first["fields"], first["score"]) == ({"id": "3"}, pytest.approx(1))
    assert second["text"] == "the bad cat" and (tmp_path / "texts.csv.vectors").is_dir()

    index = bertkit.open_index(**flags, reranker=trained("run_classifier"))
    expected = bertkit.load(trained("run_classifier")).predict("the cat", "a good dog")
    [hit] = [hit for hit in index.search("the cat") if hit.index == 1]
    assert hit.score == pytest.approx(expected.scores["positive"], abs=1e-5) and len(index) == 3
    assert "no cross-encoder" in refusal("search", "a", **flags, reranker=flags["model"])


def test_vectors_that_lie_among_the_documents_are_not_searched(tmp_path):
    document = write(tmp_path / "faq.txt", "a cat\n")
    for name in ("rows.jsonl", "vectors.npy", "text_hashes.npy"):
        write(tmp_path / "faq.txt.vectors" / name, "")
    assert corpus_files(SearchOptions(corpus=str(tmp_path))) == [document]


@pytest.fixture
def long_index(tmp_path, monkeypatch):
    """Opens an index of made-up vectors. A passage is the closer to "中", the more it has of it."""
    model = made_up.embedder(similarity="dot", prompts={"document": "the "})
    model._backend.model = model._model
    model._model.stored.weights.fingerprint = lambda: "made-up"
    monkeypatch.setattr("apps.search.index.load_backend", lambda _: model._backend)

    def opened(*texts):
        return bertkit.open_index("any", write(tmp_path / "texts.txt", "\n".join(texts)))

    return model, opened


def test_a_long_text_is_found_by_its_best_passage(long_index):
    model, opened = long_index
    texts = ["中 " * 200, "dog", "cat " * 40 + "中 中 中", "cat " * 41]
    opened(*texts[2:0:-1])  # Their vectors are kept, under other numbers.
    hits = opened(*texts).search("中", top_k=2)
    assert [hit.index for hit in hits] == [0, 2] and not hits[1].truncated
    assert hits[1].text[hits[1].start : hits[1].end] == "cat cat 中 中 中"
    for hit, ranked in zip(hits, model.rank("中", texts, 2), strict=True):
        assert (hit.score, hit.end) == (pytest.approx(ranked.score), ranked.end)
    with pytest.raises(bertkit.InputError, match="can be read"):
        opened("a" * 1_000_001)


def test_an_index_without_passages_gains_them_or_says_what_it_cut(
    long_index, tmp_path, monkeypatch
):
    _, opened = long_index
    texts, folder = ["dog", "cat " * 40 + "中"], tmp_path / "texts.txt.vectors"
    expected = opened(*texts).search("中")
    stored = json.loads((folder / "index.json").read_text())
    del stored["has_passages"]
    write(folder / "index.json", json.dumps(stored))
    for path in folder.glob("passage*"):
        path.unlink()
    with monkeypatch.context() as read_only:
        read_only.setattr(os, "access", lambda *_: False)
        assert {hit.index: hit.truncated for hit in opened(*texts).search("中")} == {0: 0, 1: 1}
    assert opened(*texts).search("中") == expected and expected[0].index == 1
