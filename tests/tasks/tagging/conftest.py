import pytest

from tasks.tagging.options import NerOptions
from tasks.tagging.run import TaggingTask
from tests.tasks import fakes


@pytest.fixture
def run(tmp_path):
    return fakes.FakeRun(NerOptions, TaggingTask, tmp_path / "run")
