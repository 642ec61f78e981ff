"""The training curve."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pfl._io.figures import new_figure, plain, save_figure

Rows = Sequence[Mapping[str, Any]]
_WINDOW = 10
_REFERENCES = {
    "best_success": ("best with full knowledge", "--"),
    "one_tile_walker_success": ("one-tile walker", "-."),
    "blind_walker_success": ("blind walker", "-"),
    "random_success": ("random play", ":"),
}


def save_plot(rows: Rows, references: Mapping[str, float], path: Path) -> None:
    save_figure(draw_curves({"": rows}, references), path, pdf=False)


def draw_curves(runs: Mapping[str, Rows], references: Mapping[str, float]) -> Figure:
    """Training reward beside held-out success, for one or more labelled runs."""
    figure: Figure = new_figure(10, 3.4)
    reward, success = figure.subplots(1, 2, sharex=True)
    for number, (label, rows) in enumerate(runs.items()):
        color = f"C{number}"
        steps, values = _series(rows, "reward")
        means = [np.mean(values[max(0, i + 1 - _WINDOW) : i + 1]) for i in range(len(values))]
        reward.plot(steps, values, color=color, alpha=0.2, linewidth=1)
        reward.plot(steps, means, color=color)
        success.plot(*_series(rows, "held_out_success"), "o-", color=color, label=plain(label))
        if warm := [row["step"] for row in rows if row["phase"] == "warm_start"]:
            reward.axvspan(0, warm[-1], color="0.92", zorder=0)
            success.axvspan(0, warm[-1], color="0.92", zorder=0, label="warm start")
    for name, (label, style) in _REFERENCES.items():
        success.axhline(references[name], color="0.3", linestyle=style, linewidth=1, label=label)
    success.set_ylim(-0.03, 1.05)
    success.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(frameon=False, loc="outside right center")
    _label(reward, f"Training reward, and its mean over {_WINDOW} steps")
    _label(success, "Held-out success, playing greedily")
    return figure


def _series(rows: Rows, name: str) -> tuple[list[int], list[float]]:
    having = [row for row in rows if name in row]
    return [row["step"] for row in having], [row[name] for row in having]


def _label(axes: Axes, title: str) -> None:
    axes.set_title(title, fontsize=11)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
