import pytest

from commands.experiments import runs
from commands.flags import parse


@pytest.fixture
def launched(monkeypatch):
    """The output folders of the runs that were started. They run in this process, to be quick."""
    folders = []

    def launch(command, arguments):
        options = parse(command.options_type, arguments)
        folders.append(options.output_dir)
        command.execute(options)

    monkeypatch.setattr(runs, "launch", launch)
    return folders
