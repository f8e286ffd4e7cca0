import pytest

from cli.flags import parse
from experiments import runs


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
