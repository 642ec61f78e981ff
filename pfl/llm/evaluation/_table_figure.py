"""The table of several evaluations as bars, with the walkers and perfect play as lines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.figures import GREY, new_figure, plain, save_figure
from pfl.llm.figures import ABOVE, BELOW, KNOWING

Lines = Sequence[Mapping[str, Any]]

_GROUP_WIDTH = 0.8
_STYLES = {
    BELOW["random"]: (GREY, ":"),
    BELOW["blind_walker"]: (GREY, "--"),
    BELOW["one_tile_walker"]: ("black", "--"),
    ABOVE["ceiling"]: ("black", "-."),
    ABOVE["best_success"].removesuffix(KNOWING): ("black", "-"),
}


def draw(path: Path, runs: Lines, yardsticks: Lines, tiers: list[str]) -> None:
    """Where errors remain, the bar counts them as lost, and the line reaches to all of them won."""
    figure = new_figure(max(6.4, 1 + 0.25 * len(tiers) * len(runs)), 3.6 + 0.12 * len(runs))
    axes, centres, width = figure.subplots(), np.arange(len(tiers)), _GROUP_WIDTH / len(runs)
    keys = []
    for number, run in enumerate(runs):
        places = centres + width * (number - (len(runs) - 1) / 2)
        label = plain(run["run"]) + (f" ({run['note'].partition(':')[0]})" if run["note"] else "")
        low, high = (_percents(run, [f"{tier}_{end}" for tier in tiers]) for end in ("low", "high"))
        keys.append(axes.bar(places, np.fmax(_percents(run, tiers), low), 0.9 * width, label=label))
        axes.vlines(places, low, high, color="black", linewidth=1)
    sides = centres - _GROUP_WIDTH / 2, centres + _GROUP_WIDTH / 2
    for line in yardsticks:
        color, style = _STYLES[line["run"].removesuffix(KNOWING)]
        keys.append(axes.hlines(_percents(line, tiers), *sides, color, style, line["run"], lw=1.2))
    axes.set(xticks=centres, xticklabels=tiers, ylabel="success (%)", ylim=(0, 103))
    figure.legend(handles=keys, loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    save_figure(figure, path)


def _percents(line: Mapping[str, Any], columns: list[str]) -> Any:
    return 100 * np.array([line[column] for column in columns], float)  # None is NaN, and not drawn
