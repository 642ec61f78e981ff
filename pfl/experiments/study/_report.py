"""A study's tables and pictures. A report is replaced only by one that holds all of its runs."""

import itertools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from pfl._io.migrations.experiments import STUDY_SUMMARY
from pfl._io.tables import Rows, write_csv, write_latex, write_markdown
from pfl.experiments.study._comparison import Outcome
from pfl.experiments.study._plots import plot_curves, plot_differences, plot_sweep
from pfl.experiments.study._table import for_a_paper
from pfl.experiments.train._pictures import plot_by_episode

_TABLES = ("results.csv", "summary.csv", "summary.md", "summary.tex")
_FIGURES = ("differences", "curves", "sweep", "by_episode")
_PICTURES = tuple(f"{name}.{ending}" for name in _FIGURES for ending in ("png", "pdf"))


def write_report(out: Path, outcomes: Sequence[Outcome], summary: Rows, study: Path) -> None:
    """The outcomes' folders are named from the `runs` folder of `study`."""
    folders = {
        outcome.variant.name: [f.relative_to(study / "runs").as_posix() for f in outcome.folders]
        for outcome in outcomes
    }
    runs = set(itertools.chain(*folders.values()))
    if (out / "summary.json").exists():
        old = STUDY_SUMMARY.read(out / "summary.json")
        if runs < set(old["runs"]):
            message = f"the tables and plots in {out} cover more runs, so they stay as they are"
            warnings.warn(message, stacklevel=3)
            return
        is_whole = all((out / name).exists() for name in (*_TABLES, *old.get("pictures", ())))
        if (old["variants"] == summary and is_whole) or not os.access(out, os.W_OK):
            return
        if not runs.issuperset(old["runs"]):
            _set_aside(out)
    rows = (row for outcome in outcomes for row in outcome.rows())
    write_csv(out / "results.csv", sorted(rows, key=lambda row: row["seed"]))
    write_csv(out / "summary.csv", summary)
    write_markdown(out / "summary.md", table := for_a_paper(summary))
    write_latex(out / "summary.tex", table)
    _draw(out, outcomes, summary)
    pictures = [name for name in _PICTURES if (out / name).exists()]
    contents = {"variants": summary, "runs": sorted(runs), "folders": folders, "pictures": pictures}
    STUDY_SUMMARY.write(out / "summary.json", contents)


def _draw(out: Path, outcomes: Sequence[Outcome], summary: Rows) -> None:
    for name in _PICTURES:
        (out / name).unlink(missing_ok=True)
    if len(summary) > 1:
        plot_differences(out / "differences.png", summary)
    if any(outcome.curves("curve.csv") for outcome in outcomes):
        plot_curves(out / "curves.png", outcomes)
    if outcomes[0].variant.values:
        plot_sweep(out / "sweep.png", outcomes)
    if curves := {row["variant"]: row["by_episode"] for row in summary if row.get("by_episode")}:
        plot_by_episode(out / "by_episode.png", curves)


def _set_aside(out: Path) -> None:
    numbered = (out / "earlier" / str(number) for number in itertools.count(1))
    folder = next(path for path in numbered if not (path / "summary.json").exists())
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*_TABLES, *_PICTURES, "summary.json"):  # last, so a stopped move is taken up again
        if (out / name).exists():
            (out / name).replace(folder / name)
