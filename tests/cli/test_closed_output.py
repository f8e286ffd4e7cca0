import os
import subprocess
import sys

import pytest

from tests.support import ROOT


def help_written_to(output):
    command = [sys.executable, ROOT / "bertkit.py", "run_squad", "--help"]
    return subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)


def test_help_into_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        result = help_written_to(pipe)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
def test_help_onto_a_full_disk_names_the_cause():
    with open("/dev/full", "w") as full:
        result = help_written_to(full)
    assert result.returncode == 1
    assert result.stderr == "error: cannot write the output: No space left on device\n"
