import json
import math

import numpy as np
import pytest

import bertkit
from data.records.shards import Shards
from tasks.pretraining import record_making as pretraining_records
from tests.support import TOKENS, corpus, read_features, refusal, snapshot, write, write_config


@pytest.fixture
def make(toys, tmp_path):
    def records(text, name="out.tfrecord", **flags):
        if text is not None:
            write(tmp_path / "text.txt", text)
        files = {"input_file": tmp_path / "text.txt", "output_file": tmp_path / name}
        defaults = {"vocab_file": toys / "vocab.txt", "max_seq_length": 32, "dupe_factor": 1}
        bertkit.run("create_pretraining_data", **files | defaults | flags)
        return tmp_path / name

    return records


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(pretraining_records, "_LARGEST_BLOCK", 2000)


def contents(folder):
    return [path.read_bytes() for path in sorted(folder.glob("shard-*"))]


def test_a_record_is_a_pair_whose_label_tells_the_truth(make):
    documents = "\n\n\n".join("\n".join([f"{digit} " * 5] * 20) for digit in range(10))
    records = read_features(make(documents))
    for record in records:
        ids = np.array(record["input_ids"])
        count = int(sum(record["masked_lm_weights"]))
        ids[record["masked_lm_positions"][:count]] = record["masked_lm_ids"][:count]
        text = " ".join(TOKENS[index] for index in ids[: sum(record["input_mask"])])
        first, second, _ = (part.split() for part in text.removeprefix("[CLS]").split("[SEP]"))
        assert record["next_sentence_labels"] == [first[0] != second[0]]
        assert sum(record["segment_ids"]) == len(second) + 1
    assert 0.3 < np.mean([record["next_sentence_labels"] for record in records]) < 0.7


def test_shards_depend_on_neither_workers_nor_machines(make, tmp_path, small_blocks):
    make(corpus(60), "one/shard-*", num_workers=1)
    make(None, "two/shard-*", num_workers=2)
    for index in range(2):
        make(None, "machines/shard-*", num_shards=2, shard_index=index)
    assert len(contents(tmp_path / "one")) > 4
    assert (
        contents(tmp_path / "one") == contents(tmp_path / "two") == contents(tmp_path / "machines")
    )


def test_an_interrupted_job_redoes_no_finished_block(make, tmp_path, small_blocks, caplog):
    whole = make(corpus(60), "whole").read_bytes()
    write_shard = Shards.write

    def interrupted(self, number, records):
        if number == 3:
            raise KeyboardInterrupt
        write_shard(self, number, records)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Shards, "write", interrupted)
        make(None, "resumed")
    assert not (tmp_path / "resumed").exists()
    assert make(None, "resumed").read_bytes() == whole
    assert "Kept 3 blocks" in caplog.text


def test_records_are_dealt_over_a_list_of_files_in_turn(make, tmp_path):
    whole = read_features(make(corpus(10)))
    make(None, output_file=[tmp_path / "a", tmp_path / "b"])
    assert (read_features(tmp_path / "a"), read_features(tmp_path / "b")) == (
        whole[::2],
        whole[1::2],
    )


@pytest.mark.parametrize("separator", ["\n", "\n\n"], ids=["one document", "one-line documents"])
def test_a_corpus_unfit_for_pairs_is_explained(make, caplog, separator):
    make(separator.join(["the cat is red ."] * 50))
    assert "random in" in caplog.text and "--objective=mlm" in caplog.text


def test_input_that_is_missing_or_would_be_overwritten_is_refused(toys, tmp_path):
    flags = {"vocab_file": toys / "vocab.txt", "output_file": write(tmp_path / "text.txt", "a")}
    before = snapshot(tmp_path)
    for name, cause in (("*.none", "no file matches"), ("*.txt", "also an input")):
        assert cause in refusal("create_pretraining_data", **flags, input_file=tmp_path / name)
    assert snapshot(tmp_path) == before


def test_both_tasks_are_learned_and_scored_on_held_out_records(make, pretraining_flags, tmp_path):
    scores = bertkit.run(
        "run_pretraining",
        **pretraining_flags | {"num_train_steps": 200, "learning_rate": 2e-3},
        eval_file=make(corpus(20, seed=1)),
        eval_every_steps=100,
        output_dir=tmp_path / "run",
    )
    assert scores["masked_lm_loss"] < math.log(len(TOKENS)) / 2
    entries = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert [entry["step"] for entry in entries if "next_sentence_loss" in entry] == [100, 200]


def test_masked_lm_alone_needs_no_pairs(make, pretraining_flags, tmp_path):
    records = make("\n\n".join(["the cat is red"] * 50), objective="mlm")
    assert len(read_features(records)) == 50
    flags = pretraining_flags | {"input_file": records, "output_dir": tmp_path / "run"}
    assert "--objective=mlm" in refusal("run_pretraining", **flags, objective="mlm_nsp")
    scores = bertkit.run("run_pretraining", **flags, do_eval=True, max_eval_steps=2)
    assert scores.keys() == {"global_step", "loss", "masked_lm_loss", "masked_lm_accuracy"}


def test_records_that_do_not_fit_the_flags_or_the_model_are_refused(pretraining_flags, tmp_path):
    flags = pretraining_flags | {"output_dir": tmp_path / "run"}
    message = refusal("run_pretraining", **flags, max_predictions_per_seq=10)
    assert "--max_predictions_per_seq=10" in message and "written with 5" in message
    small = {"bert_config_file": write_config(tmp_path / "c", vocab_size=10), "vocab_file": None}
    assert "vocab_size is 10" in refusal("run_pretraining", **flags | small)
