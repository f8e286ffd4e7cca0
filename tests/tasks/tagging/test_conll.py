import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import InputError
from core.text import TextFile
from tasks.tagging.chunks import find_chunks, retag, scheme_of
from tasks.tagging.conll import read_conll
from tasks.tagging.options import NerOptions
from tasks.tagging.run import read_unlabelled
from tasks.tagging.words import encode_words, word_windows
from tests.support import write

SCHEMES = {
    "IOB1": "I-A I-A B-A O I-B",
    "IOB2": "B-A I-A B-A O B-B",
    "BIOES": "B-A E-A S-A O S-B",
    "BILOU": "B-A L-A U-A O U-B",
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_marks_the_same_chunks(scheme):
    tags = SCHEMES[scheme].split()
    assert find_chunks(tags) == [(0, 2, "A"), (2, 3, "A"), (4, 5, "B")]
    assert scheme_of([tags]) == scheme
    assert retag(SCHEMES["IOB2"].split(), scheme) == tags


@pytest.mark.parametrize(
    "content",
    [
        "a O\n# B-X\n\nb O\n",
        "-DOCSTART- -X- O O\n\na NN x O\n#  NN x  B-X \n \n\nb NN x O",
        "\ufeffa\tO\r\n#\tB-X\r\n\t\r\nb\tO\r\n",
        "# sent_id = 1\na\tO\n#\tB-X\n\n# text = b\nb\tO\n",
    ],
)
def test_conll_files_are_read_as_people_have_them(tmp_path, content):
    sentences = read_conll(TextFile(write(tmp_path / "file", content))).sentences
    assert [(s.words, s.tags) for s in sentences] == [(["a", "#"], ["O", "B-X"]), (["b"], ["O"])]


def test_conll_u_needs_its_columns_named_and_keeps_only_its_words(tmp_path):
    rows = [["1-2", "im", "_", "_"], ["1", "in", "in", "ADP"], ["2", "dem", "der", "DET"]]
    path = write(tmp_path / "file", "\n".join("\t".join(row + ["_"] * 6) for row in rows))
    with pytest.raises(InputError, match="--word_column=2"):
        read_conll(TextFile(path))
    [sentence] = read_conll(TextFile(path), 2, 4).sentences
    assert (sentence.words, sentence.tags) == (["in", "dem"], ["ADP", "DET"])


def test_a_line_without_its_tag_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2"):
        read_conll(TextFile(write(tmp_path / "file", "a O\nb\nc O\n")))


def test_an_invisible_word_is_still_read(tokenizer):
    [example] = word_windows([encode_words(["a", "\u200b", "b"], tokenizer)], tokenizer, 16)
    assert example.output_positions.tolist() == [1, 2, 3]


@given(st.lists(st.lists(st.integers(1, 12), min_size=1), max_size=4), st.integers(5, 20))
def test_every_word_is_read_once_at_its_first_piece(tokenizer, piece_counts, length):
    numbers = iter(range(1000, 10_000))
    sentences = [[[next(numbers)] + [0] * (n - 1) for n in counts] for counts in piece_counts]
    examples = word_windows(sentences, tokenizer, length)
    assert all(len(example) <= length for example in examples)
    read = [token for example in examples for token in example.token_ids[example.output_positions]]
    assert read == [word[0] for sentence in sentences for word in sentence]


@given(st.lists(st.lists(st.integers(1, 5), min_size=1), max_size=6), st.integers(5, 40))
def test_scoring_reads_each_word_as_training_does_and_no_window_twice_in_a_row(
    tokenizer, piece_counts, length
):
    def readings(examples):
        return [(each.token_ids.tolist(), at) for each in examples for at in each.output_positions]

    numbers = iter(range(1000, 10_000))
    sentences = [[[next(numbers) for _ in range(n)] for n in counts] for counts in piece_counts]
    scored, learned = (word_windows(sentences, tokenizer, length, each) for each in (False, True))
    assert readings(scored) == readings(learned) and len(learned) >= len(sentences)
    assert all(a.token_ids.tolist() != b.token_ids.tolist() for a, b in itertools.pairwise(scored))


def test_a_document_surrounds_the_sentence_that_is_read(tokenizer):
    examples = word_windows([[[11], [12]], [[13]], [[14], [15]]], tokenizer, 5)
    assert examples[1].token_ids[1:-1].tolist() == [12, 13, 14]
    assert examples[1].output_positions.tolist() == [2]


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("Anna left Oslo\nRain fell today\nBob saw Anna\nIt was cold\n", ["Anna", "left", "Oslo"]),
        ("Anna B-PER\nleft O\n\nRain O\nfell O\n", ["Anna", "left"]),
        ("Anna\nleft\n\nRain\nfell\n", ["Anna", "left"]),
    ],
)
def test_unlabelled_texts_of_one_length_are_not_taken_for_columns(tmp_path, content, first):
    path = str(write(tmp_path / "more.txt", content))
    assert read_unlabelled(path, NerOptions()).sentences[0].words == first


@pytest.mark.parametrize("content", ["", "\n \n"])
def test_an_unlabelled_file_without_words_is_refused(tmp_path, content):
    with pytest.raises(InputError, match="holds no words"):
        read_unlabelled(str(write(tmp_path / "texts.txt", content)), NerOptions())
