"""Records made on Apache Beam. Only its local runner is used."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

import bertkit
from core import filesystem
from core.errors import InputError
from core.files import fingerprint_of_items, locked
from core.flags import parse
from data.records import on_beam
from data.records import shards as shard_files
from tasks.pretraining import record_making
from tasks.pretraining.options import RecordOptions
from tests.support import TOKENS, corpus, refusal, write

COMMAND = "create_pretraining_data"
PROCESSES = "runner=DirectRunner,direct_running_mode=multi_processing,direct_num_workers="


@pytest.fixture
def flags(tmp_path, monkeypatch):
    monkeypatch.setattr(record_making, "_MAX_BLOCK_SIZE", 2000)
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "vocab.txt", "\n".join(TOKENS))
    for seed in range(2):
        write(tmp_path / f"text-{seed}.txt", corpus(50, seed))
    files = {"input_file": "text-*.txt", "vocab_file": "vocab.txt", "output_file": "out/shard-*"}
    return files | {"max_seq_length": 32, "dupe_factor": 2}


def beam_flags(text, *more):
    files = ["--input_file=a", "--output_file=b-*", "--vocab_file=c"]
    return parse(RecordOptions, [*files, f"--beam_pipeline_options={text}", *more]).beam_flags()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "text",
    [
        "runner=DirectRunner,streaming,labels=a=b",
        " runner = DirectRunner, --streaming, labels=a=b,",
        "--runner=DirectRunner --streaming --labels=a=b",
    ],
)
def test_options_are_read_as_people_type_them(text):
    assert beam_flags(text) == ["--runner=DirectRunner", "--streaming", "--labels=a=b"]


def test_a_quoted_option_keeps_its_commas():
    assert beam_flags('"experiments=a,b",streaming') == ["--experiments=a,b", "--streaming"]


@pytest.mark.parametrize("text", ["=4", "runner=", "runner DirectRunner", "runner:Direct", "--"])
def test_a_malformed_option_is_named(text):
    with pytest.raises(InputError, match=f"'{text}' is not name=value"):
        beam_flags(f"streaming,{text}")


@pytest.mark.parametrize("flag", ["--num_workers=2", "--num_shards=2"])
def test_other_ways_to_spread_the_work_are_refused(flag):
    with pytest.raises(InputError, match="Beam spreads the work"):
        beam_flags("runner=DirectRunner", flag)


def test_without_beam_the_extra_is_named(flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    assert "extra `beam`" in refusal(COMMAND, **flags, beam_pipeline_options="runner=DirectRunner")


def test_a_job_is_described_by_the_releases_names_and_no_flag_is_forgotten(flags, tmp_path):
    bertkit.run(COMMAND, **flags, num_workers=1)
    stored = json.loads((tmp_path / "out/.shard-_.job-0").read_text()).keys()
    assert stored == {
        *("do_lower_case", "do_whole_word_mask", "dupe_factor", "encoding", "mask_shares"),
        *("masked_lm_prob", "max_predictions_per_seq", "max_seq_length", "num_shards"),
        *("objective", "random_seed", "shard_index", "short_seq_prob", "text", "vocabulary"),
    }
    assert RecordOptions.specs().keys() - stored == {
        *("input_file", "output_file", "vocab_file", "num_workers", "sheet"),
        "beam_pipeline_options",
    }


def test_a_job_knows_its_text_by_content_and_one_of_0_1_goes_on(flags, tmp_path, caplog):
    flags |= {"input_file": "text-0.txt", "num_workers": 1}
    text, job_file = tmp_path / "text-0.txt", tmp_path / "out/.shard-_.job-0"
    bertkit.run(COMMAND, **flags)
    old = {"text": fingerprint_of_items([filesystem.size_and_time(str(text))])}
    write(job_file, json.dumps(json.loads(job_file.read_text()) | old))
    for _ in range(2):
        caplog.clear()
        bertkit.run(COMMAND, **flags)
        assert "Wrote 0 records" in caplog.text
        os.utime(text, (0, 0))
    with locked(str(job_file)):
        assert "in use by another run" in refusal(COMMAND, **flags)
    write(text, text.read_text().replace("cat", "dog"))
    os.utime(text, (0, 0))
    assert "made from other text" in refusal(COMMAND, **flags)


def test_ctrl_c_cancels_a_cluster_s_job():
    def interrupted():
        raise KeyboardInterrupt

    calls = []
    job = SimpleNamespace(wait_until_finish=interrupted, cancel=lambda: calls.append("cancel"))
    with pytest.raises(KeyboardInterrupt):
        on_beam._run(SimpleNamespace(run=lambda: job))
    assert calls == ["cancel"]


@pytest.mark.slow
class TestOnTheLocalRunner:
    @pytest.fixture(autouse=True)
    def _needs_beam(self):
        pytest.importorskip("apache_beam")

    def test_it_makes_the_local_runs_bytes_and_opens_no_port(
        self, flags, tmp_path, caplog, monkeypatch
    ):
        monkeypatch.setattr("grpc.server", lambda *_, **__: pytest.fail("a port was opened"))
        bertkit.run(COMMAND, **flags | {"output_file": "local/a,local/b,local/c"}, num_workers=1)
        flags |= {"output_file": "beam/a,beam/b,beam/c"}
        bertkit.run(COMMAND, **flags, beam_pipeline_options=f"{PROCESSES}2")
        assert contents(tmp_path / "beam") == contents(tmp_path / "local")
        here, on_beam = (line for line in caplog.messages if line.startswith("Wrote "))
        assert on_beam == here.replace("local/", "beam/")

    def test_it_goes_on_from_a_local_job(self, flags, tmp_path, caplog):
        bertkit.run(COMMAND, **flags, num_workers=1)
        whole = contents(tmp_path / "out")
        shards = sorted(tmp_path.glob("out/shard-*"))
        assert len(shards) > 10  # So that the order of their numbers is not that of text.
        for shard in shards[3:]:
            shard.unlink()
        bertkit.run(COMMAND, **flags, beam_pipeline_options="runner=DirectRunner")
        assert contents(tmp_path / "out") == whole
        assert "Kept 3 blocks" in caplog.text

    def test_a_block_that_is_tried_again_is_counted(self, flags, tmp_path, caplog, monkeypatch):
        bertkit.run(COMMAND, **flags, num_workers=1)
        leftover = write(tmp_path / "out/.shard-00999.0123abcd.partial", "")
        # As if a first try had written each shard after the job began.
        monkeypatch.setattr(shard_files.Shards, "existing", lambda _: set())
        bertkit.run(COMMAND, **flags, beam_pipeline_options="runner=DirectRunner")
        first, again = (line for line in caplog.messages if line.startswith("Wrote "))
        assert again == first and not os.path.exists(leftover)

    def test_a_workers_complaint_is_the_local_runs(self, flags, tmp_path, caplog):
        write(tmp_path / "text-2.txt", "%PDF-1.7")
        message = refusal(COMMAND, **flags, beam_pipeline_options="runner=DirectRunner")
        assert "text-2.txt is a PDF" in message
        assert "Traceback" not in caplog.text
        assert list(contents(tmp_path / "out")) == [".shard-_.job-0"]
        assert message == f"{tmp_path}/{refusal(COMMAND, **flags, num_workers=1)}"

    def test_a_shard_that_cannot_be_written_is_explained(self, flags, monkeypatch):
        def on_a_full_disk(paths, records):
            raise InputError("cannot write it: No space left on device")

        monkeypatch.setattr(shard_files, "write_records", on_a_full_disk)
        message = refusal(COMMAND, **flags, beam_pipeline_options="runner=DirectRunner")
        assert "No space left" in message and "Finished blocks are kept" in message

    def test_a_corpus_without_text_is_refused(self, flags, tmp_path):
        flags |= {"input_file": write(tmp_path / "blank.txt", "\n\n")}
        assert "holds no text" in refusal(COMMAND, **flags, beam_pipeline_options="runner=direct")

    @pytest.mark.parametrize(
        ("options", "cause"),
        [
            ("runner=Drect", "Valid values are"),
            ("runner=PortableRunner", "cannot import a clone"),
            ("runer=DirectRunner", "has no option runer"),
            ("direct_num_workers=many", "invalid int value: 'many'"),
        ],
    )
    def test_options_that_beam_cannot_use_are_named(self, flags, options, cause):
        assert cause in refusal(COMMAND, **flags, beam_pipeline_options=options)
