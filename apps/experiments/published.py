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
# Of the paper's other GLUE dev scores, MRPC's is another metric and QNLI's is on older data.
_DEV = {
    "MNLI-m": {"Base": 84.4, "Large": 86.6},
    "SST-2": {"Base": 92.7, "Large": 93.7},
    "SQuAD 1.1": {"Base": 88.5, "Large": 90.9},
    "SQuAD 2.0": {"Large": 81.9},
    "SWAG": {"Base": 81.6, "Large": 86.6},
    "tagging": {"Base": 96.4, "Large": 96.6},
}
_TEST = {
    **{
        row: {model: scores[column] for model, scores in _GLUE_TEST.items()}
        for column, row in enumerate(GLUE_COLUMNS)
    },
    # Tiny's own README averages other columns, to 64.2.
    GLUE_AVERAGE: {model: sum(scores) / len(scores) for model, scores in _GLUE_TEST.items()},
    "SQuAD 2.0": {"Large": 83.1},
    "SWAG": {"Large": 86.3},
    "tagging": {"Base": 92.4, "Large": 92.8},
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
    """Returns the score of a model of this size or, failing that, of the paper's smallest."""
    splits = {"dev": _DEV.get(row, {}), "test": _TEST.get(row, {})}
    own = [name for shape, name in SIZES.items() if shape == size]
    for model in (*own, "Base", "Large"):
        if found := [f"{by[model]:.1f} {split}" for split, by in splits.items() if model in by]:
            data = " on CoNLL-2003" if row == "tagging" else ""
            return f"{', '.join(found)} ({model}{data})"
    return ""
