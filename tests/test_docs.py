"""The manual's examples. Blocks marked bash or python run; those marked sh need other data."""

import os
import re
import shlex
import socket
import subprocess
import sys
from pydoc_data.topics import topics

import pytest

from cli.commands import find_command
from core.flags import define_flags
from core.process_settings import users_environment
from inference.evaluation import read_results
from tests.support import ROOT, finish, python, start, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TINY = "google/bert_uncased_L-2_H-128_A-2"
SMALL_SIZES = {
    r"--hours=\d+": "--num_train_steps=4 --max_seq_length=32",
    r"--num_train_epochs=\d+": "--num_train_epochs=1",
    r"bertkit train": "bertkit train --init_checkpoint=google/any",
    r"bertkit (train|distill)": r"\g<0> --num_train_epochs=1",
    r"bertkit check-labels": r"\g<0> --model=google/any",
    r"EPOCHS, BATCH_SIZE = \d+": "EPOCHS, BATCH_SIZE = 1",
    # Two replicas, on one CPU.
    r"import tensorflow as tf\n": r"\g<0>tf.config.set_logical_device_configuration("
    "tf.config.list_physical_devices()[0], [tf.config.LogicalDeviceConfiguration()] * 2)\n",
    r"MirroredStrategy\(\)": 'MirroredStrategy(["CPU:0", "CPU:1"])',
}
# `bertkit` hands its arguments to the test, and waits for the outcome. In a pipe it runs by itself.
BERTKIT_FUNCTION = """
bertkit() {{
  if [[ -p /dev/stdin || ! /dev/stdout -ef {log} ]]; then {launcher} "$@"; return; fi
  printf '%s\\0' "$PWD" "$@" > {request}
  echo >&{channel}
  read -r <&{channel}
}}
"""


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S))


def shell(script, folder, **environment):
    result = subprocess.run(
        ["bash", "-euc", script],
        cwd=folder,
        env=users_environment() | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def shell_with_forks(script, folder):
    """Each `bertkit` command of the script runs in a fork, which has TensorFlow imported."""
    log, request = folder / "shell.log", folder / "request"
    ours, theirs = socket.socketpair()
    function = BERTKIT_FUNCTION.format(
        log=shlex.quote(str(log)),
        request=shlex.quote(str(request)),
        launcher=shlex.join([sys.executable, str(ROOT / "bertkit.py")]),
        channel=theirs.fileno(),
    )
    with theirs, log.open("w") as output:
        process = subprocess.Popen(
            ["bash", "-euc", function + script],
            cwd=folder,
            env=users_environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
        )
    with process, ours:
        while ours.recv(1):
            place, *arguments = request.read_text().split("\0")[:-1]
            finish(start(*arguments, prelude=f"import os; os.chdir({place!r})"))
            ours.sendall(b"\n")
    assert process.returncode == 0, log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pages", "made"),
    [
        # The guides go on from the README's training run.
        (
            ["README.md", "docs/guide-classify.md", "docs/serving.md"],
            [
                "exports/tickets/1/saved_model.pb",
                "runs/tickets/predictions.csv",
                "labels_to_check.csv",
                "runs/week2/report.html",
                "exports/tickets-int8/quantization.md",
                "runs/student/distillation.md",
            ],
        ),
        (["docs/guide-search.md"], ["runs/tickets.vectors/vectors.npy", "runs/embedder/vocab.txt"]),
        (["docs/migration.md"], ["classifier.keras"]),
        (["docs/keras.md"], ["attention.png", "tickets.keras", "runs/encoder/vocab.txt"]),
        (["docs/notebooks.md"], ["runs/frame/report.html"]),
        (["docs/guide-domain.md"], ["domain/classifier/eval_results.txt"]),
        (["docs/reproducing.md"], ["runs/sweep/results.md"]),
        (["docs/guide-language.md"], ["language/bert/eval_results.txt"]),
    ],
    ids=lambda names: names[0],
)
def test_a_page_runs_at_small_size_on_a_toy_model(pretrained, trained, tmp_path, pages, made):
    toy_models = {
        r"(google[-/]|sentence-transformers/)[\w/-]+": str(pretrained),
        r"cross-encoder/[\w-]+": str(trained("run_classifier")),
    }
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in list(topics)[:20]:
        write(tmp_path / f"documents/{name}.txt", topics[name])
    for page in pages:
        commands, program = (blocks(ROOT / page, language) for language in ("bash", "python"))
        for pattern, small in (SMALL_SIZES | toy_models).items():
            commands, program = (re.sub(pattern, small, text) for text in (commands, program))
        shell_with_forks(commands, tmp_path)
        python(f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{program}", cwd=tmp_path)
    assert [name for name in made if not (tmp_path / name).exists()] == []


def test_the_guides_training_command_is_the_one_that_the_readme_runs():
    command = blocks(ROOT / "docs/guide-classify.md", "sh")
    assert "bertkit train" in command and command in blocks(ROOT / "README.md", "bash")


@pytest.mark.slow
@pytest.mark.parametrize("has_hub", [True, False])
def test_the_quickstart_beats_the_majority_class(hub, tmp_path, has_hub):
    if not os.path.samefile(sys.prefix, ROOT / ".venv"):
        pytest.skip("the quickstart runs in .venv, and these tests do not")
    offline = {} if has_hub and hub(TINY) else {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    output = shell(shlex.join(["scripts/quickstart", str(tmp_path)]), ROOT, **offline)
    assert ("starts from scratch" in output) != has_hub
    assert read_results(tmp_path / "tickets/eval_results.txt")["eval_accuracy"] > 0.4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_in_a_command_exists(page):
    lines = (blocks(page, "sh") + blocks(page, "bash")).replace("\\\n", " ")
    for name, rest in re.findall(r"(?:python|bertkit) ([a-z][\w.-]+) (.*)", lines):
        flags = define_flags(find_command(name).options_type)
        assert set(re.findall(r"--(\w+)", rest)) <= {*flags, "flagfile"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
