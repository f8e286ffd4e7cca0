import json
import random
import re

import pytest

import bertkit
from inference.error_analysis import ClassCounts
from model_io.metadata import ModelMetadata
from tasks.tagging import HEAD
from tasks.tagging.chunks import find_chunks
from tasks.tagging.outputs import count_chunks
from tests.support import NAMES, PLACES, python, tagged, write
from tests.tasks import fakes

LABELS = ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")
TAGS = dict.fromkeys(NAMES, "B-PER") | dict.fromkeys([*PLACES, "new"], "B-LOC") | {"york": "I-LOC"}


def by_word(pieces, read):
    return [9 * (label == TAGS.get(pieces[read], "O")) for label in LABELS]


def by_capital(pieces, read):
    """The logits of PROPN and WORD."""
    return [pieces[read] in TAGS, 0.5]


def f1(gold, guess):
    sides = (list(map(find_chunks, side)) for side in (gold, guess))
    return ClassCounts.total(count_chunks(*sides).values()).f1


def test_half_an_entity_scores_nothing():
    assert f1([["B-L", "I-L"]], [["B-L", "O"]]) == 0


@pytest.mark.slow
def test_f1_equals_seqevals_port_of_conlleval_on_random_tags(peers):
    rng, tags = random.Random(0), ["O", "O", *(f"{p}-{t}" for p in "BIES" for t in "XY")]
    gold = [rng.choices(tags, k=8) for _ in range(300)]
    guess = [[rng.choice([tag, tag, rng.choice(tags)]) for tag in each] for each in gold]
    program = "import json, sys, seqeval.metrics as m; print(m.f1_score(*json.loads(sys.argv[1])))"
    expected = float(python(program, json.dumps([gold, guess]), interpreter=peers))
    assert f1(gold, guess) == pytest.approx(expected)


def test_entities_are_reported_by_type_and_a_column_is_added(run, tmp_path):
    path = write(tmp_path / "file.txt", tagged(41))
    task = run.read(train_file=path, eval_file=path, predict_file=path, do_predict=True)
    assert task.labels == LABELS
    scores = run.report(task, by_word)
    assert scores["eval_f1"] == scores["test_f1"] == 1 and scores["eval_loss"] < 0.01
    assert re.search(r"^LOC .* 41\nPER .* 41$", run.written("eval_report.txt"), re.M)
    assert run.written("test_predictions.txt") == re.sub(r"( \S+)\n", r"\1\1\n", tagged(41))


def test_an_entity_at_the_end_of_a_long_sentence_counts(run, tmp_path):
    path = write(tmp_path / "dev.txt", "the\tO\ncat\tO\n" * 30 + "anna\tS-PER\n")
    task = run.read(ModelMetadata(labels=LABELS), eval_file=path, do_eval=True, max_seq_length=16)
    assert run.report(task, by_word)["eval_recall"] == 1
    assert run.written("eval_predictions.txt").endswith("anna\tS-PER\tS-PER\n")


def test_words_alone_are_tagged_in_the_scheme_of_training(run, tmp_path):
    metadata = ModelMetadata(labels=LABELS, input_settings={"tag_scheme": "BIOES"})
    task = run.read(
        metadata, predict_file=write(tmp_path / "new", "in\nnew\nyork\n"), do_predict=True
    )
    assert run.report(task, by_word) == {"global_step": 0}
    assert run.written("test_predictions.txt") == "in O\nnew B-LOC\nyork E-LOC\n"


def test_plain_tags_in_a_data_dir_are_scored_by_accuracy(run, tmp_path):
    for name in ("train.txt", "valid.txt", "test.txt"):
        write(tmp_path / name, re.sub(r"[BI]-\w+", "PROPN", tagged(10)).replace(" O", " WORD"))
    task = run.read(data_dir=tmp_path, document_context=True, do_eval=True, do_predict=True)
    assert all(len(each) > 2 * len(each.output_positions) for each in task.train.examples)
    assert len(task.dev[0].examples) < len(task.train.examples) == 10
    scores = run.report(task, by_capital)
    assert scores[task.main_metric] == scores["eval_accuracy"] == 1 and "eval_f1" not in scores


@pytest.mark.parametrize("size", [1, 2, 5])
def test_only_a_parts_sentences_count_as_seen_though_long_ones_have_several_windows(
    run, tmp_path, size
):
    content = "\n".join(f"{name} B-PER\n" * 9 + f"{name} O\n" for name in NAMES)
    path = write(tmp_path / "train", content)
    part = run.read(train_file=path, eval_file=path, max_seq_length=6).train.part(size)
    names = {fakes.TOKENS[each.token_ids[1]] for each in part.examples}
    assert sorted(each.texts[0].split()[0] for each in part.sources) == sorted(names)


@pytest.mark.parametrize(
    ("train", "dev", "cause"),
    [
        ("a O\nb B-LOC\n", "a O\nb B-ORG\n", "dev, line 2: the tag 'B-ORG'"),
        ("a B-LOC\nb I-LOC\nc LOC\n", "", "train, line 3: the tag 'LOC'"),
        ("a O\nb O\n", "", "every word has the tag O"),
        ("a\nb\n", "", "no column of tags"),
        ("\n", "", "holds no words"),
    ],
)
def test_tags_that_cannot_be_learned_or_scored_are_placed(run, tmp_path, train, dev, cause):
    with pytest.raises(bertkit.InputError, match=cause):
        run.read(
            train_file=write(tmp_path / "train", train), eval_file=write(tmp_path / "dev", dev)
        )


def test_entities_have_their_place_in_the_raw_text():
    tagger = fakes.predictor(HEAD, by_word, labels=LABELS)
    found, none = tagger.predict(["the  Ánnas saw New  York", ""])
    assert [(e.label, e.text, e.start, e.end) for e in found] == [
        ("PER", "Ánnas", 5, 10),
        ("LOC", "New  York", 15, 24),
    ]
    assert none == [] and tagger.labels == LABELS


def test_with_plain_tags_each_word_is_a_result():
    found = fakes.predictor(HEAD, by_capital, labels=("PROPN", "WORD")).predict("in Oslo")
    assert [(each.text, each.label) for each in found] == [("in", "WORD"), ("Oslo", "PROPN")]
