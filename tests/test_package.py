"""Installing the package, and using it beside someone else's data.py and modeling.py."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support import ROOT, as_flags, python, write

pytestmark = pytest.mark.slow

USERS_PROGRAM = """
import bertkit, data, modeling
model = bertkit.load("run")
assert isinstance(model, bertkit.TextClassifier) and (data.MINE, modeling.MINE) == (1, 1)
label: str | None = model.predict("a good cat").label
print(label, bertkit.__file__)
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


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_one_name_and_does_its_job_elsewhere(distributions, task_flags, tmp_path, kind):
    environment, work = tmp_path / "environment", tmp_path / "work"
    venv.create(environment)
    [packages] = environment.glob("lib/*/site-packages")
    # The dependencies are borrowed, and pip still checks that they satisfy the package.
    write(packages / "borrowed.pth", sysconfig.get_path("purelib"))
    interpreter = environment / "bin/python"
    pip = [interpreter, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    call(*pip, distributions[kind], cwd=tmp_path)
    assert {path.name.split("-")[0] for path in packages.iterdir()} == {"bertkit", "borrowed.pth"}

    for name in ("data.py", "modeling.py"):
        write(work / name, "MINE = 1\n")
    flags = as_flags(task_flags["run_classifier"] | {"output_dir": "run"})
    call(environment / "bin/bertkit", "run_classifier", *flags, cwd=work)
    output = python(USERS_PROGRAM, interpreter=interpreter, cwd=work)
    assert output.startswith(f"positive {packages}")
    if kind == "wheel":
        write(work / "use.py", USERS_PROGRAM + "wrong: int = model.predict('a').label\n")
        errors = call(interpreter, "-m", "mypy", "use.py", cwd=work, status=1)
        assert "use.py:7: error: Incompatible types" in errors and "Found 1 error" in errors
