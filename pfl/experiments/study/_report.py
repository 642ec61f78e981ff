"""A study's tables and pictures. A report is replaced only by one that holds all of its runs."""

import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path

from pfl._io.atomic import write_json
from pfl._io.runs import read_versioned
from pfl.experiments.study._comparison import Outcome
from pfl.experiments.study._plots import plot_curves, plot_differences, plot_sweep
from pfl.experiments.train._reports import Rows, write_csv

_SUMMARY = ("pfl-ablation-summary", 2)
_PICTURES = ("differences.png", "curves.png", "sweep.png")
_FILES = ("results.csv", "summary.csv", *_PICTURES, "summary.json")


def write_report(
    out: Path, outcomes: Sequence[Outcome], summary: Rows, runs: set[str], first_runs: set[str]
) -> None:
    """`runs` names the folders that it covers, and `first_runs` those of a version 1 report."""
    if (out / "summary.json").exists():
        covered = set(read_versioned(out / "summary.json", *_SUMMARY).get("runs", first_runs))
        if runs < covered:
            message = f"the tables and plots in {out} cover more runs, so they stay as they are"
            warnings.warn(message, stacklevel=3)
            return
        if not covered <= runs:
            _set_aside(out)
    rows = (row for outcome in outcomes for row in outcome.rows())
    write_csv(out / "results.csv", sorted(rows, key=lambda row: row["seed"]))
    write_csv(out / "summary.csv", summary)
    plot_differences(out / "differences.png", summary)
    if any(outcome.curves for outcome in outcomes):
        plot_curves(out / "curves.png", outcomes)
    if outcomes[0].variant.values:
        plot_sweep(out / "sweep.png", outcomes)
    else:
        (out / "sweep.png").unlink(missing_ok=True)
    header = {"format": _SUMMARY[0], "version": _SUMMARY[1]}
    write_json(out / "summary.json", {**header, "variants": summary, "runs": sorted(runs)})


def _set_aside(out: Path) -> None:
    numbered = (out / "earlier" / str(number) for number in itertools.count(1))
    folder = next(path for path in numbered if not (path / "summary.json").exists())
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:  # summary.json last, so that a stopped move is taken up again
        if (out / name).exists():
            (out / name).replace(folder / name)
