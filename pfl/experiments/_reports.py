"""Tables and plots of results."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pfl._io.atomic import replacing, write_text

Rows = Sequence[Mapping[str, Any]]
_BLUE, _GREY = "#2b6cb0", "#8a93a3"


def write_csv(path: Path, rows: Rows) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def read_csv(path: Path) -> list[dict[str, float]]:
    """One of our own all-number tables."""
    with path.open(newline="", encoding="utf-8") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def plot_curve(path: Path, curve: Rows, title: str, final: Mapping[str, Any]) -> None:
    figure = _figure(6.4, 3.8)
    axes = figure.subplots()
    steps, success = [row["steps"] for row in curve], [100 * row["success"] for row in curve]
    axes.plot(steps, success, color=_BLUE, label="training episodes")
    axes.plot(steps[-1:], [100 * final["success"]], "o", color="#dd6b20", label="final test score")
    if "best_success" in final:
        axes.axhline(100 * final["best_success"], color=_GREY, ls="--", label="best possible")
    axes.set(xlabel="steps", ylabel="reached a goal (%)", ylim=(0, 104), title=title)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    axes.legend(loc="lower right", frameon=False)
    _save(figure, path)


def plot_differences(path: Path, variants: Rows, seeds: int) -> None:
    figure = _figure(7.2, 1.7 + 0.5 * len(variants))
    axes, places = figure.subplots(), range(len(variants))
    spread = [100 * ((v["high"] or 0) - v["difference"]) if seeds > 1 else 0 for v in variants]
    differences = [100 * variant["difference"] for variant in variants]
    label = f"learnt policy (95% interval, {seeds} seeds)" if seeds > 1 else "learnt policy"
    axes.errorbar(differences, places, xerr=spread, fmt="o", color=_BLUE, capsize=4, label=label)
    ceilings = [100 * variant["best_difference"] for variant in variants]
    axes.plot(ceilings, places, "D", color="#dd6b20", mfc="none", label="best possible")
    axes.axvline(0, color=_GREY, lw=1)
    axes.set_yticks(places, [variant["variant"].replace("$", r"\$") for variant in variants])
    axes.set(xlabel="change in success from the base, on the same lakes (points)")
    axes.set_ylim(len(variants) - 0.5, -0.5)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    _save(figure, path)


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # not pyplot, which would pick a backend for the user

    return Figure((width, height), dpi=120, layout="constrained")


def _save(figure: Any, path: Path) -> None:
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    with replacing(path) as partial:
        figure.savefig(partial)
