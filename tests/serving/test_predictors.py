import concurrent.futures
import functools

import numpy as np
import pytest

import bertkit
from tests.support import reviews


@pytest.fixture(scope="module")
def loaded(trained):
    return functools.cache(lambda script: bertkit.load(trained(script)))


def test_a_classifier_gives_what_the_script_wrote_in_order(loaded, trained):
    results = loaded("run_classifier").predict(text for text, _ in reviews(41, seed=1))
    written = np.loadtxt(trained("run_classifier") / "test_results.tsv")
    np.testing.assert_allclose([list(r.scores.values()) for r in results], written, atol=1e-5)
    assert all(result.score == result.scores[result.label] >= 0.5 for result in results)


def test_one_text_none_and_both_ways_to_give_pairs(loaded):
    classifier = loaded("run_classifier")
    assert isinstance(classifier, bertkit.TextClassifier)
    assert classifier.predict("a good cat").label == "positive"
    assert classifier.predict([]) == []
    assert classifier.predict([("a cat", "bad")]) == classifier.predict(["a cat"], ["bad"])


@pytest.mark.parametrize("texts", [["a", None], [float("nan")], 5, [("a", "b", "c")], {"a": 1}])
def test_what_is_not_text_is_refused(loaded, texts):
    with pytest.raises(bertkit.InputError, match="texts"):
        loaded("run_classifier").predict(texts)


def test_threads_get_their_own_answers_and_no_length_is_traced_again(loaded):
    classifier = loaded("run_classifier")
    texts = [text for text, _ in reviews(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        scores = [result.score for result in pool.map(classifier.predict, texts)]
    assert scores == pytest.approx([result.score for result in classifier.predict(texts)], abs=1e-5)
    graphs = classifier._inference._graphs
    assert [graphs[xla].experimental_get_tracing_count() for xla in (False, True)] == [1, 0]


def test_an_answer_is_found_far_into_a_context(loaded):
    context = "the cat saw a dog " * 200 + "Óslo the cat"
    answer, nothing = loaded("run_squad").predict("Where?", [context, ""])
    assert (answer.text, context[answer.start : answer.end]) == ("Óslo", "Óslo")
    assert 0 < answer.score <= 1 and nothing.text == ""


def test_entities_have_their_place_in_the_raw_text(loaded):
    found, none = loaded("run_ner").predict(["the  Ánna saw New  York", ""])
    assert [(e.label, e.text, e.start, e.end) for e in found] == [
        ("PER", "Ánna", 5, 9),
        ("LOC", "New  York", 14, 23),
    ]
    assert none == []


def test_the_best_choice_is_picked_from_any_number(loaded):
    choices = [["the cat bad", "the dog good"], ["the fox good", *["the cat bad"] * 4]]
    picked = loaded("run_swag").predict(["a film", "a song"], choices)
    assert [(each.index, len(each.scores)) for each in picked] == [(1, 2), (0, 5)]


def test_each_mask_is_filled_however_long_the_text(loaded):
    filler = loaded("run_pretraining")
    guesses = filler.fill_mask("the [MASK] is " + "very " * 300 + "[MASK]", top_k=3)
    assert [guess.mask for guess in guesses] == [0, 0, 0, 1, 1, 1]
    assert guesses[0].score >= guesses[1].score >= guesses[2].score > 0
    with pytest.raises(bertkit.InputError, match=r"no \[MASK\]"):
        filler.fill_mask("the cat")
    with pytest.raises(bertkit.InputError, match="not fine-tuned"):
        filler.predict("the cat")


def test_the_released_tiny_fills_in_a_plain_word(released_tiny):
    guesses = bertkit.load(released_tiny).fill_mask("She is one [MASK] the best.")
    assert guesses[0].token == "of"


@pytest.mark.parametrize("pooling", ["mean", "max", "cls"])
def test_embeddings_pool_the_last_layer(loaded, trained, tokenizer, pooling):
    ids = tokenizer.convert_tokens_to_ids(["[CLS]", "a", "cat", "[SEP]"])
    encoder = bertkit.load_encoder(trained("run_ner"))
    hidden = np.array(encoder({"input_ids": np.array([ids])})["sequence_output"][0])
    expected = {"mean": hidden.mean(0), "max": hidden.max(0), "cls": hidden[0]}[pooling]
    vectors = loaded("run_ner").embed(["the dog is red", "a cat"], pooling=pooling)
    np.testing.assert_allclose(vectors[1], expected, atol=1e-5)
    assert loaded("run_ner").embed([]).shape == (0, 32)
