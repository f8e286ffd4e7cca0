"""Each task's files as they are published, written out here and not derived from our readers.

A file is its header and a row, with "|" for a tab. A pair's second text is always "cat".
"""

from typing import NamedTuple

from tests.support import write


class Sample(NamedTuple):
    # Two of the task's labels, and what the model must learn for them.
    labels: tuple[str, str]
    targets: tuple[float, float]
    files: dict[str, tuple[str | None, str]]
    scores: str
    # Each file of answers, and the file of probabilities beside it.
    written: dict[str, str]


def _usual(name, labels, targets, labelled, test, scores):
    files = {"train.tsv": labelled, "dev.tsv": labelled, "test.tsv": test}
    return Sample(labels, targets, files, scores, {f"{name}.tsv": "test_results.tsv"})


_BINARY = ("0", "1"), (0, 1)
_ENTAILMENT = ("not_entailment", "entailment"), (1, 0)
_INFERENCE = ("contradiction", "entailment"), (0, 1)

_SENTENCE_TEST = "index|sentence", "0|{text}"
_PAIR = "index|sentence1|sentence2|label", "0|{text}|cat|{label}"
_PAIR_TEST = "index|sentence1|sentence2", "0|{text}|cat"
_STS = "index|genre|filename|year|old_index|source1|source2|sentence1|sentence2"
_STS_ROW = "0|main-news|headlines|2015|0007|none|none|{text}|cat"
_MNLI = (
    "index|promptID|pairID|genre|sentence1_binary_parse|sentence2_binary_parse|sentence1_parse|"
    "sentence2_parse|sentence1|sentence2"
)
_MNLI_ROW = "0|31|31n|travel|( x )|( y )|(ROOT x)|(ROOT y)|{text}|cat"
_MNLI_DEV = (
    f"{_MNLI}|label1|label2|label3|label4|label5|gold_label",
    _MNLI_ROW + "|neutral|neutral|{label}|{label}|{label}|{label}",
)
_XNLI = (
    "language|gold_label|sentence1_binary_parse|sentence2_binary_parse|sentence1_parse|"
    "sentence2_parse|sentence1|sentence2|promptID|pairID|genre",
    "de|neutral|||||x|y|1|1|travel\nzh|{label}|||||{text}|cat|1|1|travel",
)

SAMPLES = {
    "CoLA": _usual(
        "CoLA", *_BINARY, (None, "gj04|{label}|*|{text}"), _SENTENCE_TEST, "eval_mcc eval_accuracy"
    ),
    "SST-2": _usual(
        "SST-2", *_BINARY, ("sentence|label", "{text}|{label}"), _SENTENCE_TEST, "eval_accuracy"
    ),
    "MRPC": _usual(
        "MRPC",
        *_BINARY,
        ("\ufeffQuality|#1 ID|#2 ID|#1 String|#2 String", "{label}|702|703|{text}|cat"),
        ("index|#1 ID|#2 ID|#1 String|#2 String", "0|702|703|{text}|cat"),
        "eval_f1 eval_accuracy",
    ),
    "STS-B": _usual(
        "STS-B",
        ("1.000", "4.250"),
        (1, 4.25),
        (f"{_STS}|score", _STS_ROW + "|{label}"),
        (_STS, _STS_ROW),
        "eval_spearman eval_pearson",
    ),
    "QQP": _usual(
        "QQP",
        *_BINARY,
        ("id|qid1|qid2|question1|question2|is_duplicate", "7|21|22|{text}|cat|{label}"),
        ("id|question1|question2", "0|{text}|cat"),
        "eval_f1 eval_accuracy",
    ),
    "QNLI": _usual(
        "QNLI",
        *_ENTAILMENT,
        ("index|question|sentence|label", "0|{text}|cat|{label}"),
        ("index|question|sentence", "0|{text}|cat"),
        "eval_accuracy",
    ),
    "RTE": _usual("RTE", *_ENTAILMENT, _PAIR, _PAIR_TEST, "eval_accuracy"),
    "WNLI": _usual("WNLI", *_BINARY, _PAIR, _PAIR_TEST, "eval_accuracy"),
    "MNLI": Sample(
        *_INFERENCE,
        {
            "train.tsv": (f"{_MNLI}|label1|gold_label", _MNLI_ROW + "|neutral|{label}"),
            "dev_matched.tsv": _MNLI_DEV,
            "dev_mismatched.tsv": _MNLI_DEV,
            "test_matched.tsv": (_MNLI, _MNLI_ROW),
            "test_mismatched.tsv": (_MNLI, _MNLI_ROW),
        },
        "eval_accuracy eval_accuracy_mismatched",
        {"MNLI-m.tsv": "test_results.tsv", "MNLI-mm.tsv": "test_results_mismatched.tsv"},
    ),
    "AX": Sample(
        *_INFERENCE, {"diagnostic.tsv": _PAIR_TEST}, "", {"AX.tsv": "test_results_ax.tsv"}
    ),
    "XNLI": Sample(
        *_INFERENCE,
        {
            "multinli/multinli.train.zh.tsv": ("premise|hypo|label", "{text}|cat|{translated}"),
            "xnli.dev.tsv": _XNLI,
            "xnli.test.tsv": _XNLI,
        },
        "eval_accuracy",
        {"XNLI.tsv": "test_results.tsv"},
    ),
}


def write_sample(folder, name, rows, has_headers=True, held_out=None):
    """Each row is a text, and whether it has the second label. `held_out` is for dev and test."""
    sample = SAMPLES[name]
    for file, (header, template) in sample.files.items():
        lines = [header] if header and has_headers else []
        for text, is_second in rows if "train" in file else held_out or rows:
            label = sample.labels[is_second]
            translated = label.replace("contradiction", "contradictory")
            lines.append(template.format(text=text, label=label, translated=translated))
        write(folder / file, "\n".join(lines).replace("|", "\t") + "\n")
