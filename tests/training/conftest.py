import shutil

import pytest


@pytest.fixture
def halfway(run_once, pretraining_flags, tmp_path):
    """The test's own copy of `pretrained`'s run, stopped at step 3 with each step's checkpoint."""
    flags = pretraining_flags | {"stop_at_step": 3, "save_checkpoints_steps": 1}
    return shutil.copytree(run_once("halfway", "run_pretraining", **flags), tmp_path / "halfway")
