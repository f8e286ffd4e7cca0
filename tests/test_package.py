"""Installing the package, and using it beside someone else's data.py and modeling.py."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

import bertkit
from tests.support import ROOT, as_flags, python, write
from tests.their_folders import write_relative

pytestmark = pytest.mark.slow

# Modules of the user's own, named like packages of the clone.
USERS_MODULES = ("apps", "cli", "core", "data", "export", "modeling", "tasks", "training")
USERS_PROGRAM = """
import bertkit, data, glob, modeling
model = bertkit.load(glob.glob("sweep/rate*")[0])
assert isinstance(model, bertkit.TextClassifier) and (data.MINE, modeling.MINE) == (1, 1)
label: str | None = model.predict("a good cat").label
print(label, bertkit.__file__)
"""
# The build rewrites import statements, and cannot see names in strings.
LATE_NAMES = """
from bertkit.cli.commands import all_commands
from bertkit.core.lazy_import import import_by_name
from bertkit.model_io.task_spec import NO_HEAD
from bertkit.tasks import heads
names = [command.function for command in all_commands().values()]
for head in [*heads(), NO_HEAD]:
    names += [head.network, head.predictor, head.adapter]
for found in [*map(import_by_name, names), *(getattr(bertkit, name) for name in bertkit.__all__)]:
    assert found.__module__.split(".")[0] == "bertkit", found
"""


def call(*command, cwd, status=0):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """Built from a repository that holds the working tree."""
    clone = tmp_path_factory.mktemp("clone") / "bertkit"
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs", "dist"))
    call("git", "init", cwd=clone)
    call("git", "add", ".", cwd=clone)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    call("git", *identity, "-c", "commit.gpgsign=false", "commit", "-m", "Test", cwd=clone)
    call(sys.executable, "-m", "hatchling", "build", cwd=clone)
    [wheel], [sdist] = (list((clone / "dist").glob(pattern)) for pattern in ("*.whl", "*.tar.gz"))
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{clone}"}


def install(distribution, environment):
    """Returns the new environment's site-packages."""
    venv.create(environment)
    [packages] = environment.glob("lib/*/site-packages")
    # The dependencies are borrowed, and pip still checks that they satisfy the package.
    write(packages / "borrowed.pth", sysconfig.get_path("purelib"))
    pip = [environment / "bin/python", "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    call(*pip, "--no-compile", distribution, cwd=environment)
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"bertkit", "borrowed.pth"}
    return packages


def installed_files(packages):
    [metadata] = packages.glob("bertkit-*.dist-info")
    paths = [
        *(packages / "bertkit").rglob("*.*"),
        metadata / "entry_points.txt",
        metadata / "METADATA",
    ]
    return {path.relative_to(packages): path.read_bytes() for path in paths}


def test_the_sdist_and_the_repository_install_the_same_files_as_the_wheel(distributions, tmp_path):
    files = {
        kind: installed_files(install(distribution, tmp_path / kind))
        for kind, distribution in distributions.items()
    }
    assert "bertkit/recipes/mrpc.flags" in map(str, files["wheel"])
    assert files["sdist"] == files["wheel"] and files["git"] == files["wheel"]


def test_pip_s_own_choice_of_dependencies_does_the_job_elsewhere(
    distributions, task_flags, tmp_path
):
    environment, work = tmp_path / "environment", tmp_path / "work"
    venv.create(environment)
    [packages], interpreter = environment.glob("lib/*/site-packages"), environment / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", interpreter]
    if subprocess.run([*pip, "install", "--dry-run", "--retries=0", "tqdm"]).returncode:
        pytest.skip("pip reaches no package index")
    # Nothing is pinned or borrowed, as for a user. Compiling it all would take minutes.
    call(*pip, "install", "--no-compile", distributions["wheel"], cwd=tmp_path)
    for name in USERS_MODULES:
        write(work / f"{name}.py", "MINE = 1\n")

    # A sweep trains in a child process, which has to find the installed package too.
    flags = task_flags["run_classifier"] | {"output_dir": "sweep", "task_name": ""}
    recipe = "--flagfile=recipes/mrpc.flags"
    call(environment / "bin/bertkit", "sweep", "run_classifier", recipe, *as_flags(flags), cwd=work)
    write_relative(work / "roberta", "roberta")
    assert (work / "roberta/tokenizer.json").exists()
    vector = "print(*bertkit.load('roberta').embed('a good cat'))"
    output = python(USERS_PROGRAM + LATE_NAMES + vector, interpreter=interpreter, cwd=work)
    assert output.startswith(f"positive {packages}")
    expected = bertkit.load(work / "roberta").embed("a good cat")
    assert list(map(float, output.splitlines()[-1].split())) == pytest.approx(expected, abs=1e-4)

    write(work / "use.py", USERS_PROGRAM + "wrong: int = model.predict('a').label\n")
    errors = call(
        sys.executable,
        "-m",
        "mypy",
        f"--python-executable={interpreter}",
        "use.py",
        cwd=work,
        status=1,
    )
    assert "use.py:7: error: Incompatible types" in errors and "Found 1 error" in errors
