"""Tables, and the plot of one run."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pfl._io.atomic import replacing, write_text

Rows = Sequence[Mapping[str, Any]]
BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#8a93a3"


def write_csv(path: Path, rows: Rows) -> None:
    text = io.StringIO()
    writer, names = csv.writer(text, lineterminator="\n"), list(rows[0])
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row[name]) for name in names] for row in rows)
    write_text(path, text.getvalue())


def read_csv(path: Path) -> list[dict[str, float]]:
    """One of our own all-number tables."""
    with path.open(newline="", encoding="utf-8") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def plot_curve(path: Path, curve: Rows, title: str, final: Mapping[str, Any]) -> None:
    figure = new_figure(6.4, 3.8)
    axes = figure.subplots()
    steps, success = [row["steps"] for row in curve], [100 * row["success"] for row in curve]
    axes.plot(steps, success, color=BLUE, label="training episodes")
    axes.plot(steps[-1:], [100 * final["success"]], "o", color=ORANGE, label="final test score")
    if "best_success" in final:
        axes.axhline(100 * final["best_success"], color=GREY, ls="--", label="best possible")
    axes.set(xlabel="steps", ylabel="reached a goal (%)", ylim=(0, 104), title=plain(title))
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    axes.legend(loc="lower right", frameon=False)
    save_figure(figure, path)


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # not pyplot, which would pick a backend for the user

    return Figure((width, height), dpi=120, layout="constrained")


def save_figure(figure: Any, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as partial:
        figure.savefig(partial)


def plain(text: object) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def _cell(value: Any) -> Any:
    """Keeps a user's text from being run as a formula by a spreadsheet."""
    return "'" + value if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
