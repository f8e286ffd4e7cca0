import signal

import pytest

import bertkit
from apps.experiments import sweep
from apps.experiments.options import SweepOptions
from apps.experiments.runs import Outcome
from apps.experiments.sweep import TRAINING_SIZES
from core.flags import parse
from inference.evaluation import read_results
from tests.support import ROOT, finish, refusal, start, write


def cells(table, row):
    line = next(line for line in table.splitlines() if line.startswith(f"| {row} "))
    return [cell.strip() for cell in line.strip("|").split("|")]


def test_it_picks_on_dev_and_continues_where_it_stopped(launched, tmp_path, capsys):
    flags = {"data_dir": "tags", "init_checkpoint": "model", "max_seq_length": 16}
    flags |= {"train_batch_size": 16, "num_train_epochs": 2, "output_dir": tmp_path}
    flags["learning_rate"] = "0,1e-3,0.001,2e-3"
    bertkit.run("sweep", "run_ner", **flags, random_seed=1)
    capsys.readouterr()
    best = bertkit.run("sweep", "run_ner", **flags, random_seed=[1, 4], eval_batch_size=4)
    assert len(launched) == len({options.output_dir for options in launched}) == 6

    assert best == {"tagging": pytest.approx(82.5)}
    row = cells(capsys.readouterr().out, "tagging")
    assert row[2:4] == ["82.5 ± 2.1", "17.5 ± 2.1"]
    assert row[4] == "96.4 dev, 92.4 test (Base on CoNLL-2003)"
    assert row[5:] == ["0.001", "16", "2", "160"]
    report = (tmp_path / "results.md").read_text()
    assert report.count("| tagging ") == 7 and "rate0.001_batch16_epochs2.0_seed4`" in report
    assert not list(tmp_path.glob("*/model.ckpt*"))

    message = refusal("sweep", "run_ner", **flags | {"max_seq_length": 20}, random_seed=[3, 1])
    assert "length=16, not with --max_seq_length=20" in message and len(launched) == 6


@pytest.mark.parametrize("flag", ["data_dir", "train_file"])
@pytest.mark.parametrize("name", ["train.txt", "eng.train"])
def test_finished_runs_do_not_stand_for_data_that_was_edited(launched, tmp_path, flag, name):
    write(tmp_path / name, "Anna B-PER")
    source = tmp_path if flag == "data_dir" else tmp_path / name
    flags = {flag: source, "init_checkpoint": "model", "output_dir": tmp_path / "runs"}
    flags["eval_file"] = "dev.txt"
    assert bertkit.run("sweep", "run_ner", **flags) == bertkit.run("sweep", "run_ner", **flags)
    write(tmp_path / name, "Anna B-LOC")
    assert "data that has changed" in refusal("sweep", "run_ner", **flags) and len(launched) == 1


def test_the_glue_average_is_the_papers(tmp_path, capsys):
    base = {"MNLI": 84.6, "QQP": 71.2, "QNLI": 90.5, "SST-2": 93.5, "CoLA": 52.1, "STS-B": 85.8}
    base |= {"MRPC": 88.9, "RTE": 66.4, "WNLI": 0.0}

    def outcome(task, score):
        flags = dict.fromkeys(["learning_rate", "train_batch_size", "num_train_epochs"], 1)
        flags |= {"random_seed": 1, "output_dir": task}
        scores = {"eval_x": score / 100} | ({"eval_x_mismatched": 0.834} if task == "MNLI" else {})
        settings = {"main_metric": "eval_x", "epoch_size": min(10_000, TRAINING_SIZES[task])}
        return Outcome(flags, scores, 1, task, [12, 768], settings | {"is_part": False})

    grids = [[[outcome(task, float("nan"))], [outcome(task, base[task])]] for task in base]
    assert sweep.write_report(grids, str(tmp_path))["GLUE average"] == pytest.approx(79.6)
    table = capsys.readouterr().out
    assert cells(table, "GLUE average")[2:4] == ["79.6", "79.6 test (Base)"]
    assert cells(table, "GLUE average")[-1] == "some on a part"
    assert cells(table, "SST-2")[3] == "92.7 dev, 93.5 test (Base)"
    assert (cells(table, "QQP")[-1], cells(table, "RTE")[-1]) == ("10,000 (a part)", "2,490")


def test_the_glue_recipe_is_four_rates_on_eight_tasks_wherever_they_lie(tmp_path):
    for index, task in enumerate(TRAINING_SIZES):
        write(tmp_path / f"{index % 2}/{task}/train.tsv", "")
    explicit = [f"--flagfile={ROOT}/recipes/glue.flags", f"--data_dir={tmp_path}/0,{tmp_path}/1"]
    options = parse(SweepOptions, ["run_classifier.py", *explicit, "--output_dir", "out"])
    grids = [sweep._grid(options, *task) for task in sweep._tasks(options).items()]
    assert [len(grid) for grid in grids] == [4] * 8
    assert grids[1][0][0].options.data_dir == f"{tmp_path}/1/QQP"


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ([], "name the script"),
        (["run_ner", "--data_dir=x", "--learning_rate=1,fast"], "fast"),
        (["run_ner", "--data_dir=x", "--learning_rates=1"], "learning_rates"),
        (["run_ner", "--data_dir=x", "--dry_run"], "estimates one run"),
        (["run_classifier", "--task_name=GLUE", "--data_dir=."], "no folder MNLI"),
    ],
)
def test_a_mistake_is_named_before_any_run(launched, tmp_path, capsys, arguments, fragment):
    assert bertkit.main(["sweep", *arguments, f"--output_dir={tmp_path}"]) == 1
    assert fragment in capsys.readouterr().err and not launched


@pytest.mark.slow
def test_runs_are_processes_that_a_signal_stops_and_the_same_command_resumes(task_flags, tmp_path):
    flags = task_flags["run_ner"] | {"num_train_epochs": 40, "eval_every_steps": 20}
    flags |= {"max_train_examples": 160, "output_dir": tmp_path}
    process = start("sweep", "run_ner", **flags)
    next(line for line in process.stdout if line.startswith("Step 20"))
    process.send_signal(signal.SIGTERM)
    finish(process, status=143)
    output = finish(start("sweep", "run_ner", fresh=True, **flags))
    assert "Resuming" in output and "oneDNN" not in output

    [folder] = tmp_path.glob("rate*")
    row, scores = cells(output, "tagging"), read_results(folder / "eval_results.txt")
    assert (row[2], row[-1]) == (f"{100 * scores['eval_f1']:.1f}", "160 (a part)")
    assert not list(folder.glob("model.ckpt*")) and bertkit.load(folder).labels


@pytest.mark.slow
def test_a_failed_run_stops_the_sweep_with_its_message(task_flags, tmp_path):
    flags = task_flags["run_ner"] | {"train_file": tmp_path / "none", "output_dir": tmp_path}
    assert "no file matches" in finish(start("sweep", "run_ner", **flags), status=1)
