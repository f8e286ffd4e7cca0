"""Published scores, to print beside ours.

Base and Large are from the second version of Devlin et al. (2019). Tiny is from the README of
google-research/bert, for the miniatures of Turc et al. (2019).
"""

SIZES = {(2, 128): "Tiny", (12, 768): "Base", (24, 1024): "Large"}

# The nine columns that the paper averages. WNLI is left out.
GLUE_COLUMNS = ("MNLI-m", "MNLI-mm", "QQP", "QNLI", "SST-2", "CoLA", "STS-B", "MRPC", "RTE")
GLUE_AVERAGE = "GLUE average"

_GLUE_TEST = {
    "Tiny": (70.2, 70.3, 62.2, 81.5, 83.2, 0.0, 73.6, 81.1, 57.2),
    "Base": (84.6, 83.4, 71.2, 90.5, 93.5, 52.1, 85.8, 88.9, 66.4),
    "Large": (86.7, 85.9, 72.1, 92.7, 94.9, 60.5, 86.5, 89.3, 70.1),
}
_OTHERS = {
    "SQuAD 1.1": ("dev", {"Base": 88.5, "Large": 90.9}),
    "SQuAD 2.0": ("dev", {"Large": 81.9}),
    "SWAG": ("dev", {"Base": 81.6, "Large": 86.6}),
    "tagging": ("CoNLL-2003 dev", {"Base": 96.4, "Large": 96.6}),
}

# The examples in each whole training set.
TRAINING_SIZES = {
    "MNLI": 392_702,
    "QQP": 363_846,
    "QNLI": 104_743,
    "SST-2": 67_349,
    "CoLA": 8_551,
    "STS-B": 5_749,
    "MRPC": 3_668,
    "RTE": 2_490,
    "WNLI": 635,
}


def published(row: str, size: tuple[int, ...]) -> str:
    """The score of a model of this size or, where none is published, of the paper's smallest."""
    split, scores = _OTHERS.get(row, ("test", {}))
    if row == GLUE_AVERAGE:
        scores = {model: sum(each) / len(each) for model, each in _GLUE_TEST.items()}
    elif row in GLUE_COLUMNS:
        scores = {model: each[GLUE_COLUMNS.index(row)] for model, each in _GLUE_TEST.items()}
    own = [name for shape, name in SIZES.items() if shape == size]
    model = next((name for name in (*own, "Base", "Large") if name in scores), None)
    return f"{scores[model]:.1f} ({model}, {split})" if model else ""
