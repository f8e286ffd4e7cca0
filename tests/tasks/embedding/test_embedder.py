import json
import math

import numpy as np
import pytest
import tensorflow as tf

import bertkit
from core.flags import from_keywords
from devices import hardware
from inference.sentences import SentenceEncoder
from modeling.embedder import cosent_loss, multiple_negatives_ranking_loss
from modeling.sentence_settings import SentenceSettings
from tasks.embedding import metrics
from tasks.embedding.options import EmbedderOptions
from tasks.embedding.text_sets import (
    LABELLED,
    MATCHES,
    SCORED,
    TextSet,
    TextSets,
    TextSetStream,
    read_text_sets,
)
from tests.support import (
    NOUNS,
    largest_difference,
    read_weights,
    refusal,
    reviews,
    write,
    write_config,
    write_table,
)


def read(path, **flags):
    flags |= {"train_file": path, "do_train": True, "output_dir": "none"}
    return read_text_sets([path], from_keywords(EmbedderOptions, flags))


@pytest.mark.parametrize(
    ("text", "kind", "first"),
    [
        ("question,answer,category\nq,a,7\n", MATCHES, TextSet(("q", "a"))),
        ("id,positive,anchor\n7,p,a\n", MATCHES, TextSet(("a", "p"))),
        ("My FAQ\n\nQuestion;Answer\n\nq;a\nr;b\n", MATCHES, TextSet(("q", "a"))),
        ("sentence1\tsentence2\nx\ty\n", MATCHES, TextSet(("x", "y"))),
        ("query,negative_2,passage,Negative 1\nq,n,p,\n", MATCHES, TextSet(("q", "p", "n"))),
        ('{"title": "t", "text": "x"}\n', MATCHES, TextSet(("t", "x"))),
        ("sentence1;sentence2;score\nx;y;3,5\nx;z;1\n", SCORED, TextSet(("x", "y"), 3.5)),
        ("query,document,label\nq,d,1\nq,e,0\n", SCORED, TextSet(("q", "d"), 1)),
        ("text,category\nx,Lost Card\n", LABELLED, TextSet(("x",), label="lost card")),
        ("query,intent\nx,a\n", LABELLED, TextSet(("x",), label="a")),
        ("title,text,label\nt,x,a\n", LABELLED, TextSet(("x",), label="a")),
    ],
)
def test_the_columns_names_tell_what_a_table_holds(tmp_path, text, kind, first):
    sets = read(write(tmp_path / "table", text))
    assert (sets.kind, sets.rows[0]) == (kind, first)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("premise,hypothesis,label\nx,y,neutral\n", "line 2: a pair's score must be a number"),
        ("anchor,positive\nx,y\nz,\n", "line 3: 'positive' is empty"),
        ("left,right\nx,y\n", "--text_column"),
        ("text,id\nx,1\n", "--text_pair_column or --label_column"),
        ("text1,text2,label\nx,y,1\nz,w,1\n", "all pairs have one score"),
    ],
)
def test_a_table_that_cannot_be_learned_from_says_why(tmp_path, text, cause):
    with pytest.raises(bertkit.InputError, match=cause):
        read(write(tmp_path / "table", text))


def loss_of_equal_vectors(tags):
    vectors = tf.ones((*np.shape(tags), 4)) / 2
    return float(multiple_negatives_ranking_loss(vectors, tf.constant(tags, tf.float32), 20.0))


@pytest.mark.parametrize(
    ("tags", "choices"),
    [
        ([[1, 2], [3, 4], [5, 6]], [3, 3, 3]),
        ([[1, 5], [2, 5], [1, 6]], [1, 2, 1]),  # A repeated match, and a query with two.
        ([[1, 2], [2, 3]], [2, 1]),  # A query is no rival to its own match.
        ([[1, 2, 3], [4, 5, 0]], [3, 3]),  # A negative, and a row without one.
        ([[7, 7], [7, 7], [8, 8]], [2, 2, 3]),  # Labels.
    ],
)
def test_only_true_negatives_are_rivals(tags, choices):
    assert loss_of_equal_vectors(tags) == pytest.approx(np.mean(np.log(choices)), abs=1e-5)


def test_a_pair_with_a_higher_score_should_have_the_higher_cosine():
    vectors = tf.constant([[[1, 0], [1, 0]], [[1, 0], [0.6, 0.8]]], tf.float32)
    right, wrong = (
        float(cosent_loss(vectors, tf.constant(t), 5.0)) for t in ([[1.0], [0]], [[0], [1.0]])
    )
    assert (right, wrong) == pytest.approx((math.log1p(math.exp(-2)), math.log1p(math.exp(2))))


def test_a_labelled_text_meets_another_of_its_label(tokenizer):
    rows = [TextSet((noun,), label=str(n // 4)) for n, noun in enumerate(NOUNS)]
    encode = SentenceEncoder(tokenizer, SentenceSettings(), 8)
    examples = TextSetStream(TextSets(LABELLED, rows), encode, 4, 0).take(range(160))
    words = np.array([NOUNS.index(tokenizer.inv_vocab[e.token_ids[1]]) for e in examples])
    assert (words[::2] != words[1::2]).all() and (words[::2] // 4 == words[1::2] // 4).all()
    assert len(set(zip(words[::2], words[1::2], strict=True))) > 16
    assert [each.targets[0] for each in examples[:10]] == [*range(1, 9), 1, 2]


def test_the_ideal_ranking_holds_all_that_is_relevant():
    scores = metrics.ranking_scores([[1, 3], [*range(20, 31), 2]], [{1: 1, 2: 1}, {2: 1}])
    expected = {"ndcg_at_10": 0.613, "mrr_at_10": 1, "recall_at_10": 0.5, "recall_at_100": 1.5}
    assert {name: 2 * value for name, value in scores.items()} == pytest.approx(expected, abs=1e-3)


def write_beir(folder, judgments):
    documents = [{"_id": n, "title": "The", "text": noun} for n, noun in enumerate(NOUNS)]
    queries = [{"_id": str(n), "text": f"a {noun}"} for n, noun in enumerate(NOUNS)]
    for name, rows in (("corpus", documents), ("queries", queries)):
        write(folder / f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
    for part, lines in judgments.items():
        write(folder / f"qrels/{part}.tsv", "query-id\tcorpus-id\tscore\n" + lines)
    return str(folder)


def test_it_learns_from_a_beir_folder_and_keeps_its_prompt(pretrained, tmp_path):
    """Each query is to find the next noun, which no untrained model does."""
    lines = "".join(f"{n}\t{(n + 1) % 8}\t1\n" for n in range(8))
    scores = bertkit.run(
        "run_embedder",
        data_dir=write_beir(tmp_path / "data", {"train": lines, "test": lines}),
        init_checkpoint=pretrained,
        output_dir=tmp_path / "run",
        **{"do_train": True, "train_batch_size": 8, "num_train_epochs": 40, "eval_every_steps": 0},
        **{"learning_rate": 5e-3, "query_prompt": "who "},
    )
    assert scores["eval_mrr_at_10_before"] < 0.5 < 0.9 < scores["eval_mrr_at_10"]
    model = bertkit.load(tmp_path / "run")
    assert model.embed("cat", role="query") == pytest.approx(model.embed("who cat"), abs=1e-6)
    assert np.linalg.norm(model.embed("cat")) == pytest.approx(1)
    assert model.rank("a cat", [f"The {noun}" for noun in NOUNS])[0].text == "The dog"
    assert json.loads((tmp_path / "run/bertkit.json").read_text())["format_version"] == 2


@pytest.mark.parametrize(
    "header", [("anchor", "positive", "negative"), ("text1", "text2", "score")]
)
def test_the_gradient_is_the_whole_batchs_however_it_is_split(toys, tmp_path, monkeypatch, header):
    texts = [text for text, _ in reviews(3 * 1024)]
    last = range(1024) if "score" in header else texts[2::3]
    flags = {
        "train_file": write_table(
            tmp_path / "rows.csv", [header, *zip(texts[::3], texts[1::3], last, strict=True)]
        ),
        **{"bert_config_file": toys / "config.json", "vocab_file": toys / "vocab.txt"},
        **{"do_train": True, "train_batch_size": 1024, "num_train_epochs": 1, "eval_fraction": 0},
    }

    def gradient(name, max_tokens):
        monkeypatch.setattr(hardware, "max_tokens_on_a_cpu", lambda *_: max_tokens)
        bertkit.run("run_embedder", **flags, output_dir=tmp_path / name)
        weights = read_weights(tmp_path / name, "model.ckpt-1")
        return {name: 10 * mean for name, mean in weights.items() if name.endswith("adam_m")}

    whole = gradient("whole", math.inf)
    assert max(np.abs(each).max() for each in whole.values()) > 1e-2
    assert largest_difference(gradient("split", 2000), whole) < 1e-5


def test_both_passes_over_a_text_draw_one_dropout_mask(toys, tmp_path, monkeypatch):
    """If they did not, the table that a pass is given would differ from its own rows."""
    from modeling.embedder import Embedder

    def losses(self, batch, key):
        rows = self.embedding_cache_rows(batch, key)
        gap = tf.reduce_max(tf.where(rows != 0, tf.abs(rows - batch["embedding_cache"]), 0.0))
        return usual(self, batch, key) * 0 + tf.stop_gradient(gap)

    usual = Embedder.target_losses
    monkeypatch.setattr(Embedder, "target_losses", losses)
    config = write_config(tmp_path / "config.json", hidden_dropout_prob=0.3)
    flags = {"bert_config_file": config, "vocab_file": toys / "vocab.txt", "eval_fraction": 0}
    flags |= {"train_file": toys / "dev.csv", "gradient_accumulation_steps": 4, "do_train": True}
    bertkit.run("run_embedder", **flags, output_dir=tmp_path / "run")
    [entry] = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert entry["loss"] < 1e-5


def test_a_finished_run_is_not_taken_for_one_with_another_pooling(trained, task_flags):
    flags = task_flags["run_embedder"] | {"output_dir": trained("run_embedder"), "pooling": "cls"}
    assert "its pooling" in refusal("run_embedder", **flags)
