"""A label or a text must not steer the terminal that shows a message or a report."""

import json
import logging

import pytest

import bertkit
from core.errors import InputError, listing, log
from reporting.text_tables import format_table, markdown, publish
from tasks.classification import own_data
from tasks.classification.options import ClassifierOptions
from tasks.tagging import run as tagger
from tasks.tagging.options import NerOptions
from tests.support import write, write_table
from tests.tasks import fakes

RAW, SPELLED = "x\x1b[2J\x07\x9b\u202e", r"x\x1b[2J\x07\x9b\u202e"


def assert_spelled_out(text):
    assert SPELLED in text and text.replace("\n", "").isprintable()


def test_errors_and_messages_spell_them_out(caplog):
    assert_spelled_out(str(InputError(f"label {RAW}\nCorrect it.")))
    log.log(logging.WARNING, "label %s", RAW)
    assert_spelled_out(caplog.messages[0])
    assert listing(["a\nb", "café 中"]) == r"a\nb, café 中"


def test_a_wrong_command_or_flag_is_spelled_out(capsys):
    for arguments in ([RAW], ["info", f"--{RAW}"], ["predict", "--model=m", f"--top_k={RAW}"]):
        assert bertkit.main(arguments) == 1
        assert capsys.readouterr().err.replace("\n", "").isprintable()


def test_a_reports_columns_stay_aligned():
    lines = format_table([(RAW, 1), ("a\nb", 2)])
    assert all(map(str.isprintable, lines)) and len(set(map(len, lines))) == 1


def test_a_sweeps_tables_spell_them_out(tmp_path, capsys):
    summary = markdown(["Task"], [[RAW], ["a"]])
    assert len(set(map(len, summary))) == 1
    publish(str(tmp_path), summary, [f"- `runs/{RAW}`"])
    assert_spelled_out(capsys.readouterr().out)
    assert_spelled_out((tmp_path / "results.md").read_text(encoding="utf-8"))


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_a_runs_report_spells_them_out_and_its_labels_stay_exact(tmp_path, caplog, task):
    if task == "tagging":
        run = fakes.FakeRun(NerOptions, tagger.TaggingTask, tmp_path / "run")
        path = write(tmp_path / "a.conll", f"anna B-{RAW}\nsaw O\n\nthe O\ncat O\n")
    else:
        run = fakes.FakeRun(ClassifierOptions, own_data.read_task, tmp_path / "run")
        path = write_table(tmp_path / "a.csv", [("text", "label"), ("a", RAW), ("cat", "b")])
    data = run.read(train_file=path, eval_file=path, do_eval=True)
    run.report(data, lambda *_: range(len(data.labels)))
    assert any(label.endswith(RAW) for label in data.labels)
    assert_spelled_out(run.written("eval_report.txt"))
    assert_spelled_out("\n".join(caplog.messages))


def test_info_spells_them_out(tmp_path, capsys):
    folder = fakes.write_random_encoder(tmp_path / "model")
    write(folder / "bertkit.json", json.dumps({"format_version": 1, "task": RAW, "labels": [RAW]}))
    bertkit.run("info", folder)
    assert_spelled_out(capsys.readouterr().out)
