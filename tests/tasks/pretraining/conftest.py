import pytest

import bertkit
from tests.support import write


@pytest.fixture
def make(toys, tmp_path):
    def records(text, name="out.tfrecord", **flags):
        if text is not None:
            write(tmp_path / "text.txt", text)
        files = {"input_file": tmp_path / "text.txt", "output_file": tmp_path / name}
        defaults = {"vocab_file": toys / "vocab.txt", "max_seq_length": 32, "dupe_factor": 1}
        bertkit.run("create_pretraining_data", **files | defaults | flags)
        return tmp_path / name

    return records
