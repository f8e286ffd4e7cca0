"""What the release wrote, and a comparison that allows additions."""

import json
import math
from pathlib import Path

HERE = Path(__file__).parent
STORED = HERE / "stored"
SURFACE = json.loads((HERE / "surface.json").read_text())
OUTPUTS = json.loads((HERE / "outputs.json").read_text())


def breaks(released, now, where="", tolerance=0.0):
    """What has gone or changed. There may be new keys, and new names in a list of names."""
    if isinstance(released, dict) and isinstance(now, dict):
        found = [f"{where}/{key} is gone" for key in released if key not in now]
        for key in released.keys() & now.keys():
            found += breaks(released[key], now[key], f"{where}/{key}", tolerance)
        return found
    if isinstance(released, list) and isinstance(now, list):
        if released and all(isinstance(each, str) for each in released):
            return [f"{where}/{name} is gone" for name in released if name not in now]
        if len(released) == len(now):
            return breaks(dict(enumerate(released)), dict(enumerate(now)), where, tolerance)
    if isinstance(released, float) and isinstance(now, float):
        is_same = math.isclose(released, now, rel_tol=tolerance, abs_tol=tolerance)
    else:
        is_same = released == now
    return [] if is_same else [f"{where} was {released!r}, and is {now!r}"]
