"""What a notebook's user sees, in a real kernel."""

import re

import pytest
from jupyter_client.manager import start_new_kernel

from core.process_settings import users_environment
from tests.support import ROOT

pytestmark = pytest.mark.slow

CELL = """
import bertkit, core.progress
core.progress._SECONDS_BEFORE_BAR = 0
flags = dict(init_checkpoint={start!r}, output_dir={folder!r}, num_train_epochs=1)
model = bertkit.train({file!r}, **flags)
print(model.predict("a good cat").label)
import absl.logging
absl.logging.info("As Keras does when it exports a model.")
"""


def test_every_cell_shows_a_bar_and_our_messages_alone(toys, pretrained, tmp_path):
    with (tmp_path / "terminal").open("w") as terminal:
        environment = users_environment() | {"IPYTHONDIR": str(tmp_path)}
        environment.pop("PYTEST_CURRENT_TEST")  # Or the kernel would not relay what C++ writes.
        kernel, client = start_new_kernel(cwd=ROOT, env=environment, stderr=terminal)
    try:
        for name in ("first", "second"):
            messages = []
            paths = {"file": toys / "dev.csv", "start": pretrained, "folder": tmp_path / name}
            cell = CELL.format(**{key: str(path) for key, path in paths.items()})
            reply = client.execute_interactive(cell, output_hook=messages.append, timeout=600)
            assert reply["content"]["status"] == "ok", reply["content"]
            shown = "".join(each["content"].get("text", "") for each in messages)
            assert shown.count("Devices: ") == 1
            assert re.search(r"\rTraining: +\d+%\|", shown)
            assert not re.search(r"[IWE]\d{4} |absl|oneDNN|WARNING|Warning|\x1b", shown)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
