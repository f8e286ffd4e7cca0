"""Few requests to a bucket. ram://, TensorFlow's file system in memory, stands in for one."""

import json
import threading
from pathlib import Path

import tensorflow as tf

from core import filesystem
from core.files import new_folder
from data.records import record_files, record_stream
from data.records.record_files import RecordIndex
from data.records.record_stream import ShuffledRecords
from tests.data.test_records import numbered_files
from tests.support import write
from training import metrics_log


def test_records_come_in_the_same_order_and_a_window_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(record_stream, "_BLOCKS_IN_A_WINDOW", 2)
    [local] = numbered_files(tmp_path, [6 * 128])
    with filesystem.opened("ram://ahead/records", "wb") as file:
        file.write(Path(local.path).read_bytes())
    stream = ShuffledRecords([RecordIndex().open("ram://ahead/records")], 3)
    expected = [each.token_ids[1] for each in ShuffledRecords([local], 3).take(range(1000))]

    # Passed only if two windows' blocks are asked for at once.
    together, read = threading.Barrier(4, timeout=60), record_files._read
    monkeypatch.setattr(record_files, "_read", lambda *place: (together.wait(), read(*place))[1])
    found = stream.take([0])
    monkeypatch.setattr(record_files, "_read", read)
    assert [each.token_ids[1] for each in found + stream.take(range(1, 1000))] == expected


def test_figures_are_uploaded_twice_a_minute_and_none_is_lost(monkeypatch):
    def steps():
        lines = tf.io.gfile.GFile("ram://figures/metrics.jsonl").read().splitlines()
        return [json.loads(line)["step"] for line in lines]

    clock = [0.0]
    monkeypatch.setattr(metrics_log.time, "monotonic", lambda: clock[0])
    filesystem.makedirs("ram://figures")
    log = metrics_log.MetricsLog("ram://figures", first_step=0)
    for step in range(1, 6):
        clock[0] += 10
        log.write(step, {"loss": 1 / step})
    assert steps() == [1, 2, 3]
    log.flush()
    assert steps() == [1, 2, 3, 4, 5]


def test_an_export_appears_late_and_its_graph_last(monkeypatch):
    arrived, rename = [], filesystem.rename
    monkeypatch.setattr(filesystem, "rename", lambda a, b: (arrived.append(b), rename(a, b)))
    with new_folder("ram://served/1") as folder:
        for name in ("saved_model.pb", "variables/variables.index"):
            write(Path(folder, name), name)
        assert not filesystem.exists("ram://served/1")
    assert arrived == ["ram://served/1/variables/variables.index", "ram://served/1/saved_model.pb"]


def test_a_folders_name_has_no_slash_as_gcs_gives_it(monkeypatch):
    monkeypatch.setattr(tf.io.gfile, "listdir", lambda _: ["..partial/", "vocab.txt"])
    assert filesystem.listdir("ram://any") == ["..partial", "vocab.txt"]
