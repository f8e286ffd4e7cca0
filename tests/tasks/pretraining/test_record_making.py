import numpy as np
import pytest

from core.errors import InputError
from data.records.shards import Shards
from tasks.pretraining import record_making
from tests.support import TOKENS, corpus, read_features, refusal, snapshot, write


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(record_making, "_MAX_BLOCK_SIZE", 2000)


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


def test_the_mask_shares_reach_the_records(make):
    records = read_features(make(corpus(10), mask_shares="0,100,0"))
    assert records and not any(TOKENS.index("[MASK]") in each["input_ids"] for each in records)
    with pytest.raises(InputError, match="add up"):
        make(None, mask_shares=80)
