"""A study's pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.figures import BLUE, GREY, ORANGE, new_figure, plain, save_figure
from pfl._io.tables import Rows
from pfl.experiments.study._comparison import MEASURES, Outcome
from pfl.experiments.study._statistics import margin_of
from pfl.experiments.study._table import name_of_best
from pfl.experiments.study._variants import text_of, words_for

_LABELS = {"success": "success (%)", "return": "return", "regret": "regret"}
_SCALES = {"success": 100, "return": 1, "regret": 1}
_CEILINGS = {"success": "best_difference", "return": "best_return_difference"}
_ON_TRAINING_LAKES = {"success": "train_success", "return": "train_returns"}
_CURVE_POINTS, _TALLEST = 50, 60
_BELOW = {"loc": "outside lower center", "frameon": False}


def plot_differences(path: Path, summary: Rows) -> None:
    first, rows = summary[0], summary[1:]
    measures = [name for name in MEASURES if first[name] is not None]
    figure = new_figure(9.6, min(1.7 + 0.4 * len(rows), _TALLEST))
    panels, places = figure.subplots(1, len(measures), sharey=True), range(len(rows))
    for axes, name in zip(panels, measures, strict=True):
        mean, high = (_column(rows, MEASURES[name] + c, name) for c in ("difference", "high"))
        label = "learnt policy" + _interval(first["seeds"])
        axes.errorbar(mean, places, xerr=high - mean, fmt="o", color=BLUE, capsize=4, label=label)
        if first.get(_CEILINGS.get(name, "")) is not None:
            best = _column(rows, _CEILINGS[name], name)
            axes.plot(best, places, "D", color=ORANGE, mfc="none", label=name_of_best(summary))
        axes.axvline(0, color=GREY, lw=1)
        axes.locator_params("x", nbins=5)
        axes.set_xlabel(_LABELS[name].replace("%", "points"))
    panels[0].set_yticks(places, [plain(row["variant"]) for row in rows])
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    figure.suptitle(f"Change from {plain(first['variant'])}")
    figure.legend(*panels[0].get_legend_handles_labels(), ncols=2, **_BELOW)
    save_figure(figure, path)


def plot_curves(path: Path, outcomes: Sequence[Outcome]) -> None:
    files = {"Training episodes": "curve.csv", "Test lakes": "test_curve.csv"}
    shown = {title: [o.curves(file) for o in outcomes] for title, file in files.items()}
    shown = {title: curves for title, curves in shown.items() if any(curves)}
    figure = new_figure(9.6, min(0.8 + 2.9 * len(shown) + 0.12 * len(outcomes), _TALLEST))
    grid = figure.subplots(len(shown), 2, squeeze=False, sharex=True, sharey="col")
    for panels, (title, by_variant) in zip(grid, shown.items(), strict=True):
        for axes, name in zip(panels, ("success", "return"), strict=True):
            for rank, (outcome, curves) in enumerate(zip(outcomes, by_variant, strict=True)):
                if curves:
                    _band(axes, curves, name, plain(outcome.variant.name), _style(rank))
            axes.set(title=title, xlabel="steps", ylabel=_LABELS[name])
            axes.locator_params("x", nbins=4)
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    figure.suptitle("The mean over the seeds, and their range")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), ncols=2, **_BELOW)
    save_figure(figure, path)


def _band(axes: Any, curves: Sequence[Rows], name: str, label: str, style: dict[str, str]) -> None:
    start = max(curve[0]["steps"] for curve in curves)
    steps = np.linspace(start, min(curve[-1]["steps"] for curve in curves), _CURVE_POINTS)
    values = np.array(  # (seed, point)
        [np.interp(steps, _column(c, "steps"), _column(c, name, name)) for c in curves]
    )
    axes.plot(steps, values.mean(axis=0), marker="o", markevery=[-1], label=label, **style)
    axes.fill_between(steps, values.min(0), values.max(0), color=style["color"], alpha=0.2)


def plot_sweep(path: Path, outcomes: Sequence[Outcome]) -> None:
    """The first varied setting runs along the x axis, and each mix of the others is a line."""
    across, *others = outcomes[0].variant.values
    lines: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        variant = outcome.variant
        words = words_for({name: variant.values[name] for name in others})
        words += [variant.change] * (variant.change != "base")
        lines.setdefault(", ".join(words), []).append(outcome)
    measures = [name for name in MEASURES if not np.isnan(outcomes[0].scores[name]).any()]
    if all(np.allclose(o.scores["return"], o.scores["success"]) for o in outcomes):
        measures.remove("return")
    figure = new_figure(9.6, min(3.6 + 0.12 * len(lines), _TALLEST))
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    for axes, name in zip(panels, measures, strict=True):
        for rank, (label, line) in enumerate(lines.items()):
            places = _places(axes, [outcome.variant.values[across] for outcome in line])
            ordered = [line[place] for place in np.argsort(places)]
            _sweep_line(axes, np.sort(places), ordered, name, label, _style(rank))
        axes.set(xlabel=plain(across), ylabel=_LABELS[name])
    best = f"; dotted: the {name_of_best([o.means[0] for o in outcomes])}" * ("regret" in measures)
    figure.suptitle(f"Scores{_interval(len(outcomes[0].folders))}{best}")
    figure.legend(*panels[0].get_legend_handles_labels(), ncols=2, **_BELOW)
    save_figure(figure, path)


def _sweep_line(
    axes: Any, places: Any, line: Sequence[Outcome], name: str, label: str, style: dict[str, str]
) -> None:
    def draw(by_seed: Any, lakes: str, **look: Any) -> None:
        means = np.transpose(by_seed) * _SCALES[name]  # (seed, place)
        words = plain(f"{label}: {lakes}" if label else lakes)
        axes.errorbar(places, means.mean(0), margin_of(means), capsize=3, label=words, **look)

    draw([o.scores[name].mean(axis=1) for o in line], "test lakes", marker="o", **style)
    if name in _CEILINGS:
        best = np.array([o.scores[f"best_{name}"].mean() for o in line]) * _SCALES[name]
        axes.plot(places, best, ":", color=style["color"] if label else GREY)
        if not np.isnan(trained := [o.per_seed(_ON_TRAINING_LAKES[name]) for o in line]).all():
            color = style["color"] if label else ORANGE
            draw(trained, "training lakes", marker="s", mfc="none", ls="--", color=color)


def _places(axes: Any, values: list[Any]) -> Any:
    """Numbers stand to scale, a logarithmic one if they span a wide range. Others, in turn."""
    numeric = all(type(value) in (int, float) for value in values)
    places = np.array(values, float) if numeric else np.arange(len(values))
    if numeric and 0 < 10 * min(values) <= max(values):
        axes.set_xscale("log")
        axes.minorticks_off()
    if not numeric or len(values) <= 6:
        axes.set_xticks(places, [plain(text_of(value)) for value in values])
    return places


def _column(rows: Rows, column: str, measure: str = "return") -> Any:
    return np.array([row[column] for row in rows], float) * _SCALES[measure]


def _interval(seeds: int) -> str:
    return f" (95% interval, {seeds} seeds)" if seeds > 1 else ""


def _style(rank: int) -> dict[str, str]:
    return {"color": f"C{rank % 10}", "linestyle": ("-", "--", "-.")[rank // 10 % 3]}
