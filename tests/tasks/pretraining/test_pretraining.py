import itertools
import json
import math

import numpy as np
import pytest

import bertkit
from data.batches.examples import Example
from tasks.pretraining import HEAD
from tasks.pretraining import run as pretraining
from tasks.pretraining.run import RecordSplit
from tests.support import NOUNS, TOKENS, read_features, refusal, write_config
from tests.tasks import fakes


def four_topics(num_documents):
    """A quarter of the random second sentences keep the topic, so the best accuracy is near 0.88.

    A guess that ignores the text gets about 0.55.
    """
    documents = ["\n".join([f"{noun} " * 2] * 48) for noun in NOUNS[:4] * (num_documents // 4)]
    return "\n\n".join(documents)


def test_both_tasks_are_learned_and_scored_on_held_out_records(make, pretraining_flags, tmp_path):
    shape = {"max_seq_length": 16, "max_predictions_per_seq": 2}
    held_out = make(four_topics(40), "held_out", **shape, random_seed=1)
    flags = {"input_file": make(four_topics(200), **shape), "eval_file": held_out}
    flags |= {"num_train_steps": 200, "train_batch_size": 32, "learning_rate": 3e-3}
    flags |= {"eval_every_steps": 100, "output_dir": tmp_path / "run"}
    scores = bertkit.run("run_pretraining", **pretraining_flags | flags)
    random_share = np.mean([each["next_sentence_labels"] for each in read_features(held_out)])
    assert scores["next_sentence_accuracy"] > max(random_share, 1 - random_share) + 0.15
    assert scores["next_sentence_loss"] < 0.8 * math.log(2)
    assert scores["masked_lm_accuracy"] > 0.9
    entries = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert [entry["step"] for entry in entries if "next_sentence_loss" in entry] == [100, 200]


def test_masked_lm_alone_needs_no_pairs(make, pretraining_flags, tmp_path):
    records = make("\n\n".join(["the cat is red"] * 50), objective="mlm")
    assert len(read_features(records)) == 50
    flags = pretraining_flags | {"input_file": records, "output_dir": tmp_path / "run"}
    assert "--objective=mlm" in refusal("run_pretraining", **flags, objective="mlm_nsp")
    scores = bertkit.run("run_pretraining", **flags, do_eval=True, max_eval_steps=2)
    assert scores.keys() - {"rows_in_training"} == {
        "global_step",
        "loss",
        "masked_lm_loss",
        "masked_lm_accuracy",
    }


def test_records_that_do_not_fit_the_flags_or_the_model_are_refused(pretraining_flags, tmp_path):
    flags = pretraining_flags | {"output_dir": tmp_path / "run"}
    message = refusal("run_pretraining", **flags, max_predictions_per_seq=10)
    assert "--max_predictions_per_seq=10" in message and "written with 5" in message
    small = {"bert_config_file": write_config(tmp_path / "c", vocab_size=10), "vocab_file": None}
    assert "vocab_size is 10" in refusal("run_pretraining", **flags | small)


def test_the_mask_shares_reach_dynamic_masks(pretraining_flags, tmp_path, monkeypatch):
    def share_masked(job):
        job.prepare()
        examples = job.plan.stream.take(range(200))
        read = [e.token_ids[e.output_positions[1:][e.weights[1:] > 0]] for e in examples]
        return {"masked": np.mean(np.concatenate(read) == TOKENS.index("[MASK]"))}

    monkeypatch.setattr(pretraining, "run_job", share_masked)
    flags = pretraining_flags | {"output_dir": tmp_path}
    assert "--dynamic" in refusal("run_pretraining", **flags, mask_shares="0,0,100")
    for shares, expected in (("80,10,10", 0.8), ("0/100/0", 0)):
        found = bertkit.run("run_pretraining", **flags, dynamic_masking=True, mask_shares=shares)
        assert found["masked"] == pytest.approx(expected, abs=0.05)


def test_scores_are_over_targets_and_the_loss_is_over_batches():
    weights = [[1, 1, 0], [1, 1, 1]]
    examples = [Example(np.zeros(4), np.zeros(4), np.arange(3), [0] * 3, each) for each in weights]
    # For the pair and for two masks: the loss, and whether the guess was right.
    outputs = np.array([[[0.5, 1], [1, 1], [99, 1]], [[1.5, 0], [2, 1], [6, 0]]])
    split = RecordSplit(examples, 1, "mlm_nsp")
    assert split.score(split.results(outputs, None)) == pytest.approx(
        {
            "masked_lm_loss": 3,
            "masked_lm_accuracy": 2 / 3,
            "next_sentence_loss": 1,
            "next_sentence_accuracy": 0.5,
            "loss": (1 + 4) / 2 + 1,
        }
    )


def test_a_texts_copies_under_other_masks_do_not_narrow_the_intervals():
    def interval(copies):
        examples, outputs = [], []
        for number, place in itertools.product(range(60), range(1, copies + 1)):
            tokens = np.full(6, 10 + number)
            tokens[place] = 4
            examples.append(
                Example(tokens, tokens * 0, np.array([0, place]), [0, 10 + number], [1, 1])
            )
            outputs.append(np.array([[0, 0], [1 + number % 3, 0]]))
        split = RecordSplit(examples, 8, "mlm")
        estimates = split.estimates(split.results(outputs, None), [True] * len(examples))
        return estimates["masked_lm_loss"].interval()

    low, high = interval(1)
    assert 1.7 < low < 1.9 and 2.1 < high < 2.3
    assert interval(4) == pytest.approx((low, high))


def repeating(pieces, read):
    """Guesses the word before."""
    return [9 * (token == pieces[read - 1]) for token in TOKENS]


@pytest.mark.parametrize("distance", [1, 300])
def test_each_mask_is_filled_however_long_the_text(distance):
    text = "cat [MASK] " + "very " * distance + "dog [MASK]"
    guesses = fakes.predictor(HEAD, repeating).fill_mask(text, top_k=3)
    assert [guess.mask for guess in guesses] == [0, 0, 0, 1, 1, 1]
    assert [guess.token for guess in guesses[::3]] == ["cat", "dog"]
    assert guesses[0].score > 0.9 > guesses[1].score >= guesses[2].score > 0


def test_a_mask_filler_says_what_it_cannot_do():
    filler = fakes.predictor(HEAD, repeating)
    with pytest.raises(bertkit.InputError, match=r"no \[MASK\]"):
        filler.fill_mask("the cat")
    with pytest.raises(bertkit.InputError, match="top_k"):
        filler.fill_mask("the [MASK]", top_k=0)
    with pytest.raises(bertkit.InputError, match="not fine-tuned"):
        filler.predict("the cat")


def test_the_released_tiny_fills_in_a_plain_word(released_tiny):
    guesses = bertkit.load(released_tiny).fill_mask("She is one [MASK] the best.")
    assert guesses[0].token == "of"
