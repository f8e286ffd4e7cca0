"""Telling that a model has not learned, and what to change."""

import numpy as np

from reporting.run_record import Curve, RunRecord

# Of the way from the baseline to a perfect score.
_MIN_PROGRESS = 0.1
# Of the rows. Rare classes go unpredicted in any run.
_MAX_UNPREDICTED = 0.05
_MIN_LOSSES = 10
# From the run's fourth fifth to its last.
_FAST_FALL = 0.08
# Of the first loss. Below it, a further fall is mostly memorising.
_STILL_HIGH = 0.35

_TRAIN_MORE = (
    "Raise --num_train_epochs or --learning_rate, with --optimizer=adamw, or let `bertkit train` "
    "choose them."
)


def diagnose(run: RunRecord) -> list[str]:
    warnings = []
    if review := run.review:
        known = review["baseline"]
        gain, room = (known[name] - known["rule_score"] for name in ("score", "perfect"))
        if room and not gain / room >= _MIN_PROGRESS:
            warnings.append(
                f"the model has learned little: its {known['metric']} is {known['score']:.3g}, "
                f"and {known['rule']} gets {known['rule_score']:.3g}. {_TRAIN_MORE} If the loss "
                "did not fall at all, lower the rate instead, and check the labels."
            )
        if review["unpredicted_share"] > _MAX_UNPREDICTED:
            warnings.append(
                f"{review['num_unpredicted']:,} of {review['num_classes']:,} classes are never "
                f"predicted. {_TRAIN_MORE} Rare classes need more examples."
            )
    is_fine_tuning = bool(run.metadata.run and run.metadata.run["data"])
    if is_fine_tuning and _falls_fast(run.curves.get("loss", [])):
        warnings.append(f"the loss was still falling fast when training ended. {_TRAIN_MORE}")
    return warnings


def _falls_fast(curve: Curve) -> bool:
    if len(curve) < _MIN_LOSSES:
        return False
    *_, before, last = (part.mean() for part in np.array_split(np.array(curve)[:, 1], 5))
    return bool(last > _STILL_HIGH * curve[0][1] and last < (1 - _FAST_FALL) * before)
