import pytest

import bertkit
from tests.support import TOKENS, write


@pytest.mark.parametrize(
    ("line", "is_asked", "warns"),
    [
        ("中文国", True, True),
        ("中文 国", True, True),
        ("中文国", False, False),
        ("cats", True, False),
    ],
)
def test_masking_whole_words_warns_where_it_changes_nothing(
    tmp_path, caplog, line, is_asked, warns
):
    bertkit.run(
        "create_pretraining_data",
        input_file=write(tmp_path / "corpus.txt", f"{line}\n{line}\n\n" * 3),
        vocab_file=write(tmp_path / "vocab.txt", "\n".join(TOKENS)),
        output_file=tmp_path / "records",
        do_whole_word_mask=is_asked,
        num_workers=1,
    )
    assert ("--do_whole_word_mask changes little: no word" in caplog.text) == warns
