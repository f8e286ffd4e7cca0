import pytest

from core.errors import InputError
from tasks.classification.label_inference import infer_label_set


def infer(cells, separator=",", labels=()):
    places = {cell: f"line {line}" for line, cell in enumerate(cells, 2)}
    return infer_label_set(places, 1000, separator, None, labels, None)


@pytest.mark.parametrize(
    ("cells", "problem_type", "labels"),
    [
        (["spam", "ham ", "ham"], "single_label", ("ham", "spam")),
        (["10", "2", "2.0"], "single_label", ("2", "10")),
        (["1E+01", "2.00E+00"], "single_label", ("2", "10")),
        (["0", "1", "NA", "#N/A", "#REF!"], "single_label", ("0", "1")),
        (["0,25", "1.070,55", "1.167,85"], "regression", ()),
        (["0.5", "3", "4.25"], "regression", ()),
        (["a|b", "a", "b"], "multi_label", ("a", "b")),
        (["['a', 'b']", '["c"]'], "multi_label", ("a", "b", "c")),
        (["a\r\nb", "a\n", "b"], "multi_label", ("a", "b")),
        (["物流，质量", "物流", "质量"], "multi_label", ("物流", "质量")),
        (["جيد\u200f", "جيد", "\u200fسيء"], "single_label", ("جيد", "سيء")),
        (["Food, Drink", "Travel"], "single_label", ("Food, Drink", "Travel")),
    ],
)
def test_the_labels_show_the_problem(cells, problem_type, labels):
    found = infer(cells)
    assert (found.problem_type, found.labels) == (problem_type, labels)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["Spam", "ham", "spam"], r"(?s)line 4.*only in case.*--labels"),
        (list(map(str, range(50))), "--problem_type=regression"),
        (["1,2", "3"], "--problem_type=multi_label"),
        (["spam", "ham", "ｓｐａｍ."], "line 4.*'spam'"),
        (["fault\ndelivery", "price"], "line 2.*one label or several"),
        (["a", "b", "a#b"], r"(?s)line 4.*'a#b'.*--label_separator"),
        (["a", "b", "a,b", "b，a"], r"(?s)line 5.*--label_separator"),
        (["ab", "c", "a\u200cb"], "line 4.*only in case or form"),
        (["1.1", "1.2", "1.10"], "--problem_type=single_label"),
        (["Yes, sure", "No, sure", "Yes, maybe", "No, maybe"], "--problem_type=single_label"),
        (["1", "2", "about 1"], r"(?s)line 4: 'about 1' is no number.*--labels"),
        (["spam"], "at least two labels"),
    ],
)
def test_ambiguous_labels_name_the_flag_that_settles_them(cells, message):
    with pytest.raises(InputError, match=message):
        infer(cells)


def test_listed_labels_merge_spellings_and_fix_the_order():
    label_set = infer(["Spam", "ham", "spam"], labels=["spam", "ham"])
    assert [label_set.index(label) for label in ("Spam", "spam", "HAM")] == [0, 0, 1]
