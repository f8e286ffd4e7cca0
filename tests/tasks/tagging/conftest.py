import pytest

from tasks.tagging.options import NerOptions
from tasks.tagging.run import read_task
from tests.tasks import fakes


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(NerOptions, read_task, tmp_path / "run")
