"""What `bertkit train` makes of a file."""

import json
import random
import shlex
import shutil

import numpy as np
import pytest

import bertkit
from apps.autotrain import hyperparameters
from apps.autotrain.task_detection import detect_task, training_file
from core.invocation import Invocation
from core.text import TextFile
from model_io.mean_layer import with_mean_layer
from model_io.metadata import ModelMetadata
from model_io.stored_model import open_model
from tests import support
from tests.support import largest_difference, read_weights, refusal, write, write_table
from tests.their_folders import add_modules, write_relative

REVIEWS = "".join(
    f"the {text}\t{label}\tid{n}\n" for n, (text, label) in enumerate(support.reviews(20))
)
FILES = {
    "a.csv": ("Text;Label\na cat;x\n", "labels"),
    "b.csv": ("sentence1,sentence2,score\na,b,0.5\n", "labels"),
    "c.jsonl": ('{"text": "a cat", "labels": ["x", "y"]}\n', "labels"),
    "d.txt": ("__label__x a cat\n__label__y a dog\n", "labels"),
    "d.csv": ("text,category,words\na cat,x,2\n", "labels"),
    "e.tsv": (REVIEWS, "labels"),
    "f.txt": (support.tagged(5), "entities"),
    "g.jsonl": ('{"tokens": ["anna"], "ner_tags": ["B-PER"]}\n', "entities"),
    "h.jsonl": ('{"text": "anna", "label": [[0, 4, "PER"]]}\n', "entities"),
    "i.csv": ("sentence_id,word,tag\n1,anna,B-PER\n1,saw,O\n", "entities"),
    "j.json": (support.squad(3), "answers"),
    "k.csv": ("question,context,answer\nWhere?,in Oslo,Oslo\n", "answers"),
    "l.csv": ("sent1,sent2,ending0,ending1,label\na,b,c,d,0\n", "choices"),
    "l.jsonl": ('{"question": "a", "choice0": "b", "choice1": "c", "label": 0}\n', "choices"),
    "spaces.tsv": ("## 1\ta b c\na\tB-PER\n \tO\nb\tO\nc\tO\n", "entities"),
    "long.txt": ("anna\tPerson\n" + "slept\tO\n" * 400 + "\noslo\tPlace\n", "entities"),
    "pair.json": ('[{"text": "anna", "entities": [{"span": [0, 4], "type": "P"}]}]', "entities"),
    "studio.jsonl": (
        '{"data": {"text": "a"}, "annotations": [{"result": [{"value": {"choices": ["x"]}}]}]}',
        "labels",
    ),
    "m.csv": ("question,answer\nWhere?,in Oslo\n", "embedder"),
    "n.jsonl": ('{"anchor": "a", "positive": "b", "negative": "c"}\n', "embedder"),
}


def detected(path):
    return detect_task(TextFile(path), {}, None)


@pytest.mark.parametrize("name", FILES)
def test_the_task_is_told_from_the_file(tmp_path, name):
    content, task = FILES[name]
    assert detected(write(tmp_path / name, content)).task == task


def test_columns_without_known_names_are_told_by_their_cells(tmp_path):
    assert detected(write(tmp_path / "a.tsv", REVIEWS)).flags == {
        "column_names": "text,label,column3"
    }
    flags = detected(write(tmp_path / "b.tsv", f"Anfrage\tTeam\tNr\n{REVIEWS}")).flags
    assert flags == {"text_column": "Anfrage", "label_column": "Team"}
    first = "the good and bad cat\tpositive,negative\tid\n"
    assert "column_names" in detected(write(tmp_path / "d.tsv", first + REVIEWS)).flags
    by_stars = "review,stars\n" + "".join(f"film {n},{1 + n // 310}\n" for n in range(400))
    assert detected(write(tmp_path / "e.csv", by_stars)).flags["label_column"] == "stars"
    named = TextFile(write(tmp_path / "c.tsv", f"text\tlabel\ttext_pair\n{REVIEWS}"))
    assert not detect_task(named, {}, "labels").flags


@pytest.mark.parametrize("first", ["['b' 'a']", '["b", "a"]', "{'b', 'a'}", "b|a", "[]"])
def test_a_first_row_with_a_list_of_known_labels_is_no_header(tmp_path, first):
    cells = [first, *["['a']", "['b' 'c']"] * 5]
    rows = "".join(f"the film {n}\t{cell}\n" for n, cell in enumerate(cells))
    assert detected(write(tmp_path / "a.tsv", rows)).flags == {"column_names": "text,label"}


def test_telling_the_task_does_not_hold_the_file(tmp_path):
    def peak(num_rows):
        rows = "".join(f"{'the film ' * 50}{n}\t{n % 3}\n" for n in range(num_rows))
        path = write(tmp_path / f"{num_rows}.tsv", rows)
        with support.tracing_memory() as most_bytes:
            assert detected(path).task == "labels"
            return most_bytes()

    assert peak(40_000) < 1.5 * peak(10_000)


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ("question,context,answer,label\na,b,c,1\n", "--task=answers or --task=labels"),
        ("word,label\ncat,animal\n", "--task=entities or --task=labels"),
        ("title,text,stars\n" + "a,b c,1\nd,e f,5\n" * 2, "--task=embedder or --task=labels"),
        ("question,answer\n" + "a b,yes\n" * 310 + "c d,no\n" * 9, "--task=embedder or"),
        (f"what did you think of it\trare\tid\n{REVIEWS}", "may be a header"),
        ("one,two\na b,c d\ne f,g h\n", "--label_column"),
    ],
)
def test_an_ambiguous_file_names_the_flag(tmp_path, content, flag):
    assert flag in refusal("train", write(tmp_path / "a.csv", content), output_dir=tmp_path / "run")


def test_a_folder_of_splits_is_a_data_dir(tmp_path):
    path = write(tmp_path / "train.csv", "text,label\n")
    assert training_file(str(tmp_path)) == ("data_dir", path)


def test_the_rate_and_the_epochs_follow_the_sizes():
    tiny, base = map(bertkit.BertConfig.named, ("tiny", "base"))
    assert (hyperparameters.learning_rate(tiny), hyperparameters.learning_rate(base)) == (
        7e-4,
        4e-5,
    )
    assert [hyperparameters.num_epochs(base, rows) for rows in (50, 10_000, 10**6)] == [30, 3, 2]
    assert hyperparameters.num_epochs(tiny, 10_000) == 13


@pytest.fixture
def chosen(monkeypatch, tmp_path):
    """The options that the script would get."""
    calls = []
    monkeypatch.setattr(Invocation, "run", lambda call: calls.append(call.options()))

    def options_for(*arguments, **flags):
        bertkit.run("train", *arguments, output_dir=tmp_path / "run", **flags)
        return calls.pop()

    return options_for


@pytest.mark.parametrize("file", ["train.csv", "train.txt", "train.json", "swag-train.csv"])
def test_rows_are_held_out_and_a_typed_flag_wins(chosen, toys, pretrained, file):
    options = chosen(toys / file, "--learning_rate", "0.5", init_checkpoint=pretrained)
    assert (options.learning_rate, options.optimizer) == (0.5, "adamw")
    assert options.eval_fraction == 0.1 and options.keep_best and options.early_stopping_patience


def test_few_rows_a_class_get_a_fitted_head_and_all_train(chosen, trained, tmp_path):
    file = write_table(tmp_path / "few.csv", [("text", "label"), *support.reviews(20)])
    options = chosen(file, init_checkpoint=trained("run_embedder"))
    assert (options.fit_head, options.pooling, options.eval_fraction) == (True, "mean", 0)
    assert options.num_train_epochs == 0
    file = write_table(tmp_path / "more.csv", [("text", "label"), *support.reviews(30)])
    assert chosen(file, init_checkpoint=trained("run_embedder")).num_train_epochs == 2


@pytest.mark.parametrize("flags", [{"learning_rate": 1e-4}, {"class_weights": "balanced"}])
def test_a_flag_of_the_steps_gets_steps_from_few_rows(chosen, trained, tmp_path, flags):
    file = write_table(tmp_path / "few.csv", [("text", "label"), *support.reviews(20)])
    assert chosen(file, init_checkpoint=trained("run_embedder"), **flags).num_train_epochs == 2


def test_a_run_that_0_1_began_keeps_what_that_version_chose(chosen, trained, tmp_path):
    rows = [(f"{text} " * 30, label) for text, label in support.reviews(20)]
    file = write_table(tmp_path / "long.csv", [("text", "label"), *rows])
    settings = {"num_steps": 3, "epoch_size": 20, "train_batch_size": 16, "learning_rate": 9e-4}
    run = {
        "start": None,
        "data": "",
        "settings": settings | {"long_text": "head", "fit_head": True},
    }
    (tmp_path / "run").mkdir()
    choices = []
    for since_0_2 in ({}, {"groups_duplicates": True}):
        ModelMetadata(run=run | since_0_2).write(str(tmp_path / "run"))
        options = chosen(file, init_checkpoint=trained("run_embedder"))
        choices.append((options.long_text, options.num_train_epochs, options.learning_rate == 9e-4))
    assert choices == [("head", 3, True), ("whole", 0, False)]


@pytest.mark.parametrize(("script", "epochs"), [("run_classifier", 2), ("run_embedder", 0)])
def test_few_rows_without_a_fitted_head_get_the_usual_run(
    chosen, trained, tmp_path, script, epochs
):
    file = write_table(tmp_path / "few.csv", [("text", "label"), *support.reviews(20)])
    fitted, usual = (
        chosen(file, init_checkpoint=trained(script), **flags)
        for flags in ({}, {"fit_head": False})
    )
    assert (fitted.eval_fraction, fitted.num_train_epochs) == (0, epochs)
    assert (usual.eval_fraction, usual.num_train_epochs) == (0.1, 30)


def test_texts_of_many_windows_get_fewer_epochs(chosen, trained, tmp_path):
    draw = random.Random(0)
    rows = [(" ".join(draw.choices(support.NOUNS, k=45)), "ab"[n % 2]) for n in range(60)]
    file = write_table(tmp_path / "long.csv", [("text", "label"), *rows])
    flags = {"init_checkpoint": trained("run_embedder"), "max_seq_length": 20}
    whole, cut = chosen(file, **flags), chosen(file, **flags, long_text="head")
    assert (whole.fit_head, whole.num_train_epochs, cut.num_train_epochs) == (True, 3, 6)


@pytest.mark.parametrize(("own", "expected"), [(8192, 512), (256, None)])
def test_an_embedder_for_long_texts_trains_on_512_tokens(chosen, tmp_path, own, expected):
    start = add_modules(
        write_relative(tmp_path / "start", "modernbert"),
        ("Pooling", {}),
        sentence_bert_config={"max_seq_length": own},
    )
    config = json.loads((start / "config.json").read_text()) | {"max_position_embeddings": 8192}
    write(start / "config.json", json.dumps(config))
    rows = [(text, f"the {text}") for text, _ in support.reviews(20)]
    pairs = write_table(tmp_path / "pairs.csv", [("query", "positive"), *rows])
    assert chosen(pairs, init_checkpoint=start).explicit("max_seq_length") == expected


def test_a_flag_that_needs_a_dev_set_gets_one_from_few_rows(chosen, trained, tmp_path):
    file = write_table(tmp_path / "few.csv", [("text", "label"), *support.reviews(20)])
    assert (
        chosen(file, init_checkpoint=trained("run_embedder"), keep_best=True).eval_fraction == 0.1
    )


def test_a_fitted_head_on_little_data_is_trained_briefly_and_gently(chosen, toys, trained):
    fitted, plain = (
        chosen(toys / "train.csv", init_checkpoint=trained("run_embedder"), **flags)
        for flags in ({}, {"fit_head": False})
    )
    assert fitted.num_train_epochs == 6 < plain.num_train_epochs
    assert fitted.learning_rate == pytest.approx(plain.learning_rate / 2, rel=0.05)


def test_many_classes_on_an_embedder_get_half_the_epochs_at_twice_the_rate(
    chosen, trained, tmp_path
):
    rows = [(f"the cat {number}", f"class {number % 50}") for number in range(2500)]
    file = write_table(tmp_path / "many.csv", [("text", "label"), *rows])
    short, usual = (
        chosen(file, init_checkpoint=trained("run_embedder"), **flags)
        for flags in ({}, {"keep_best": True})
    )
    assert (short.num_train_epochs, usual.num_train_epochs) == (15, 30)
    assert short.learning_rate == pytest.approx(2 * usual.learning_rate, rel=0.05)
    assert short.calibrate and not short.keep_best


def test_many_classes_of_long_texts_get_fewer_epochs_still(chosen, trained, tmp_path):
    draw = random.Random(0)
    rows = [(" ".join(draw.choices(support.NOUNS, k=45)), f"class {n % 50}") for n in range(2500)]
    file = write_table(tmp_path / "many.csv", [("text", "label"), *rows])
    flags = {"init_checkpoint": trained("run_embedder"), "max_seq_length": 20}
    whole, cut = chosen(file, **flags), chosen(file, **flags, long_text="head")
    assert whole.fit_head and whole.num_train_epochs < cut.num_train_epochs == 15


def test_a_file_too_small_for_a_dev_set_is_told_so(chosen, toys, pretrained, tmp_path, caplog):
    chosen(toys / "train.csv", init_checkpoint=pretrained)
    assert "no score" not in caplog.text
    file = write_table(tmp_path / "a.csv", [("text", "label"), *support.reviews(4)])
    chosen(file, init_checkpoint=pretrained)
    assert "no score" in caplog.text


def test_a_folder_of_questions_gives_all_its_shards_and_its_dev_set(chosen, pretrained, tmp_path):
    shards = [
        write(tmp_path / f"data/train-0000{n}-of-00002.json", support.squad(20, n, n / 2))
        for n in range(2)
    ]
    dev = write(tmp_path / "data/dev-v2.0.json", support.squad(5))
    options = chosen(tmp_path / "data", init_checkpoint=pretrained)
    assert (options.train_file, options.predict_file) == (",".join(shards), dev)
    assert options.do_eval and options.version_2_with_negative and not options.holds_out


def test_a_glue_task_is_scored_on_its_own_dev_set(chosen, pretrained, tmp_path):
    for name in ("train", "dev"):
        write(tmp_path / f"data/{name}.tsv", "sentence\tlabel\na cat\t0\na dog\t1\n")
    options = chosen(tmp_path / "data", init_checkpoint=pretrained, task_name="SST-2")
    assert options.do_eval and options.keep_best


@pytest.mark.parametrize("ending", ["json", "txt"])
def test_a_folders_file_is_found_again_by_the_script(chosen, pretrained, tmp_path, ending):
    rows = [{"text": text, "label": label} for text, label in support.reviews(40)]
    lines = "".join("__label__{label} {text}\n".format(**row) for row in rows)
    write(tmp_path / f"data/train.{ending}", json.dumps(rows) if ending == "json" else lines)
    assert chosen(tmp_path / "data", init_checkpoint=pretrained).data_dir == str(tmp_path / "data")


def test_blank_answers_are_not_taken_for_unanswerable_questions(pretrained, tmp_path):
    path = write(tmp_path / "a.csv", "question,context,answer\nWho?,anna saw,anna\nWhy?,a cat,\n")
    message = refusal("train", path, output_dir=tmp_path / "run", init_checkpoint=pretrained)
    assert "line 3" in message and "--version_2_with_negative" in message


def test_two_versions_of_a_split_are_not_chosen_between(tmp_path):
    for version in ("1.1", "2.0"):
        write(tmp_path / f"train-v{version}.json", support.squad(3))
    assert "Name one with --train_file" in refusal("train", tmp_path, output_dir=tmp_path / "run")


def test_an_embedder_keeps_its_best_weights(chosen, toys, pretrained):
    assert chosen(toys / "train.csv", init_checkpoint=pretrained, task="embedder").keep_best


def test_a_finished_run_keeps_no_checkpoints_and_a_dry_run_loads_nothing(
    chosen, toys, pretrained, tmp_path
):
    run = shutil.copytree(pretrained, tmp_path / "run")
    flags = {"init_checkpoint": pretrained, "output_dir": run}
    assert bertkit.train(toys / "train.csv", **flags, dry_run=True) is None
    assert list(run.glob("model.ckpt*"))
    assert bertkit.train(toys / "train.csv", **flags).config.hidden_size == 32
    assert not list(run.glob("model.ckpt*"))


def test_a_flag_of_another_script_is_named(toys, tmp_path):
    message = refusal("train", toys / "train.csv", output_dir=tmp_path, doc_stride=3)
    assert "--doc_stride is not a flag of run_classifier" in message


@pytest.mark.slow
def test_the_printed_command_makes_the_same_model(toys, pretrained, tmp_path, caplog):
    flags = {"init_checkpoint": pretrained, "learning_rate": 1e-3, "num_train_epochs": 8}
    model = bertkit.train(toys / "train.csv", output_dir=tmp_path / "first", **flags)
    assert model.predict("a good cat").label == "positive"
    assert not list(tmp_path.glob("first/model.ckpt*"))
    [line] = [message for message in caplog.messages if message.startswith("\n$ bertkit")]
    assert bertkit.main(shlex.split(line.replace("/first", "/second"))[2:]) == 0
    assert largest_difference(*(read_weights(tmp_path / name) for name in ("first", "second"))) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "metric", "least"),
    [
        ("train.txt", "eval_f1", 0.9),
        ("train.json", "f1", 90),
        ("swag-train.csv", "eval_accuracy", 0.9),
    ],
)
def test_every_task_learns_and_is_scored_on_held_out_rows(
    toys, pretrained, tmp_path, file, metric, least
):
    flags = {"init_checkpoint": pretrained, "learning_rate": 2e-3, "num_train_epochs": 8}
    assert bertkit.run("train", toys / file, output_dir=tmp_path, **flags)[metric] > least
    assert 20 < json.loads((tmp_path / "review.json").read_text())["num_rows"] < 45


@pytest.mark.slow
def test_few_rows_give_an_ordinary_model_and_a_cross_validated_report(trained, tmp_path):
    file = write_table(tmp_path / "few.csv", [("text", "label"), *support.reviews(20)])
    run = tmp_path / "run"
    model = bertkit.train(file, output_dir=run, init_checkpoint=trained("run_embedder"))
    texts, labels = zip(*support.reviews(40, seed=5), strict=True)
    assert np.mean([each.label for each in model.predict(texts)] == np.array(labels)) > 0.9
    assert "20 rows in cross-validation" in (run / "report.html").read_text()
    words = "bert/embeddings/word_embeddings"
    assert (read_weights(run)[words] == read_weights(trained("run_embedder"))[words]).all()
    again = bertkit.train(file, output_dir=run, init_checkpoint=trained("run_embedder"))
    assert again.predict(texts[0]) == model.predict(texts[0])
    bertkit.run("export", model=run, format="huggingface", output_dir=tmp_path / "export")
    metadata = (tmp_path / "export/README.md").read_text()
    assert (
        "- Labels: negative, positive" in metadata and "- Start model: run\\_embedder" in metadata
    )
    assert "on rows in cross-validation" in metadata


def test_the_added_layer_puts_the_mean_in_the_first_place(pretrained):
    from inference.predictor import Predictor
    from inference.tensorflow_backend import TensorFlowBackend
    from model_io.task_spec import NO_HEAD
    from model_io.trained_model import TrainedModel

    model = TrainedModel.of(with_mean_layer(open_model(str(pretrained))), NO_HEAD)
    found = Predictor(model, TensorFlowBackend(model)).embed("a good cat saw oslo", "cls")
    mean = bertkit.load(pretrained).embed("a good cat saw oslo", "mean")
    assert np.corrcoef(found, mean)[0, 1] > 0.998


@pytest.mark.parametrize("fit_head", [False, True])
def test_several_labels_start_at_their_odds_or_fitted(trained, tmp_path, fit_head):
    rows = [
        (text, f"{label}|rare" if n < 2 else label)
        for n, (text, label) in enumerate(support.reviews(60))
    ]
    file = write_table(tmp_path / "a.csv", [("text", "label"), *rows])
    flags = {
        "eval_fraction": 0,
        "num_train_epochs": 1,
        "learning_rate": 1e-9,
        "problem_type": "multi_label",
    }
    flags |= {} if fit_head else {"fit_head": False}
    model = bertkit.train(
        file, init_checkpoint=trained("run_embedder"), output_dir=tmp_path / "run", **flags
    )
    scores = [each.scores for each in model.predict([text for text, _ in rows])]
    assert np.mean([each["rare"] for each in scores]) == pytest.approx(2.5 / 61, abs=0.01)
    if fit_head:
        said = [each["positive"] > 0.5 for each in scores]
        assert said == [label.startswith("positive") for _, label in rows]


def test_entities_in_other_languages_start_from_a_model_that_was_trained_on_tokens():
    def chosen(task, prefer):
        return hyperparameters.start_model(task, prefer, is_english=False, needs_vectors=False)

    assert chosen("entities", "balance").endswith("bert-base-multilingual-cased")
    assert "MiniLM" in chosen("entities", "speed") and "MiniLM" in chosen("labels", "balance")
