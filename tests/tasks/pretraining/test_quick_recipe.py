import json
import math
import random
import types

import numpy as np
import pytest

import bertkit
from data.records.record_files import RECORDS_IN_A_BLOCK, RecordIndex
from data.records.record_format import RecordFormat
from data.records.shards import write_records
from modeling.config import BertConfig
from tasks.pretraining import matching_head, quick_recipe
from tasks.pretraining import run as pretraining
from tasks.pretraining.quick_recipe import initial_weights, log_frequencies, word_vectors
from tests.support import TOKENS, largest_difference, read_weights, refusal, write_config

LAYER = "bert/encoder/layer_{}/"


@pytest.fixture(scope="module")
def quick_flags(toys, pretraining_flags, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("quick") / "c.json", hidden_dropout_prob=0.1)
    chosen = ("learning_rate", "num_warmup_steps")
    explicit = {name: value for name, value in pretraining_flags.items() if name not in chosen}
    return explicit | {"recipe": "quick", "bert_config_file": config}


@pytest.fixture
def matching_flags(quick_flags, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("matching") / "c.json", num_hidden_layers=2)
    return quick_flags | {"bert_config_file": config}


@pytest.fixture(autouse=True)
def few_topic_words(monkeypatch):
    """The principal components of the usual number take seconds."""
    monkeypatch.setattr(quick_recipe, "_MAX_TOPIC_WORDS", 128)


@pytest.fixture
def job_of(monkeypatch, tmp_path):
    """The job that the flags make. Nothing trains."""
    monkeypatch.setattr(pretraining, "run_job", lambda job: job.prepare() or {"job": job})
    return lambda **flags: bertkit.run("run_pretraining", **flags, output_dir=tmp_path)["job"]


def attention_at_the_start(config, layer, head, matches=False):
    """The head's probabilities [512, 512], on the embeddings of random text."""
    hidden, rng = config.hidden_size, np.random.default_rng(0)
    kernels = dict.fromkeys(("query", "key", "value"), (hidden, hidden))
    kernels = {f"attention/self/{name}": shape for name, shape in kernels.items()}
    kernels |= {"attention/output/dense": (hidden, hidden), "output/dense": (4, hidden)}
    shapes = {
        f"{LAYER.format(number)}{name}/kernel": shape
        for number in range(config.num_hidden_layers)
        for name, shape in kernels.items()
    }
    text = rng.integers(config.vocab_size, size=5000)
    weights = initial_weights(config, shapes, text, rng, matches)
    vectors = weights["bert/embeddings/word_embeddings"][text[:512]]
    vectors = vectors + weights["bert/embeddings/position_embeddings"]
    vectors = (vectors - vectors.mean(1, keepdims=True)) / vectors.std(1, keepdims=True)
    size = hidden // config.num_attention_heads
    query, key = (
        vectors @ weights[f"{LAYER.format(layer)}attention/self/{name}/kernel"]
        for name in ("query", "key")
    )
    own = slice(head * size, (head + 1) * size)
    scores = np.exp(query[:, own] @ key[:, own].T / size**0.5)
    return scores / scores.sum(1, keepdims=True)


@pytest.mark.parametrize(("hidden", "heads"), [(128, 2), (768, 12)])
@pytest.mark.parametrize(("direction", "offsets"), [("both", (-1, 1)), ("ltr", (-1, -2))])
def test_the_first_heads_start_on_their_neighbours_at_all_512_positions(
    hidden, heads, direction, offsets
):
    config = BertConfig(200, hidden, 1, heads, direction=direction)
    for head, offset in enumerate(offsets):
        # [CLS] is nobody's neighbour.
        on_the_neighbour = np.diagonal(attention_at_the_start(config, 0, head)[1:, 1:], offset)
        assert on_the_neighbour.mean() > 0.8 and on_the_neighbour.min() > 0.3


def test_the_only_head_beside_the_matching_head_looks_to_both_sides():
    def on_neighbours(hidden, heads):
        probabilities = attention_at_the_start(BertConfig(200, hidden, 2, heads), 0, 0, True)
        return [np.diagonal(probabilities[1:, 1:], offset).mean() for offset in (-1, 1)]

    left, right = on_neighbours(128, 2)
    assert left == pytest.approx(right, abs=0.03) and right > 0.25
    left, right = on_neighbours(192, 3)
    assert left > 0.8 and right < 0.01


def started(config, monkeypatch, tmp_path, tokens=()):
    """A network with the recipe's initial weights, for a text in which only token 5 is common."""
    text = np.concatenate([np.full(5000, 5), np.arange(config.vocab_size).repeat(10)])
    text = np.random.default_rng(0).permutation(text)
    monkeypatch.setattr(quick_recipe, "sample_text", lambda *_: (text, text))
    network = quick_recipe.new_network(config)
    options = types.SimpleNamespace(output_dir=str(tmp_path), random_seed=0)
    quick_recipe.initialize(network, [], tokens, options, matches=True)
    return network


def layer_outputs(network, first, second):
    ids = np.array([[2, *first, 3, *second, 3]], np.int32)
    positions = np.arange(ids.size, dtype=np.int32)[None]
    rows = {"token_ids": ids, "position_ids": positions, "sequence_ids": np.ones_like(ids)}
    rows["segment_ids"] = (positions > len(first) + 1).astype(np.int32)
    return [each.numpy() for each in network.encoder(rows)]


@pytest.mark.parametrize(("hidden", "heads"), [(128, 2), (192, 3), (768, 12)])
def test_the_first_layer_marks_rare_tokens_that_the_other_segment_has(
    hidden, heads, monkeypatch, tmp_path
):
    network = started(BertConfig(4000, hidden, 2, heads, 8), monkeypatch, tmp_path)
    # 10 and 11 are in both, 12 is repeated within one, and 5 is common.
    first, second = [10, 12, 11, 12, 5, 13], [14, 11, 15, 5, 10]
    marks = layer_outputs(network, first, second)[1][:, -1]
    is_copy = np.isin([2, *first, 3, *second, 3], [10, 11])
    is_other = np.isin([2, *first, 3, *second, 3], [5, 12, 13, 14, 15])
    assert marks[is_copy].min() > 2 and marks[is_other].max() < 1


@pytest.mark.parametrize(("hidden", "heads"), [(128, 2), (256, 4)])
def test_a_word_is_marked_by_its_stem_in_any_case(hidden, heads, monkeypatch, tmp_path):
    first, second = ["Played", "1990000", "cat", "The"], ["player", "1990001", "cats", "the"]
    tokens = [*"abcde", "the", *first, *second[:-1]]
    network = started(BertConfig(4000, hidden, 2, heads, 8), monkeypatch, tmp_path, tokens)
    ids = ([tokens.index(word) for word in words] for words in (first, second))
    marks = layer_outputs(network, *ids)[1][1:, -1].reshape(2, -1)[:, :4]
    # "The" is as common as "the", which is token 5.
    assert marks[:, 0].min() > 2 and marks[:, 1:].max() < 1


def test_masks_are_not_marked_as_copies_of_each_other(tmp_path):
    layout, path, mask = RecordFormat(8, 1, has_pairs=False), str(tmp_path / "a.tfrecord"), 4
    records = [layout.serialize([2, mask, 7, 3], 4, [1], [word], None) for word in range(10, 4000)]
    write_records([path], records)
    network = quick_recipe.new_network(BertConfig(4000, 128, 2, 2, 8))
    options = types.SimpleNamespace(output_dir=str(tmp_path), random_seed=0)
    quick_recipe.initialize(network, [RecordIndex().open(path)], [], options, matches=True)
    _, masked, copy, *_ = layer_outputs(network, [mask, 10], [10, mask])[1][:, -1]
    assert masked < 1 and copy > 2


def test_cls_starts_out_knowing_how_much_two_texts_overlap(monkeypatch, tmp_path):
    network = started(BertConfig(4000, 192, 2, 3, 8), monkeypatch, tmp_path)
    rng, vectors, overlaps = np.random.default_rng(0), [], np.tile([0, 8], 20)
    for overlap in overlaps:
        words = rng.choice(np.arange(10, 4000), 20, replace=False)
        second = rng.permutation(words[10 - overlap : 20 - overlap])
        vectors.append(layer_outputs(network, words[:10], second)[-1][0])
    learned, held_out = np.array(vectors).reshape(2, 10, 2, -1)
    scores = held_out @ (learned[:, 1] - learned[:, 0]).mean(axis=0)
    assert scores[:, 1].min() > scores[:, 0].max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "names_own_folder"),
    [
        ({}, False),
        ({}, True),
        ({"objective": "mlm", "precision": "float16"}, False),
        ({"objective": "ltr"}, False),
    ],
    ids=str,
)
def test_the_matching_head_stays_frozen_and_resumes_bit_for_bit(
    matching_flags, tmp_path, changes, names_own_folder
):
    flags, whole, parts = matching_flags | changes, tmp_path / "whole", tmp_path / "parts"
    bertkit.run("run_pretraining", **flags, output_dir=whole)
    bertkit.run("run_pretraining", **flags, stop_at_step=2, output_dir=parts)
    query = LAYER.format(0) + "attention/self/query/kernel"
    has_moved = read_weights(whole)[query] != read_weights(parts)[query]
    neighbour_head, matching = np.split(has_moved, 2, axis=1)
    assert neighbour_head.all() and not matching.any()
    start = {"init_checkpoint": parts} if names_own_folder else {}
    bertkit.run("run_pretraining", **flags, **start, output_dir=parts)
    assert largest_difference(read_weights(whole), read_weights(parts)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"xla": "on"}, {"xla": "off", "precision": "bfloat16"}], ids=str)
def test_a_sampled_softmax_trains_and_resumes_bit_for_bit(quick_flags, tmp_path, monkeypatch, more):
    config = write_config(tmp_path / "c.json", vocab_size=3000)
    flags = quick_flags | {"bert_config_file": config} | more
    whole, parts, exact = (tmp_path / name for name in ("whole", "parts", "exact"))
    bertkit.run("run_pretraining", **flags, output_dir=whole)
    bertkit.run("run_pretraining", **flags, stop_at_step=2, output_dir=parts)
    bertkit.run("run_pretraining", **flags, output_dir=parts)
    assert largest_difference(read_weights(whole), read_weights(parts)) == 0
    monkeypatch.setattr(quick_recipe, "SAMPLED_WORDS", 3000)
    bertkit.run("run_pretraining", **flags, output_dir=exact)
    assert 0 < largest_difference(read_weights(whole), read_weights(exact)) < 0.05


@pytest.mark.slow
def test_a_run_that_began_without_a_matching_head_stays_so(matching_flags, tmp_path, monkeypatch):
    segments = "bert/embeddings/token_type_embeddings"
    with monkeypatch.context() as patch:
        patch.setattr(matching_head, "fits", lambda _: False)
        bertkit.run("run_pretraining", **matching_flags, stop_at_step=2, output_dir=tmp_path)
    before = read_weights(tmp_path)[segments]
    bertkit.run("run_pretraining", **matching_flags, output_dir=tmp_path)
    assert (read_weights(tmp_path)[segments] != before).all()
    assert "matching_head" not in (tmp_path / "bertkit.json").read_text()


def test_pieces_with_like_neighbours_get_like_vectors():
    rng = random.Random(0)
    # 1 and 2 stand between 5 and 6; 3 and 4 between 7 and 8. 9 is never seen.
    phrases = [(5, 1, 6), (5, 2, 6), (7, 3, 8), (7, 4, 8)]
    text = np.concatenate(rng.choices(phrases, k=500))
    vectors = word_vectors(text, 10, 6)
    likeness = np.corrcoef(vectors[1:5])
    assert min(likeness[0, 1], likeness[2, 3]) > 0.9 and likeness[0, 2] < 0.3
    assert not vectors[9].any()
    assert np.diff(log_frequencies(np.array([1, 1, 1]), 2)) == pytest.approx(math.log(4))


def test_words_of_one_topic_get_like_vectors_though_all_have_the_same_neighbours():
    rng = np.random.default_rng(0)
    text = rng.integers(60, size=(400, 200))
    # Every fourth token is one of its document's ten words. The others are stop words.
    text[:, ::4] = 60 + rng.integers(10, size=(400, 50)) + 10 * rng.integers(4, size=(400, 1))
    likeness = np.corrcoef(word_vectors(text.ravel(), 100, 4)[60:])
    is_one_topic = np.equal.outer(np.arange(40) // 10, np.arange(40) // 10)
    assert likeness[is_one_topic].min() > likeness[~is_one_topic].max()


def test_the_recipe_fills_in_what_is_not_typed(quick_flags, job_of):
    def masked_share(job):
        examples = job.plan.stream.take(range(100))
        return sum(each.weights[1:].sum() for each in examples) / sum(map(len, examples))

    short, long = (job_of(**quick_flags | {"num_train_steps": n}) for n in (1000, 16_000))
    assert (short.options.optimizer, short.options.num_warmup_steps) == ("muon", 30)
    assert long.options.learning_rate < short.options.learning_rate
    assert masked_share(short) == pytest.approx(0.3, abs=0.02)

    explicit = {"optimizer": "lamb", "learning_rate": 5e-5, "num_warmup_steps": 0}
    job = job_of(**quick_flags | explicit, masked_lm_prob=0.5)
    assert {name: getattr(job.options, name) for name in explicit} == explicit
    assert masked_share(job) == pytest.approx(0.5, abs=0.02)
    stored_masks = job_of(**quick_flags, dynamic_masking=False)
    assert masked_share(stored_masks) == pytest.approx(0.15, abs=0.02)


def test_a_model_too_narrow_for_waves_is_refused(quick_flags, tmp_path):
    config = write_config(tmp_path / "c.json", hidden_size=4)
    flags = quick_flags | {"bert_config_file": config, "output_dir": tmp_path / "run"}
    assert "hidden_size of at least 8" in refusal("run_pretraining", **flags)


def test_a_foreign_id_deep_in_the_records_is_named(quick_flags, tmp_path):
    layout, path = RecordFormat(8, 1, has_pairs=False), str(tmp_path / "foreign.tfrecord")
    words = [7] * RECORDS_IN_A_BLOCK + [9999]
    write_records([path], [layout.serialize([2, word, 7, 3], 4, [2], [7], None) for word in words])
    flags = quick_flags | {"input_file": path, "eval_file": None, "do_eval": False}
    assert "token id 9999" in refusal("run_pretraining", **flags, output_dir=tmp_path / "run")


def test_it_resumes_bit_for_bit_and_writes_a_stock_model(quick_flags, pretrained, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    bertkit.run("run_pretraining", **quick_flags, output_dir=whole)
    bertkit.run("run_pretraining", **quick_flags, stop_at_step=2, output_dir=parts)
    paper = quick_flags | {"recipe": "paper", "output_dir": parts}
    assert "begun with --recipe=quick" in refusal("run_pretraining", **paper)
    bertkit.run("run_pretraining", **quick_flags, output_dir=parts)
    assert largest_difference(read_weights(whole), read_weights(parts)) == 0

    ours, papers = (
        {name: np.shape(value) for name, value in read_weights(folder).items()}
        for folder in (whole, pretrained)
    )
    assert ours == papers
    assert json.loads((whole / "bert_config.json").read_text())["hidden_dropout_prob"] == 0.1


def test_it_keeps_the_weights_of_an_init_checkpoint(quick_flags, pretrained, tmp_path):
    flags = quick_flags | {"init_checkpoint": pretrained, "bert_config_file": None}
    bertkit.run("run_pretraining", **flags, output_dir=tmp_path)
    before, after = read_weights(pretrained), read_weights(tmp_path)
    assert 0 < largest_difference(before, after) < 0.01
    positions = "bert/embeddings/position_embeddings"
    assert not np.array_equal(before[positions], after[positions])


def test_the_second_phase_takes_longer_records(quick_flags, make, tmp_path):
    flags = quick_flags | {"output_dir": tmp_path / "run"}
    bertkit.run("run_pretraining", **flags, stop_at_step=3)
    longer = make("\n\n".join(["the cat is red .\n" * 40] * 8), max_seq_length=128)
    scores = bertkit.run("run_pretraining", **flags | {"input_file": longer, "eval_file": longer})
    assert scores["global_step"] == 6


WORDS = TOKENS[7:31]


def doubled_words(seed):
    """Each word is drawn, then repeated. So only a neighbour tells what a mask hides."""
    rng = random.Random(seed)
    lines = (" ".join(f"{w} {w}" for w in rng.choices(WORDS, k=15)) for _ in range(1000))
    return "\n\n".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{}, {"precision": "bfloat16"}, {"precision": "float16"}, {"objective": "rtl"}],
    ids=str,
)
def test_it_learns_from_neighbours_where_the_papers_recipe_stalls(
    quick_flags, make, tmp_path, changes
):
    train, held_out = (make(doubled_words(n), f"{n}.tfrecord", objective="mlm") for n in (0, 1))
    config = write_config(tmp_path / "c.json", hidden_size=64, initializer_range=0.02)
    flags = quick_flags | {"input_file": train, "eval_file": held_out, "bert_config_file": config}
    flags |= {"num_train_steps": 150, "train_batch_size": 16, "xla": "off"}

    def loss(name, **more):
        scores = bertkit.run("run_pretraining", **flags | more, output_dir=tmp_path / name)
        return scores.get("masked_lm_loss") or scores["lm_loss"]

    by_frequency = math.log(len(WORDS))
    # Read one way, every other word is a new draw.
    assert loss("quick", **changes) < (0.7 if "objective" in changes else 0.5) * by_frequency
    if not changes:
        paper = {"recipe": "paper", "learning_rate": 1e-3, "num_warmup_steps": 15}
        assert loss("paper", **paper, dynamic_masking=True) > 0.8 * by_frequency
