import json
import random
import re

import pytest

import bertkit
from runtime.evaluation import read_results
from tasks.common.tally import total
from tasks.tagging.metrics import tally_by_type
from tests.support import python, refusal, tagged, write


def f1(gold, guess):
    return total(tally_by_type(gold, guess, entities=True).values()).scores()["f1"]


def test_it_learns_and_adds_a_column_to_the_file(trained, toys):
    run = trained("run_ner")
    assert read_results(run / "eval_results.txt")["eval_f1"] > 0.95
    assert re.search(r"^LOC .* 41\nPER .* 41$", (run / "eval_report.txt").read_text(), re.M)
    written = (run / "test_predictions.txt").read_text()
    assert re.sub(r" \S+$", "", written, flags=re.M) == (toys / "dev.txt").read_text()
    assert bertkit.load(run).labels == ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")


def test_an_entity_at_the_end_of_a_long_sentence_counts(trained, tmp_path):
    path = write(tmp_path / "dev.txt", "the\tO\ncat\tO\n" * 30 + "anna\tS-PER\n")
    flags = {"init_checkpoint": trained("run_ner"), "eval_file": path, "output_dir": tmp_path}
    assert bertkit.run("run_ner", **flags, do_eval=True)["eval_recall"] == 1
    assert (tmp_path / "eval_predictions.txt").read_text().endswith("anna\tS-PER\tS-PER\n")


def test_plain_tags_in_a_data_dir_are_scored_by_accuracy(task_flags, tmp_path):
    for name, count in (("train.txt", 320), ("valid.txt", 10), ("test.txt", 10)):
        write(tmp_path / name, re.sub(r"[BI]-\w+", "PROPN", tagged(count)).replace(" O", " WORD"))
    flags = {k: v for k, v in task_flags["run_ner"].items() if not k.endswith("_file")}
    scores = bertkit.run(
        "run_ner", **flags, data_dir=tmp_path, document_context=True, output_dir=tmp_path / "run"
    )
    assert scores["eval_accuracy"] > 0.95 and "eval_f1" not in scores


def test_a_dev_tag_that_training_lacks_is_placed(task_flags, tmp_path):
    flags = task_flags["run_ner"] | {"eval_file": write(tmp_path / "dev.txt", "a O\nb B-ORG\n")}
    assert "line 2: the tag 'B-ORG'" in refusal("run_ner", **flags, output_dir=tmp_path / "run")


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
