"""Every layout and spelling of the same three sentences gives the same entities."""

import json
import re

import pyarrow
import pytest
from pyarrow import parquet

from core.errors import InputError
from model_io.metadata import ModelMetadata
from tasks.tagging import HEAD
from tests.support import write, write_table
from tests.table_files import write_xlsx
from tests.tasks import fakes

SENTENCES = [
    (["anna", "chen", "saw", "oslo", "."], ["B-PER", "I-PER", "O", "B-LOC", "O"]),
    (["in", "red", "new", "york", "."], ["O", "B-LOC", "I-LOC", "I-LOC", "O"]),
    (["boris", "lives", "."], ["B-PER", "O", "O"]),
]
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TAGS = {word: tag for words, tags in SENTENCES for word, tag in zip(words, tags, strict=True)}
TEXTS = ["anna chen saw oslo.", "in red new york.", "boris lives."]
SPANS = [[(0, 9, "PER"), (14, 18, "LOC")], [(3, 15, "LOC")], [(0, 5, "PER")]]


def conll(line="{word} {tag}", spell=str, above="", between="\n"):
    def lines(number, words, tags):
        for index, (word, tag) in enumerate(zip(words, tags, strict=True)):
            first = f"Sentence: {number}" if index == 0 else ""
            yield line.format(word=word, tag=spell(tag), i=index, n=number, first=first) + "\n"

    return between.join(above + "".join(lines(n, *each)) for n, each in enumerate(SENTENCES))


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def spanned(row, span):
    return [row(text, [span(*s) for s in spans]) for text, spans in zip(TEXTS, SPANS, strict=True)]


def task_of(text, *annotations):
    return {"data": {"body": text}, "annotations": list(annotations), "predictions": []}


def result(start, end, label):
    return {"type": "labels", "value": {"start": start, "end": end, "labels": [label]}}


def numbered():
    return [{"tokens": w, "ner_tags": list(map(NAMES.index, t))} for w, t in SENTENCES]


def rule_for(labels, spell=str):
    def rule(pieces, read):
        return [9 * (label == spell(TAGS.get(pieces[read], "O"))) for label in labels]

    return rule


def check(run, path, spell=str, **flags):
    """Returns the predictions of a model that knows the sentences."""
    task = run.read(train_file=path, eval_file=path, **flags)
    targets = [[task.labels[index] for index in each.targets] for each in task.train.examples]
    assert targets == [list(map(spell, tags)) for _, tags in SENTENCES]
    assert run.report(task, rule_for(task.labels, spell))[task.main_metric] == 1
    assert re.search(r"^LOC .* 2\nPER .* 2$", run.written("eval_report.txt"), re.M)
    return run.written("eval_predictions.txt")


LAYOUTS = {
    "tag_first.txt": conll("{tag}\t{word}"),
    "numbered.txt": conll("{i}\t{word}\t{tag}"),
    "numbered_tag_first.txt": conll("{i} {tag} {word}"),
    "tag_then_more.txt": conll("{tag} X {word}"),
    "free_comments.txt": conll(above="# checked\n# by two people\n# id = 1\n#\n"),
    "tabbed_comments.txt": conll("{i}\t{word}\t{tag}", above="#\tsource\tO\n"),
    "conll.csv": conll(),
    "header.tsv": "Token\tLabel\n" + conll("{word}\t{tag}"),
    "empty_rows.csv": "tag;word\n" + conll("{tag};{word}", between=";\n"),
    "ids.csv": "Notes\n\nsentence_id,word,tag\n" + conll("{n},{word},{tag}", between=""),
    "named_once.csv": "Sentence #,Word,POS,Tag\n" + conll("{first},{word},X,{tag}", between=""),
    "tokens.jsonl": jsonl({"tokens": w, "pos_tags": w, "ner_tags": t} for w, t in SENTENCES),
    "with_text.jsonl": jsonl(
        {"text": "?", "words": w, "tags": t, "spans": []} for w, t in SENTENCES
    ),
    "pandas.csv": "tokens,tags\n" + "".join(f'"{w}","{t}"\n' for w, t in SENTENCES),
    "numpy.tsv": "tokens\ttags\n" + "".join(f"{w}\t{t}\n" for w, t in SENTENCES).replace(",", ""),
    "spaced.csv": "text,labels\n" + "".join(f"{' '.join(w)},{' '.join(t)}\n" for w, t in SENTENCES),
    "doccano.jsonl": jsonl(spanned(lambda t, s: {"text": t, "label": s}, lambda *span: span)),
    "doccano_relations.jsonl": jsonl(
        spanned(
            lambda text, spans: {"text": text, "entities": spans, "relations": []},
            lambda start, end, label: {"label": label, "start_offset": start, "end_offset": end},
        )
    ),
    "prodigy.jsonl": jsonl(
        spanned(
            lambda text, spans: {"text": text, "tokens": [{"id": 0}], "spans": spans},
            lambda start, end, label: {"start": start, "end": end, "label": label},
        )
    ),
    "label_studio.json": json.dumps(
        spanned(lambda t, s: task_of(t, {"result": [*s, {"type": "relation"}]}), result), indent=1
    ),
    "span_as_pair.jsonl": jsonl(
        spanned(lambda t, s: {"text": t, "entities": s}, lambda *s: {"span": s[:2], "type": s[2]})
    ),
    "no_blank_lines.txt": conll(between=""),
    "no_empty_rows.csv": "word,tag\n" + conll("{word},{tag}", between=""),
    "label_studio_min.json": json.dumps(
        spanned(lambda t, s: {"text": t, "label": s}, lambda *span: result(*span)["value"])
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_without_a_flag(run, tmp_path, name):
    predictions = check(run, write(tmp_path / name, LAYOUTS[name]))
    guesses = [line.split()[-1] for line in predictions.splitlines() if line and line[0] != "#"]
    assert guesses == [tag for _, tags in SENTENCES for tag in tags]
    assert predictions.count("#") == (0 if "comments" not in name else LAYOUTS[name].count("#"))


SPELLINGS = {
    "underscore": lambda tag: tag.replace("-", "_"),
    "bare": lambda tag: tag.split("-")[-1],
    "zero": lambda tag: "0" if tag == "O" else tag,
    "type_first": lambda tag: "-" if tag == "O" else "_".join(tag.split("-")[::-1]),
    "lower_case": lambda tag: tag[0].lower() + tag[1:],
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_predictions_keep_the_spelling_of_the_tags(run, tmp_path, spell):
    path = write(tmp_path / "file", conll(spell=spell))
    expected = conll("{word} {tag} {tag}", spell)
    assert check(run, path, spell) == expected

    usual = run.read(ModelMetadata(labels=tuple(NAMES)), eval_file=path, do_eval=True)
    assert run.report(usual, rule_for(NAMES))["eval_f1"] == 1
    assert run.written("eval_predictions.txt") == expected

    metadata = fakes.card_of(run.read(train_file=path))
    rule = rule_for(metadata.labels, spell)
    tagger = fakes.predictor(
        HEAD, rule, labels=metadata.labels, input_settings=metadata.input_settings
    )
    assert [(e.start, e.end, e.label) for e in tagger.predict(TEXTS[0])] == SPANS[0]
    words = write(tmp_path / "words", conll("{word}"))
    run.report(run.read(metadata, predict_file=words, do_predict=True), rule)
    assert run.written("test_predictions.txt") == conll(spell=spell)


def test_bmes_keeps_its_m(run, tmp_path):
    path = write(tmp_path / "file", "red B-LOC\nnew M-LOC\nyork E-LOC\nin O\nanna S-PER\n")
    task = run.read(train_file=path, eval_file=path)
    run.report(task, rule_for(task.labels))
    assert "new M-LOC M-LOC\nyork E-LOC E-LOC\n" in run.written("eval_predictions.txt")


def test_bare_tags_may_be_called_plain_and_dense_ones_entities(run, tmp_path):
    bare = write(tmp_path / "bare", conll(spell=SPELLINGS["bare"]))
    assert run.read(train_file=bare, tag_kind="plain").main_metric == "eval_accuracy"
    dense = write(tmp_path / "dense", "new CITY\nyork CITY\nin O\n")
    assert run.read(train_file=dense).main_metric == "eval_accuracy"
    assert run.read(train_file=dense, tag_kind="entities").main_metric == "eval_f1"


def test_a_tag_may_hold_a_space(run, tmp_path):
    def spell(tag):
        return tag.replace("LOC", "Old Town")

    for line in ("{word} {tag}", "{word}\t{tag}"):
        task = run.read(train_file=write(tmp_path / "file", conll(line, spell)))
        assert task.labels == ("O", "B-Old Town", "I-Old Town", "B-PER", "I-PER")


@pytest.mark.parametrize("blank", ["\t", " "])
def test_an_empty_word_is_a_space_and_splits_no_sentence(run, tmp_path, blank):
    content = conll("{word}" + blank + "{tag}").replace("saw", "")
    task = run.read(train_file=write(tmp_path / "file", content))
    assert [len(each.output_positions) for each in task.train.examples] == [4, 5, 3]


def test_a_hash_that_has_a_tag_is_a_word(run, tmp_path):
    task = run.read(train_file=write(tmp_path / "file", "# O\noslo B-LOC\n\n#cat O\nin O\n"))
    assert [len(each.output_positions) for each in task.train.examples] == [2, 2]


def test_entities_in_another_column_name_the_flag(run, tmp_path):
    path = write(tmp_path / "file", conll("{word} {tag} T{i}"))
    with pytest.raises(InputError, match="--tag_column=2 or --tag_column=3"):
        run.read(train_file=path)
    assert run.read(train_file=path, tag_column=3).main_metric == "eval_accuracy"


def test_a_full_stop_within_an_entity_ends_no_sentence(run, tmp_path):
    content = "a O\n. O\nst B-LOC\n. I-LOC\nives I-LOC\n. O\nb O\n"
    task = run.read(train_file=write(tmp_path / "file", content))
    assert [len(each.output_positions) for each in task.train.examples] == [2, 4, 1]


def test_columns_of_other_names_take_flags(run, tmp_path):
    path = write(tmp_path / "file", "Satz;Wort;Art\n" + conll("{n};{word};{tag}", between=""))
    check(run, path, word_column="wort", tag_column=3, sentence_column="Satz")


def test_numbered_tags_need_their_names_once(run, tmp_path):
    path = write(tmp_path / "file.jsonl", jsonl(numbered()))
    with pytest.raises(InputError, match=r"the tags are numbers.*--tag_names"):
        run.read(train_file=path)
    with pytest.raises(InputError, match="line 2: the tag 4 has no name"):
        run.read(train_file=path, tag_names=NAMES[:4])
    check(run, path, tag_names=NAMES)
    stored = run.read(train_file=path, tag_names=NAMES).output_settings
    task = run.read(
        ModelMetadata(labels=tuple(NAMES), input_settings=stored), eval_file=path, do_eval=True
    )
    assert run.report(task, rule_for(NAMES))["eval_f1"] == 1


def test_a_workbook_is_read_like_any_table(run, tmp_path):
    rows = [line.split() for line in conll("{n} {word} {tag}", between="").splitlines()]
    sheets = {"Notes": [["Checked twice"]], "Words": [["Sentence", "Word", "Tag"], *rows]}
    write_xlsx(tmp_path / "train.xlsx", sheets)
    check(run, tmp_path / "train.xlsx")


def test_parquet_has_the_names_of_its_tags(run, tmp_path):
    feature = {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "Sequence"}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    table = pyarrow.Table.from_pylist(numbered(), metadata=metadata)
    parquet.write_table(table, tmp_path / "train.parquet")
    check(run, tmp_path / "train.parquet")


def tags_from_spans(run, tmp_path, rows, **flags):
    task = run.read(train_file=write(tmp_path / "spans.jsonl", jsonl(rows)), **flags)
    return [" ".join(task.labels[index] for index in each.targets) for each in task.train.examples]


def test_spans_that_overlap_stop_the_run_or_are_counted(run, tmp_path, caplog):
    spans = [[0, 4, "PER"], [13, 17, "CITY"], [8, 18, "LOC"]]
    rows = [{"text": "anna saw new york in", "label": spans}]
    with pytest.raises(InputError, match=r"(?s)1 spans overlap.*'york' on line 1.*--skip_bad"):
        tags_from_spans(run, tmp_path, rows)
    assert tags_from_spans(run, tmp_path, rows, skip_bad_rows=True) == ["B-PER O B-LOC I-LOC O"]
    assert "They are left out" in caplog.text


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        ([[0, 1, "PER"], [5, 8, "X"], [9, 10, "LOC"]], "2 of 3 spans cut a word"),
        ([[0, 4, "PER"], [6, 11, "LOC"]], "1 of 2 spans cut a word"),
    ],
)
def test_offsets_that_count_something_else_stop_the_run(run, tmp_path, spans, cause):
    with pytest.raises(InputError, match=rf"(?s){cause}.*count characters"):
        tags_from_spans(run, tmp_path, [{"text": "anna saw oslo", "label": spans}])


@pytest.mark.parametrize("end", [1, 2])
def test_a_quoted_word_shows_whether_the_end_is_inclusive(run, tmp_path, end):
    span = {"start": 0, "end": end, "type": "PER", "entity": "小文"}
    assert tags_from_spans(run, tmp_path, [{"text": "小文来", "entities": [span]}]) == [
        "B-PER I-PER O"
    ]


@pytest.mark.parametrize("start", [7, 9])
def test_offsets_may_count_crlf_as_one_character_or_two(run, tmp_path, start):
    rows = [{"text": "a\r\nb\r\nin oslo is", "label": [[start, start + 4, "LOC"]]}]
    assert tags_from_spans(run, tmp_path, rows) == ["O O O B-LOC O"]


def test_texts_without_spans_need_a_flag_where_the_file_does_not_say_why(run, tmp_path):
    rows = [{"text": "anna is", "label": [[0, 4, "PER"]]}, {"text": "boris is", "label": []}]
    with pytest.raises(InputError, match=r"(?s)line 2: 1 rows have no label.*--missing_labels"):
        tags_from_spans(run, tmp_path, rows)
    assert tags_from_spans(run, tmp_path, rows, missing_labels="skip") == ["B-PER O"]
    assert tags_from_spans(run, tmp_path, rows, missing_labels="keep") == ["B-PER O", "O O"]


def test_a_corpus_that_no_tool_exported_has_texts_without_entities(run, tmp_path):
    rows = [{"text": "anna is", "entities": [[0, 4, "PER"]]}, {"text": "a cat", "entities": []}]
    assert tags_from_spans(run, tmp_path, rows) == ["B-PER O", "O O"]


def test_json_min_gives_each_annotated_text_once(run, tmp_path):
    new, old = ([result(0, 4, label)["value"]] for label in "AB")
    rows = [
        {"id": 1, "text": "anna is", "annotation_id": 10, "label": new},
        {"id": 1, "text": "anna is", "annotation_id": 9, "label": old},
        {"id": 2, "text": "a cat", "annotation_id": 3},
        {"id": 3, "text": "boris is", "annotation_id": None},
    ]
    assert tags_from_spans(run, tmp_path, rows) == ["B-A O", "O O"]


@pytest.mark.parametrize("start", [7, 10])
def test_offsets_after_emoji_may_count_characters_or_utf16(run, tmp_path, start):
    rows = [{"text": "😀😀😀 in oslo is red", "label": [[start, start + 4, "LOC"]]}]
    assert tags_from_spans(run, tmp_path, rows) == ["O O O O B-LOC O O"]


def test_what_was_rejected_or_skipped_is_left_out_and_counted(run, tmp_path, caplog):
    spans = [{"start": 0, "end": 4, "label": "PER"}]
    answers = ("accept", "reject", "ignore")
    rows = [{"text": "anna is", "spans": spans, "answer": answer} for answer in answers]
    assert tags_from_spans(run, tmp_path, rows) == ["B-PER O"]
    assert re.search("2 of 3 rows are not used.*: lines 2, 3", caplog.text)

    first, second = ({"result": [result(0, 4, label)]} for label in "AB")
    rows = [
        task_of("anna is"),
        task_of("anna is", first | {"was_cancelled": True}),
        task_of("anna is", first | {"ground_truth": True}, second),
        task_of("anna is", first, second),
    ]
    assert tags_from_spans(run, tmp_path, rows) == ["B-A O", "B-B O"]


def test_types_that_look_alike_need_a_flag(run, tmp_path):
    rows = [{"text": "anna is", "label": [["0", 4.0, label]]} for label in ("PER", "PER", "per.")]
    with pytest.raises(InputError, match=r"line 3: the type 'per.' differs only .* from 'PER'"):
        tags_from_spans(run, tmp_path, rows)
    assert tags_from_spans(run, tmp_path, rows, tag_kind="entities")[1:] == ["B-PER O", "B-per. O"]


def test_a_bad_row_may_be_skipped(run, tmp_path, caplog):
    rows = [{"text": "anna is", "label": [[0, end, "PER"]]} for end in (4, 40)]
    assert tags_from_spans(run, tmp_path, rows, skip_bad_rows=True) == ["B-PER O"]
    assert "skipped 1 bad rows, on lines 2" in caplog.text


def test_raw_texts_get_their_entities_as_spans(run, tmp_path):
    path = write_table(tmp_path / "new.csv", [("id", "text"), *enumerate(TEXTS)])
    task = run.read(ModelMetadata(labels=tuple(NAMES)), predict_file=path, do_predict=True)
    assert run.report(task, rule_for(NAMES)) == {"global_step": 0}
    rows = list(map(json.loads, run.written("test_predictions.jsonl").splitlines()))
    assert [(row["line"], row["text"]) for row in rows] == list(enumerate(TEXTS, 2))
    assert [[(e["start"], e["end"], e["label"]) for e in row["entities"]] for row in rows] == SPANS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a", "a O\nb I-PER,B-LOC\n", "line 2: the tag 'I-PER,B-LOC' is several tags"),
        ("a", "a O\nb B-X\nc 0\nd O\n", "line 3: the tag '0' is not O, B-TYPE or I-TYPE"),
        ("a", "a O\nb B_X\nc I_X\nd I-X\n", "line 4: the tag 'I-X' is not O, B_TYPE or I_TYPE"),
        ("a", "a 0\nb 3\n", "the tags are numbers.*--tag_names"),
        ("a", "N a\nN b\nV c\n", "more different tags .* than words"),
        ("a", "a O\nb B-X\nc B-X NN\n", "line 3: 3 columns"),
        ("a", "0 a X O\n1 b X B-X\n", "column 1 holds numbers.*--word_column"),
        ("a", "7 a O\n7 b B-X\n8 c O\n", "add a header"),
        ("a", "One sentence.\nThen a longer one.\n", "run_ner reads CoNLL"),
        ("a.csv", "a,O\nb,B-X\n", "no column of words.*\n.*run_ner reads CoNLL"),
        ("a.csv", "text,label\nthe soup was cold,bad\n", "line 2: 4 words have 1 tags.\nrun_ner"),
        ("a.csv", "sentence,word,tag\n1,a,B-X\n1,b,\n", "line 3: the word has no tag"),
        ("a", jsonl([{"question": "?", "context": "a"}]), "no column of words"),
        ("a", jsonl([{"text": "😀 b", "label": [[0, 9, "X"]]}]), "line 1: the span from 0 to 9"),
        ("a", jsonl([{"text": "a b", "label": [[1, 2, "X"]]}]), "line 1: .* holds no word"),
        ("a", jsonl([{"text": "a b", "label": [[0, 1, 7]]}]), "line 1: .* is not a span"),
        (
            "a",
            jsonl([{"text": "a b", "spans": [{"start": 0, "end": 1, "label": "X", "text": "b"}]}]),
            "is 'a' in the text, but says that it is 'b'",
        ),
    ],
)
def test_a_doubtful_file_is_refused_with_its_place_and_cause(run, tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        run.read(train_file=write(tmp_path / name, content))


@pytest.mark.parametrize("header", ["word tag\n", "TOKEN\tNE-COARSE\n\n"])
def test_a_header_above_conlls_columns_is_no_word(run, tmp_path, header):
    plain = run.read(train_file=write(tmp_path / "plain", conll()))
    headed = run.read(train_file=write(tmp_path / "headed", header + conll()))
    assert headed.train.fingerprint == plain.train.fingerprint


def test_the_first_word_may_be_word(run, tmp_path):
    path = write(tmp_path / "tags", "Word NOUN\ncame VERB\n\nRain NOUN\n")
    assert [len(each.output_positions) for each in run.read(train_file=path).train.examples] == [
        2,
        1,
    ]


def test_a_table_without_a_header_keeps_its_first_word(run, tmp_path):
    plain = run.read(train_file=write(tmp_path / "plain", conll()))
    commas = conll("{word},{tag}")
    rows = [line.split(",") for line in commas.splitlines()]
    for path in (write(tmp_path / "a.csv", commas), write_xlsx(tmp_path / "a.xlsx", {"a": rows})):
        task = run.read(train_file=path, word_column="1", tag_column="2")
        assert task.train.fingerprint == plain.train.fingerprint


def test_a_model_that_learned_entity_tags_as_plain_ones_can_be_scored_by_entities(run, tmp_path):
    labels = tuple(sorted(name.replace("-", "_") for name in NAMES))
    metadata = ModelMetadata(True, HEAD.name, "tagging", labels, {"tag_scheme": None})
    path = write(tmp_path / "dev", conll(spell=lambda tag: tag.replace("-", "_")))

    def misses_chen(pieces, read):
        tag = "O" if pieces[read] == "chen" else TAGS[pieces[read]].replace("-", "_")
        return [float(label == tag) for label in labels]

    assert "eval_f1" not in run.report(
        run.read(metadata, eval_file=path, do_eval=True), misses_chen
    )
    task = run.read(metadata, eval_file=path, do_eval=True, tag_kind="entities")
    assert run.report(task, misses_chen)["eval_f1"] == pytest.approx(3 / 4)
