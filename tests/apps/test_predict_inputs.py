"""`bertkit predict` on made-up models: tables, bad lines and --top_k."""

import io
import json
import sys

import pyarrow
import pytest
from pyarrow import parquet

import bertkit
from apps import predict as command
from model_io.metadata import ModelMetadata
from model_io.trained_model import TrainedModel
from tasks import classification, multiple_choice, pretraining, question_answering, tagging
from tests.support import PLACES, TOKENS, refusal, start, write, write_table
from tests.table_files import write_xlsx
from tests.tasks import fakes

LABELS = ("bad", "good", "red")
HEADER = ("id", "Review")
ROWS = [("1", "a good, good film"), ("2", "a bad film")]


def by_label_words(pieces, _):
    return [pieces.count(label) - 0.1 * place for place, label in enumerate(LABELS)]


def at_places(pieces, read):
    return [9 - PLACES.index(pieces[read]) if pieces[read] in PLACES else -9] * 2


def good_choice(pieces, read):
    return [float("good" in pieces[read : read + 7])]


MODELS = {
    "classifier": (classification.HEAD, by_label_words, {"labels": LABELS}),
    "answerer": (question_answering.HEAD, at_places, {"input_settings": {"max_answer_length": 1}}),
    "picker": (multiple_choice.HEAD, good_choice, {}),
    "tagger": (tagging.HEAD, lambda *_: [0, 1], {"labels": ("O", "B-PER")}),
    "filler": (pretraining.HEAD, lambda *_: range(len(TOKENS)), {}),
}


@pytest.fixture
def use(monkeypatch):
    def use_model(name, **metadata):
        head, rule, usual = MODELS[name]
        backend = fakes.FakeBackend(rule)
        backend.model = TrainedModel.of(
            fakes.stored_model(head, ModelMetadata(**usual | metadata)), head
        )
        monkeypatch.setattr(command, "load_backend", lambda *_, **__: backend)

    use_model("classifier")
    return use_model


@pytest.fixture
def predict(use, capsys):
    def records(*texts, **flags):
        bertkit.run("predict", *texts, model="made-up", **flags)
        return parsed(capsys.readouterr().out)

    return records


def parsed(text):
    return list(map(json.loads, text.splitlines()))


def column(records, name):
    return [record.get(name) for record in records]


def pipe_in(monkeypatch, text):
    pipe = io.TextIOWrapper(io.BufferedReader(io.BytesIO(text.encode())))
    monkeypatch.setattr(sys, "stdin", pipe)


def test_a_row_keeps_its_cells_beside_its_result(predict, tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "in.parquet")
    commas = predict(input_file=write_table(tmp_path / "in.csv", [HEADER, *ROWS]))
    assert [(each["id"], each["Review"], each["label"]) for each in commas] == [
        (*ROWS[0], "good"),
        (*ROWS[1], "bad"),
    ]
    assert predict(input_file=tmp_path / "in.parquet") == commas
    titled = write_table(tmp_path / "in.tsv", [["May"], [], HEADER, *ROWS], delimiter="\t")
    assert predict(input_file=titled) == commas


def test_a_workbooks_sheet_is_named(predict, tmp_path):
    book = write_xlsx(tmp_path / "in.xlsx", {"May": [HEADER, ROWS[0]], "June": [HEADER, ROWS[1]]})
    assert "--sheet" in refusal("predict", model="made-up", input_file=book)
    assert column(predict(input_file=book, sheet="June"), "label") == ["bad"]


def test_a_column_is_the_typed_one_else_the_trained_one(predict, use, tmp_path):
    path = write_table(tmp_path / "in.csv", [("text", "note", "title"), LABELS])
    assert column(predict(input_file=path), "label") == ["bad"]
    use("classifier", input_settings={"columns": {"text": "note"}})
    assert column(predict(input_file=path), "label") == ["good"]
    assert column(predict(input_file=path, text_column="title"), "label") == ["red"]


def test_a_table_without_a_header_is_told_the_flag(predict, tmp_path):
    path = write_table(tmp_path / "in.csv", ROWS)
    message = refusal("predict", model="made-up", input_file=path)
    assert "--column_names" in message and "--label_column" not in message
    assert column(predict(input_file=path, column_names="id,text"), "label") == ["good", "bad"]


def test_a_typed_field_must_be_in_each_json_line(predict, tmp_path):
    path = write(tmp_path / "in.jsonl", '{"n": 1, "note": "good", "text": "bad"}\n{"text": "bad"}')
    first, second = predict(input_file=path, text_column="note", skip_bad_rows=True)
    assert (first["n"], first["label"]) == (1, "good") and "'note'" in second["error"]


def test_no_cell_is_lost_to_a_name_that_is_taken(predict, tmp_path):
    path = write(tmp_path / "in.csv", ",text,x,x,label\n0,good,1,2,mine\n1,,3,4,\n")
    first, blank = predict(input_file=path)
    assert list(first.values())[:6] == ["0", "good", "1", "2", "mine", "good"]
    assert "score" not in blank and blank["column_1"] == "1"


def test_questions_come_in_a_table(predict, use, tmp_path):
    use("answerer")
    path = write_table(tmp_path / "in.csv", [("Passage", "Question"), ("in Oslo", "Lima?")])
    assert column(predict(input_file=path), "text") == ["Oslo"]


def test_choices_come_as_swags_columns_or_as_a_list(predict, use, tmp_path):
    use("picker")
    swag = [("sent1", "sent2", "ending0", "ending1"), ("a", "the", "bad", "good")]
    assert column(predict(input_file=write_table(tmp_path / "a.csv", swag)), "text") == ["the good"]
    listed = [("context", "choices"), ("a", '["good", "bad"]'), ("a", "good")]
    good, bad = predict(input_file=write_table(tmp_path / "b.csv", listed), skip_bad_rows=True)
    assert good["text"] == "good" and "list of at least two" in bad["error"]


BAD_THIRD_LINES = {
    "broken.jsonl": '{"text": "good"}\n{"text": "red"}\n{"text": \n{"text": "bad"}\n',
    "number.jsonl": '{"text": "good"}\n{"text": "red"}\n{"text": 3}\n{"text": "bad"}\n',
    "wide.csv": "id,text\n1,good\n2,a,b\n3,bad\n",
}


@pytest.mark.parametrize("name", BAD_THIRD_LINES)
def test_a_bad_line_stops_after_the_results_before_it(use, tmp_path, capsys, name):
    flags = {"model": "made-up", "input_file": write(tmp_path / name, BAD_THIRD_LINES[name])}
    message = refusal("predict", **flags)
    assert f"{name}, line 3: " in message and "--skip_bad_rows" in message
    printed = capsys.readouterr().out
    assert column(parsed(printed), "label") == ["good"] + ["red"] * name.endswith("jsonl")
    assert refusal("predict", **flags, output_file=tmp_path / "out") == message
    assert (tmp_path / "out").read_text() == printed


@pytest.mark.parametrize("name", BAD_THIRD_LINES)
def test_a_skipped_line_gets_an_error_record_in_its_place(predict, tmp_path, caplog, name):
    path = write(tmp_path / name, BAD_THIRD_LINES[name])
    first, *_, skipped, last = predict(input_file=path, skip_bad_rows=True)
    assert (first["label"], skipped["line"], last["label"]) == ("good", 3, "bad")
    assert skipped["error"] and "label" not in skipped
    assert "skipped 1 bad rows, on lines 3" in caplog.text


def test_a_file_that_breaks_off_keeps_the_rows_before(use, tmp_path, capsys):
    path = write(tmp_path / "in.csv", 'id,text\n1,good\n2,"bad\n')
    assert "line 3" in refusal("predict", model="made-up", input_file=path, skip_bad_rows=True)
    assert column(parsed(capsys.readouterr().out), "label") == ["good"]


def test_a_fault_before_any_result_leaves_the_output_file_alone(use, tmp_path):
    earlier = write(tmp_path / "out", "earlier results")
    assert "line 1" in refusal("predict", '{"id": 1}', model="made-up", output_file=earlier)
    assert (tmp_path / "out").read_text() == "earlier results"


def test_a_pipe_goes_on_past_a_bad_line(predict, use, monkeypatch):
    use("filler")
    pipe_in(monkeypatch, "a [MASK]\nno gap\n\nthe [MASK]\n")
    records = predict(skip_bad_rows=True, top_k=2)
    assert [len(each.get("guesses", ())) for each in records] == [2, 0, 0, 2]
    assert column(records, "line") == [None, 2, None, None]


def test_top_k_lists_the_likeliest_labels(predict):
    assert list(predict("red red good")[0]["scores"]) == list(LABELS)
    assert list(predict("red red good", top_k=2)[0]["scores"]) == ["red", "good"]


def test_top_k_lists_the_best_answers_and_choices(predict, use):
    use("answerer")
    line = "Where? ||| Lima and Paris and Oslo"
    [best], [listed] = predict(line), predict(line, top_k=2)
    assert column(listed.pop("candidates"), "text") == ["Paris", "Oslo"] and listed == best
    use("picker")
    [listed] = predict("a ||| the bad cat is a very bad cat ||| good", top_k=1)
    assert column(listed["candidates"], "index") == [1]


def test_top_k_says_where_it_has_no_effect(predict, use, caplog):
    use("tagger")
    predict("anna", top_k=2)
    assert "--top_k has no effect" in caplog.text


@pytest.mark.parametrize("is_terminal", [False, True])
def test_control_characters_never_reach_the_output(use, monkeypatch, capsys, is_terminal):
    label, text = "b\x1b[2J\x9b", "bad\x07\x7f\u202e"
    use("classifier", labels=(label, "good", "red"))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    bertkit.run("predict", text, json.dumps({text: 1}), model="made-up", skip_bad_rows=True)
    output = capsys.readouterr().out
    assert output.replace("\n", "").isprintable()
    if is_terminal:
        assert r"b\x1b[2J\x9b" in output
    else:
        assert (parsed(output)[0]["label"], parsed(output)[0]["text"]) == (label, text)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_read_from_a_file_but_not_a_pipe(predict, tmp_path, monkeypatch, indent):
    array = "\n" + json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=indent)
    assert column(predict(input_file=write(tmp_path / "in", array)), "label") == ["good", "bad"]
    pipe_in(monkeypatch, array)
    assert "--input_file" in refusal("predict", model="made-up")


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("value", [["good", "bad"], {"text": ["good", "bad"]}])
def test_other_json_is_not_taken_for_texts(use, tmp_path, value, indent):
    path = write(tmp_path / "in.json", json.dumps(value, indent=indent))
    assert "object" in refusal("predict", model="made-up", input_file=path)


def test_a_piped_table_is_refused(predict, monkeypatch):
    pipe_in(monkeypatch, "a good text, this\n")
    assert len(predict()) == 1
    for flags in ({}, {"text_column": "note"}):
        pipe_in(monkeypatch, f"id,{flags.get('text_column', 'text')}\n1,good\n")
        assert "--input_file" in refusal("predict", model="made-up", **flags)


def test_a_header_makes_a_table_whatever_the_files_name(predict, tmp_path):
    path = write(tmp_path / "in.txt", "id\ttext\n1\tgood\n")
    assert column(predict(input_file=path), "text") == ["good"]


def test_a_file_among_the_texts_is_refused(use, tmp_path):
    assert "--input_file" in refusal("predict", write(tmp_path / "in", "good"), model="made-up")


@pytest.mark.parametrize("lines", [["good", "bad"], ["good, good", "bad"], ["good, a", '"bad']])
def test_plain_lines_named_as_a_table_need_the_flag(predict, tmp_path, lines):
    path = write(tmp_path / "in.csv", "\n".join(lines))
    assert "--column_names" in refusal("predict", model="made-up", input_file=path)
    assert column(predict(input_file=path, column_names="text"), "text") == lines


def test_fasttexts_labels_are_no_part_of_the_text(predict, tmp_path):
    [record] = predict(input_file=write(tmp_path / "in.txt", "__label__bad a red film"))
    assert (record["text"], record["input_label"], record["label"]) == ("a red film", "bad", "red")


def test_json_is_never_taken_for_a_text(use, tmp_path):
    path = write(tmp_path / "in.json", '// May\n{"text": "good"}')
    assert "line 1: expected a JSON object" in refusal("predict", model="made-up", input_file=path)
    assert "not valid JSON" in refusal("predict", '{"text": "good"', model="made-up")


@pytest.mark.slow
def test_two_whole_predictions_to_one_file_leave_that_of_one_that_succeeded(trained, tmp_path):
    flags = {"model": trained("run_classifier"), "output_file": tmp_path / "labels.jsonl"}
    processes = {}
    for noun in ("cat", "bird"):
        file = write(tmp_path / f"{noun}.jsonl", f'{{"text": "a {noun}", "id": "{noun}"}}\n' * 9000)
        processes[noun] = start("predict", input_file=file, **flags)
    outputs = {noun: process.communicate(timeout=600)[0] for noun, process in processes.items()}
    lines = flags["output_file"].read_text().splitlines()
    [noun] = {json.loads(line)["id"] for line in lines}
    assert len(lines) == 9000 and processes[noun].returncode == 0
    assert all("Wrote" in each or "another command wrote" in each for each in outputs.values())
