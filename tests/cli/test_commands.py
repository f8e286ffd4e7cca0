import io
import json
import runpy
import shlex
import sys

import numpy as np
import pytest
import tensorflow as tf

import bertkit
from cli.commands import find_command
from core.flags import define_flags, parse
from core.lazy_import import import_by_name
from tasks.classification import own_data
from tasks.classification.options import ClassifierOptions
from tests.support import (
    ROOT,
    as_flags,
    finish,
    largest_difference,
    python,
    read_weights,
    start,
    write,
)

TPU = "use_tpu=False tpu_name tpu_zone gcp_project master num_tpu_cores=8 iterations_per_loop=1000"
TRAINING = f"""{TPU} save_checkpoints_steps=1000 bert_config_file output_dir init_checkpoint
    do_train=False train_batch_size=32 learning_rate=5e-05"""
FINE_TUNING = f"""{TRAINING} vocab_file do_lower_case=True do_predict=False predict_batch_size=8
    num_train_epochs=3.0 warmup_proportion=0.1"""
ORIGINAL_FLAGS = {
    "create_pretraining_data": """input_file output_file vocab_file do_lower_case=True
        do_whole_word_mask=False max_seq_length=128 max_predictions_per_seq=20 random_seed=12345
        dupe_factor=10 masked_lm_prob=0.15 short_seq_prob=0.1""",
    "run_pretraining": f"""{TRAINING} input_file max_seq_length=128 max_predictions_per_seq=20
        do_eval=False eval_batch_size=8 num_train_steps=100000 num_warmup_steps=10000
        max_eval_steps=100""",
    "run_classifier": f"{FINE_TUNING} data_dir task_name max_seq_length=128 do_eval=False "
    "eval_batch_size=8",
    "run_squad": f"""{FINE_TUNING} train_file predict_file max_seq_length=384 doc_stride=128
        max_query_length=64 n_best_size=20 max_answer_length=30 verbose_logging=False
        version_2_with_negative=False null_score_diff_threshold=0.0""",
    "extract_features": """input_file output_file vocab_file bert_config_file init_checkpoint
        layers=-1,-2,-3,-4 max_seq_length=128 do_lower_case=True batch_size=32 use_tpu=False master
        num_tpu_cores=8 use_one_hot_embeddings=False""",
}


@pytest.mark.parametrize("script", ORIGINAL_FLAGS)
def test_every_flag_of_the_original_has_its_default(script):
    flags = define_flags(find_command(script).options_type)
    for name, _, default in (flag.partition("=") for flag in ORIGINAL_FLAGS[script].split()):
        assert str(flags[name].default) in ([default] if default else ["None", ""])
    assert "random_seed" in flags


def test_flags_take_absls_spellings_and_a_flag_file(tmp_path):
    more = write(tmp_path / "flags", "# A comment.\n--task_name=mrpc\n--data_dir=glue\n")
    arguments = ["--do_train=true", "--nodo_lower_case", "--output_dir", "x", f"--flagfile={more}"]
    options = parse(ClassifierOptions, arguments)
    assert (options.do_train, options.do_lower_case, options.task_name) == (True, False, "mrpc")


def test_a_recipe_is_found_from_any_folder_unless_the_user_has_one_of_that_name(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    needed = ["--data_dir=glue", "--output_dir=x"]
    for recipe in (["--flagfile=recipes/mrpc.flags"], ["--flagfile", "recipes/mrpc.flags"]):
        assert parse(ClassifierOptions, [*recipe, *needed]).task_name == "MRPC"
    write(tmp_path / "recipes/mrpc.flags", "--task_name=RTE\n--do_eval\n")
    assert parse(ClassifierOptions, [*recipe, *needed]).task_name == "RTE"


@pytest.mark.parametrize("script", [*ORIGINAL_FLAGS, "run_ner", "run_swag"])
def test_the_command_in_a_script_s_docstring_reaches_the_run_that_bertkit_has(script, monkeypatch):
    path, command, calls = str(ROOT / f"{script}.py"), find_command(script), []
    _, line = runpy.run_path(path)["__doc__"].replace("\\\n", "").split("\n\npython ")
    module, _, function = command.function.partition(":")
    monkeypatch.setattr(import_by_name(module), function, calls.append)
    monkeypatch.setattr(sys, "argv", shlex.split(line))
    runpy.run_path(path, run_name="__main__")
    assert sys.argv[0] == f"{script}.py" and [type(each) for each in calls] == [
        command.options_type
    ]
    sys.argv.append("--wrong")
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(path, run_name="__main__")


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("run_squad --do_train", "--output_dir is required"),
        ("run_squad --output_dir=x", "nothing to do"),
        ("run_squad --output_dir=x --do_train false", "'false' belongs to no flag"),
        ("run_ner --learning_rat=1", "learning_rate"),
        ("run_ner --output_dir=x --train_batch_size=0", "--train_batch_size must be at least 1"),
        (
            "create_pretraining_data --input_file=a --vocab_file=b --output_file=c --num_shards=2",
            "*",
        ),
        ("run_clasifier", "Did you mean run_classifier?"),
        ("export --model=x --output_dir=y --format=gguf", "saved_model, saved_model_text"),
        ("info ./no/such/model", "no such checkpoint"),
    ],
)
def test_a_mistake_ends_in_one_short_message(capsys, arguments, fragment):
    assert bertkit.main(arguments.split()) == 1
    message = capsys.readouterr().err
    assert message.startswith("error: ") and fragment in message and message.count("\n") <= 2


def test_importing_help_and_flag_errors_need_no_tensorflow_and_change_nothing():
    program = """
import logging, os, sys
state = lambda: (dict(os.environ), sys.path[:], logging.root.handlers[:], sys.excepthook)
before = state()
import bertkit
assert state() == before
assert bertkit.main([]) == 0
from cli.commands import all_commands
for name in all_commands():
    assert (bertkit.main([name, "--help"]), bertkit.main([name, "--wrong"])) == (0, 1)
assert not {"tensorflow", "numpy"} & sys.modules.keys()
"""
    output = python(program)
    assert "glue-submission" in output and "no effect in TensorFlow 2" in " ".join(output.split())


def test_the_public_names_exist():
    assert all(callable(getattr(bertkit, name)) for name in bertkit.__all__)


@pytest.mark.slow
def test_a_compiled_run_prints_our_lines_and_none_of_tensorflows(
    pretraining_flags, pretrained, tmp_path
):
    flags = pretraining_flags | {"xla": "on", "output_dir": tmp_path}
    output = finish(start("run_pretraining", fresh=True, **flags))
    lines = [line for line in output.splitlines() if "NVIDIA card" not in line]
    first_words = [line.split()[0] for line in lines]
    assert first_words == ["Devices:", "Training", "Trained", "The", "Wrote"]
    assert "tokens/s" in output
    assert largest_difference(read_weights(tmp_path), read_weights(pretrained)) < 1e-5


@pytest.mark.parametrize(
    "allocate",
    [
        pytest.param(np.ones, id="numpy"),
        # Its allocator waits ten seconds before it gives up.
        pytest.param(tf.zeros, id="tensorflow", marks=pytest.mark.slow),
    ],
)
def test_running_out_of_memory_names_the_flags_that_help(
    task_flags, tmp_path, monkeypatch, capsys, allocate
):
    monkeypatch.setattr(own_data, "read_task", lambda *_: allocate([1 << 55]))
    flags = as_flags(task_flags["run_classifier"] | {"output_dir": tmp_path})
    assert bertkit.main(["run_classifier", *flags]) == 1
    assert "raise --gradient_accumulation_steps" in capsys.readouterr().err


def test_info_describes_models_and_records(trained, toys, capsys):
    names = [str(trained("run_classifier")), str(toys / "train.tfrecord")]
    assert bertkit.main(["info", *names, f"--vocab_file={toys / 'vocab.txt'}"]) == 0
    output = " ".join(capsys.readouterr().out.split())
    for fact in ("labels negative, positive", "max_predictions_per_seq 5", "first record [CLS]"):
        assert fact in output


@pytest.mark.parametrize(
    ("script", "lines", "field", "expected"),
    [
        (
            "run_classifier",
            'a good cat\n\n{"text": "a bad cat"}',
            "label",
            ["positive", None, "negative"],
        ),
        ("run_squad", "Where? ||| the cat Oslo is", "text", ["Oslo"]),
        ("run_swag", "a film ||| the cat bad ||| the cat good", "index", [1]),
        ("run_ner", "the cat\n", "entities", [[]]),
    ],
)
def test_predict_turns_piped_lines_into_json_lines(
    trained, monkeypatch, capsys, script, lines, field, expected
):
    pipe = io.BufferedReader(io.BytesIO(lines.encode("utf-8-sig")))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
    assert bertkit.main(["predict", "--model", str(trained(script))]) == 0
    results = map(json.loads, capsys.readouterr().out.splitlines())
    assert [result.get(field) for result in results] == expected


def test_predict_is_readable_on_a_terminal(trained, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert bertkit.main(["predict", "--model", str(trained("run_classifier")), "a good cat"]) == 0
    heading, result = capsys.readouterr().out.splitlines()
    assert heading == "a good cat" and result.endswith("  positive")


def test_predict_keeps_a_files_own_fields(trained, tmp_path):
    path = write(tmp_path / "in.jsonl", '{"id": 7, "text": "a good cat", "label": "mine"}\n')
    flags = {"model": trained("run_classifier"), "output_file": tmp_path / "out"}
    bertkit.run("predict", **flags, input_file=path)
    result = json.loads((tmp_path / "out").read_text())
    assert (result["id"], result["input_label"], result["label"]) == (7, "mine", "positive")
