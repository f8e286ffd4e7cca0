import collections
import random

import numpy as np
import pytest

from core.errors import InputError
from data.records import record_files
from data.records.dynamic_masking import DynamicMasker
from data.records.masking import Masker
from data.records.record_files import RecordIndex
from data.records.record_format import RecordFormat
from data.records.record_stream import ShuffledRecords
from data.records.shards import write_records
from tests.support import write


def numbered_files(folder, sizes):
    """Record files whose second tokens count up from 0."""
    numbers = iter(range(sum(sizes)))
    files = []
    for index, size in enumerate(sizes):
        tokens = ([4, next(numbers), 5] for _ in range(size))
        records = (RecordFormat(4, 1, True).serialize(ids, 3, [1], [9], False) for ids in tokens)
        write_records([path := str(folder / f"{index}.tfrecord")], records)
        files.append(RecordIndex().open(path))
    return files


def test_masks_follow_the_papers_shares(tokenizer):
    masker, rng, ids = Masker(tokenizer.vocabulary, False), random.Random(0), [4, *[20] * 50, 5]
    fates = []
    for _ in range(1000):
        masked, positions = masker(ids, 10, rng)
        assert len(set(positions)) == 10 and not {0, 51} & set(positions)
        assert np.delete(masked, positions).tolist() == np.delete(ids, positions).tolist()
        fates += [masked[position] for position in positions]
    assert fates.count(tokenizer.vocab["[MASK]"]) / len(fates) == pytest.approx(0.8, abs=0.02)
    assert fates.count(20) / len(fates) == pytest.approx(0.1, abs=0.02)


def test_whole_word_masking_never_divides_a_word(tokenizer):
    ids = [4, *tokenizer.encode("cats " * 10), 5]
    _, positions = Masker(tokenizer.vocabulary, True)(ids, 5, random.Random(0))
    assert len(positions) == 4
    assert [position + 1 for position in positions[::2]] == positions[1::2]


def test_an_epoch_mixes_all_shards_and_holds_each_record_once(tmp_path):
    stream = ShuffledRecords(numbered_files(tmp_path, [300, 1, 299]), seed=3)
    first, second = ([e.token_ids[1] for e in stream.take(range(s, s + 600))] for s in (0, 600))
    assert sorted(first) == sorted(second) == list(range(600))
    assert first != second
    assert 10 < sum(number < 300 for number in first[:50]) < 40


def test_a_late_position_reads_one_window_and_decodes_one_record(tmp_path, monkeypatch):
    files = numbered_files(tmp_path, [20_000, 20_000])
    output_positions, decoded, read = [], [], record_files._read
    monkeypatch.setattr(
        record_files, "_read", lambda *place: output_positions.append(place) or read(*place)
    )
    stream = ShuffledRecords(files, 3, lambda examples, _: decoded.extend(examples))
    assert len(stream.take([900_000 * 256])) == len(decoded) == 1
    assert len(output_positions) <= 128


def test_dynamic_masks_differ_by_epoch_and_hide_the_same_text(toys, tokenizer):
    files = [RecordIndex().open(str(toys / "train.tfrecord"))]

    def texts_and_masks(stream, epoch):
        restored = {}
        for example in stream.take(range(epoch * len(stream), (epoch + 1) * len(stream))):
            real = np.flatnonzero(example.weights[1:]) + 1
            words = example.token_ids.copy()
            words[example.output_positions[real]] = np.asarray(example.targets)[real]
            restored[words.tobytes()] = tuple(example.output_positions[real])
        return restored

    dynamic = ShuffledRecords(files, 1, masker=Masker(tokenizer.vocabulary, False))
    stored = texts_and_masks(ShuffledRecords(files, 1), 0)
    first, second = texts_and_masks(dynamic, 0), texts_and_masks(dynamic, 1)
    assert stored.keys() == first.keys() == second.keys()
    assert np.mean([first[text] != second[text] for text in stored]) > 0.9
    assert texts_and_masks(dynamic, 0) == first


def test_a_saved_index_spares_the_scan(toys, tmp_path, monkeypatch):
    index = RecordIndex(str(tmp_path / "index.json"))
    file = index.open(str(toys / "train.tfrecord"))
    index.save()
    monkeypatch.delattr(record_files, "_scan")
    assert RecordIndex(str(tmp_path / "index.json")).open(file.path) == file


@pytest.mark.parametrize("lost", [1, 30])
def test_a_truncated_file_is_named(toys, tmp_path, lost):
    path = write(tmp_path / "cut.tfrecord", (toys / "train.tfrecord").read_bytes()[:-lost])
    with pytest.raises(InputError, match=r"cut\.tfrecord is cut short"):
        RecordIndex().open(path)


@pytest.mark.parametrize(
    ("direction", "pairs"),
    [("ltr", [(0, 30), (1, 31), (2, 5)]), ("rtl", [(1, 4), (2, 30), (3, 31)])],
)
def test_a_language_model_predicts_each_neighbour_in_the_unmasked_text(direction, pairs):
    layout = RecordFormat(5, 2, True)
    records = layout.parse([layout.serialize([4, 30, 6, 5], 4, [2], [31], True)], "made up")
    [example] = records.next_words(direction)
    assert example.token_ids.tolist() == [4, 30, 31, 5]
    assert list(zip(example.output_positions, example.targets, strict=True))[1:4] == pairs
    assert example.weights.tolist() == [0, 1, 1, 1, 0]


def masked_afresh(masker, ids, rate, positions):
    layout = RecordFormat(len(ids) + 3, 2, True)
    record = layout.serialize(ids, 3, [1], [ids[1]], True)
    records = layout.parse([record] * len(positions), "made up")
    return DynamicMasker(masker, 1, rate)(records, np.array(positions))


@pytest.mark.parametrize("shares", [(80, 10, 10), (0, 20, 80), (100, 0, 0)])
def test_fresh_masks_fall_evenly_on_the_words_and_in_the_shares_asked(tokenizer, shares):
    ids = [4, *[20] * 24, 5, *[20] * 23, 5]
    records = masked_afresh(Masker(tokenizer.vocabulary, False, shares), ids, 0.2, range(2000))
    assert (records.weights == 1).all() and (records.targets == [1, *[20] * 10]).all()
    assert (records.words()[:, :50] == ids).all()
    times = np.bincount(records.output_positions[:, 1:].ravel(), minlength=53)
    assert not times[[0, 25, 49, 50, 51, 52]].any()
    assert times[times > 0] == pytest.approx([20_000 / 47] * 47, rel=0.2)
    fates = np.take_along_axis(records.token_ids, records.output_positions[:, 1:], axis=1)
    assert [100 * np.mean(fates == each) for each in (6, 20)] == pytest.approx(shares[:2], abs=2)


def test_fresh_masks_take_whole_words_as_the_originals_do(tokenizer):
    masker = Masker(tokenizer.vocabulary, True)
    cat, ending = tokenizer.encode("cats")
    ids = [4, cat, ending, ending, cat, cat, ending, 5, cat, ending, cat, 5]
    records = masked_afresh(masker, ids, 4 / 12, range(3000))
    ours = collections.Counter(tuple(e.output_positions[e.weights > 0][1:]) for e in records)
    rng = random.Random(0)
    originals = collections.Counter(tuple(masker(ids, 4, rng)[1]) for _ in range(3000))
    assert dict(ours) == pytest.approx(dict(originals), abs=90)


def test_fresh_masks_depend_on_the_position_alone(tokenizer):
    masker, ids = Masker(tokenizer.vocabulary, False), [4, *range(10, 30), 5]
    among_others, alone = (masked_afresh(masker, ids, 0.3, at) for at in ([5, 9, 2**40], [9]))
    assert (among_others.token_ids == alone.token_ids).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("shares", [(100, 0, 0), (80, 0, 20), (0, 20, 80), (0, 100, 0)])
def test_the_mask_shares_are_as_asked(tokenizer, shares):
    masked, _ = Masker(tokenizer.vocabulary, False, shares)([20] * 4000, 4000, random.Random(0))
    counts = collections.Counter({6: 0, 20: 1}.get(token, 2) for token in masked)
    assert [counts[kind] / 40 for kind in range(3)] == pytest.approx(shares, abs=2.5)
