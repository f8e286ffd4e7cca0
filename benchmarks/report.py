"""The benchmark's table and chart. A ratio is taken within each round, then its median."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Result = dict[str, Any]


def _spread(values: np.ndarray, style: str) -> str:
    return f"{np.median(values):{style}} ({values.min():{style}} to {values.max():{style}})"


def _speedups(result: Result, peer: str) -> np.ndarray:
    seconds = (result["contestants"][name]["seconds"] for name in (peer, "bertkit"))
    return np.asarray(np.divide(*seconds))


def table(results: Sequence[Result]) -> list[str]:
    flops = max(each["flops"] for result in results for each in result["contestants"].values())
    lines = [
        "| Work | Contestant | Rate | Our speed-up | Utilisation | Peak GB | Start, s | Score |",
        "|---" * 8 + "|",
    ]
    for result in results:
        for name, each in result["contestants"].items():
            seconds, operations = np.array(each["seconds"]), result["useful_operations"]
            cells = [
                result["title"] if name == "bertkit" else "",
                name,
                f"{_spread(result['amounts'] / seconds, '.1f')} {result['unit']}/s",
                "" if name == "bertkit" else _spread(_speedups(result, name), ".2f"),
                f"{np.median(operations / seconds) / flops:.0%}" if operations else "",
                f"{each['memory'] / 1e9:.1f}",
                f"{each['setup']:.0f}",
                f"{100 * each['score']:.1f}" if each.get("score") else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return [*lines, "", f"The best float32 matrix product ran at {flops / 1e9:.0f} GFLOP/s."]


def draw(results: Sequence[Result], path: str) -> None:
    bars = {
        f"{result['title']}: {name}": _speedups(result, name)
        for result in results
        for name in list(result["contestants"])[1:]
    }
    medians = np.array([np.median(ratios) for ratios in bars.values()])
    ends = np.array([[ratios.min(), ratios.max()] for ratios in bars.values()]).T
    figure = Figure(figsize=(9, 1 + 0.3 * len(bars)), layout="constrained")
    axes = figure.subplots()
    colours = ["#3b76af" if median >= 1 else "#c9803c" for median in medians]
    drawn = axes.barh(list(bars), medians, xerr=abs(ends - medians), color=colours)
    axes.bar_label(drawn, fmt="%.2f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.18, y=0.02)
    axes.set_xlabel("bertkit's speed over the peer's")
    figure.savefig(path, dpi=100)
