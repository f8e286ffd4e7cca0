import concurrent.futures
import functools

import numpy as np
import pytest

import bertkit
from model_io.task_spec import NO_HEAD
from tests.support import reviews
from tests.tasks import fakes


@pytest.fixture(scope="module")
def loaded(trained):
    return functools.cache(lambda script: bertkit.load(trained(script)))


def test_a_classifier_gives_what_the_script_wrote_in_order(loaded, trained):
    results = loaded("run_classifier").predict(text for text, _ in reviews(41, seed=1))
    written = np.loadtxt(trained("run_classifier") / "test_results.tsv")
    np.testing.assert_allclose([list(r.scores.values()) for r in results], written, atol=1e-5)
    assert all(result.score == result.scores[result.label] >= 0.5 for result in results)


def test_threads_get_their_own_answers_and_no_length_is_traced_again(loaded):
    classifier = loaded("run_classifier")
    texts = [text for text, _ in reviews(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        scores = [result.score for result in pool.map(classifier.predict, texts)]
    assert scores == pytest.approx([result.score for result in classifier.predict(texts)], abs=1e-5)
    graphs = classifier._backend._outputs._graphs
    assert [graphs[xla].experimental_get_tracing_count() for xla in (False, True)] == [1, 0]


@pytest.mark.parametrize("pooling", ["mean", "max", "cls"])
def test_embeddings_pool_the_last_layer(loaded, trained, tokenizer, pooling):
    ids = tokenizer.convert_tokens_to_ids(["[CLS]", "a", "cat", "[SEP]"])
    encoder = bertkit.load_encoder(trained("run_ner"))
    hidden = np.array(encoder({"input_ids": np.array([ids])})["sequence_output"][0])
    expected = {"mean": hidden.mean(0), "max": hidden.max(0), "cls": hidden[0]}[pooling]
    vectors = loaded("run_ner").embed(["the dog is red", "a cat"], pooling=pooling)
    np.testing.assert_allclose(vectors[1], expected, atol=1e-5)
    assert loaded("run_ner").embed([]).shape == (0, 32)


@pytest.mark.parametrize("texts", [["a", None], [float("nan")], 5, [("a", "b", "c")], {"a": 1}])
def test_what_is_not_text_is_refused(texts):
    with pytest.raises(bertkit.InputError, match="texts"):
        fakes.predictor(NO_HEAD, lambda *_: [0]).embed(texts)


def test_one_text_gives_one_vector_and_a_pooling_must_be_known(tokenizer):
    embedder = fakes.predictor(NO_HEAD, lambda *_: [0])
    assert embedder.embed("cat", "max").tolist() == [tokenizer.vocab["cat"]] * 32
    with pytest.raises(bertkit.InputError, match="pooling must be one of"):
        embedder.embed("cat", "sum")


def test_a_length_past_the_positions_is_refused():
    with pytest.raises(bertkit.InputError, match="128 positions"):
        fakes.predictor(NO_HEAD, lambda *_: [0], max_seq_length=129)
