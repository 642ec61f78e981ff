"""Several evaluations as one table for a paper: a row for each run, and a column for each tier."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from pfl._io.atomic import check_free
from pfl._io.extras import require
from pfl._io.migrations import CANNOT_GO_ON
from pfl._io.tables import write_csv, write_latex, write_markdown
from pfl.core import checks
from pfl.llm import figures
from pfl.llm.evaluation._comparison import Folder, check_same_tasks
from pfl.llm.evaluation._results import Results
from pfl.llm.evaluation._summary import chances_in, summarize
from pfl.llm.evaluation._table_figure import draw
from pfl.llm.tasks._suite import TIERS

Line = dict[str, Any]


@dataclass
class _Run:
    folder: Folder
    manifest: dict[str, Any]
    summary: dict[str, Any]
    samples: Counter[int]  # by task
    tasks: dict[int, tuple[str | None, Mapping[str, float | None]]]  # tier, and chances
    seconds: list[float]


def table(
    folders: Iterable[Folder], out: Folder | None = None, *, overwrite: bool = False
) -> list[Line]:
    """The runs in `folders`, between the walkers and perfect play.

    Args:
        out: A folder for table.csv, .md and .tex, and the figure as table.png and .pdf.

    Returns:
        The lines of table.csv. Each has `run`, and for each tier and for `all` the success rate,
        with the ends of its 95% interval as `all_low` and `all_high`. While errors remain there
        is no rate, and the ends are those of all of them lost and all won. A run's line also has
        `pass@k`, `tokens` and `seconds` per episode, the whole `cost`, and a `note` if it is
        incomplete.
    """
    if isinstance(folders, str | Path) or not (folders := list(folders)):
        checks.refuse("folders", folders, "a list of one or more evaluations' folders")
    endings = ("csv", "md", "tex", "png", "pdf") if out is not None else ()
    files = {ending: Path(out or "") / f"table.{ending}" for ending in endings}
    for file in files.values():
        require("llm", "matplotlib")
        check_free(file, overwrite, "--force (overwrite=True in Python)")
    runs = [_read(folder) for folder in folders]
    check_same_tasks(folders, [run.manifest for run in runs])

    tasks = _all_tasks(runs)
    task_count = max(len(tasks), *(run.manifest.get("task_count", 0) for run in runs))
    tiers = [tier for tier in TIERS if any(tier == own for own, _ in tasks.values())]
    names = [figures.name_of(run.manifest["settings"]) for run in runs]
    tries = sorted({max(run.samples.values()) for run in runs} - {1})
    lines = [
        {"run": name if names.count(name) == 1 else f"{name} ({run.folder})"}
        | _scores(run.summary, tiers)
        | {f"pass@{k}": figures.passes(run.summary).get(str(k)) for k in tries}
        | _spending(run)
        | {"note": _note(run, task_count)}
        for name, run in zip(names, runs, strict=True)
    ]
    below, above = (_yardsticks(labels, tasks, tiers) for labels in (figures.BELOW, figures.ABOVE))
    if any("ceiling" in chances for _, chances in tasks.values()):
        for walker in below[1:]:  # They are told the permutation.
            walker["run"] += figures.KNOWING
    whole = [dict.fromkeys(lines[0]) | line for line in (*below, *lines, *above)]
    if files:
        write_csv(files["csv"], whole)
        write_markdown(files["md"], figures.paper_rows(whole))
        write_latex(files["tex"], figures.paper_rows(whole))
        draw(files["png"], lines, [*below, *above], [*tiers, "all"])
    return whole


def _read(folder: Folder) -> _Run:
    results = Results(Path(folder))
    run = _Run(folder, results.manifest(), summarize(results.episodes()), Counter(), {}, [])
    for row in results.episodes():
        run.samples[row["task_index"]] += 1
        run.tasks[row["task_index"]] = row["tier"], chances_in(row)
        run.seconds += [] if row["seconds"] is None else [row["seconds"]]
    if not run.tasks:
        raise ValueError(f"{folder} holds no episode yet")
    return run


def _all_tasks(runs: list[_Run]) -> dict[int, tuple[str | None, dict[str, float]]]:
    """What any of the runs knows of each task. They must agree, or no walker's row fits all."""
    tasks: dict[int, tuple[str | None, dict[str, float]]] = {}
    for run in runs:
        for index, (tier, chances) in run.tasks.items():
            _, known = tasks.setdefault(index, (tier, {}))
            for name, chance in chances.items():
                if chance is not None and not math.isclose(
                    known.setdefault(name, chance), chance, abs_tol=1e-6
                ):
                    raise ValueError(
                        f"{run.folder} played different tasks from the runs before it: "
                        "its limit on turns or its layers give the walkers other chances"
                    )
    return tasks


def _yardsticks(
    labels: Mapping[str, str],
    tasks: Mapping[int, tuple[str | None, dict[str, float]]],
    tiers: list[str],
) -> list[Line]:
    def mean(name: str, tier: str) -> float:
        return fmean(chances[name] for own, chances in tasks.values() if tier in (own, "all"))

    return [
        {"run": label} | {tier: mean(name, tier) for tier in (*tiers, "all")}
        for name, label in labels.items()
        if all(name in chances for _, chances in tasks.values())
    ]


def _scores(summary: Mapping[str, Any], tiers: list[str]) -> Line:
    line: Line = {}
    for tier in (*tiers, "all"):
        rate, ends = None, (None, None)
        if part := summary if tier == "all" else summary["by_tier"].get(tier):
            rate = None if part["errors"] else part["success_rate"]
            ends = part["success_range" if part["errors"] else "success_interval"]
        line |= {tier: rate, f"{tier}_low": ends[0], f"{tier}_high": ends[1]}
    return line


def _spending(run: _Run) -> Line:
    tokens = run.summary["tokens_per_episode"]
    return {
        "tokens": tokens and tokens.get("prompt", 0) + tokens.get("completion", 0),
        "seconds": fmean(run.seconds) if run.seconds else None,
        "cost": run.summary["cost"],
    }


def _note(run: _Run, task_count: int) -> str | None:
    wanted, errors = task_count * max(run.samples.values()), run.summary["errors"]
    notes = []
    if (finished := run.samples.total() - errors) < wanted:
        notes.append(f"incomplete: {finished:,} of {wanted:,} episodes")
    if CANNOT_GO_ON in run.manifest:
        notes.append("scored by older rules")
    return "; ".join(notes) or None
