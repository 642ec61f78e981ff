"""Two evaluations of the same tasks, episode against episode."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pfl._io.atomic import check_free
from pfl._io.migrations import CANNOT_GO_ON
from pfl._io.runs import changes
from pfl.llm import figures
from pfl.llm.evaluation._report import write_page
from pfl.llm.evaluation._results import Key, Results, Row, failed, key_of
from pfl.llm.evaluation._statistics import paired_interval, sign_flip_test
from pfl.llm.evaluation._summary import summarize

Folder = str | os.PathLike[str]
Pairs = dict[Key, tuple[int | None, int | None]]  # the attempts that A and B won; None for an error


def compare(
    a: Folder, b: Folder, page: Folder | None = None, *, overwrite: bool = False
) -> dict[str, Any]:
    """Compares the folders of two evaluations, over the episodes that both finished.

    Episodes pair up by task and sample, so both sides met the same luck.

    Args:
        page: An HTML file to write, which replays the pairs that only one side won.

    Returns:
        `difference` (B's success rate minus A's) with its 95% `difference_interval`, the
        `difference_range` that pairs with `errors` leave open, the two-sided exact `p_value`, the
        counts `tasks`, `pairs`, `only_a` and `only_b`, and all of those for each tier as `by_tier`.
        Also the count `unpaired`, the settings' `changes` in words, and the paired episodes'
        summaries as `a` and `b`.
    """
    if page is not None:
        check_free(Path(page), overwrite, "--force (overwrite=True in Python)")
    runs = Results(Path(a)), Results(Path(b))
    manifests = [run.manifest() for run in runs]
    check_same_tasks([a, b], manifests)
    settings = [manifest["settings"] for manifest in manifests]
    won_a, won_b = (
        {key_of(row): None if failed(row) else sum(row["attempts"]) for row in run.episodes()}
        for run in runs
    )
    pairs = {key: (won_a[key], won_b[key]) for key in sorted(won_a.keys() & won_b.keys())}
    if not (gains := _gains(pairs)):
        raise ValueError(f"{a} and {b} have no finished episode in common")
    summaries = {side: summarize(_paired(run, gains)) for side, run in zip("ab", runs, strict=True)}
    tiers = {key_of(row): row["tier"] for row in runs[0].episodes()}
    attempts = settings[0]["trial_episodes"]
    older = [
        f"{side} was scored by an older pfl: {manifest[CANNOT_GO_ON]}"
        for side, manifest in zip("AB", manifests, strict=True)
        if CANNOT_GO_ON in manifest
    ]
    comparison = {
        **_difference(pairs, attempts),
        "unpaired": len(won_a.keys() ^ won_b.keys()),
        "by_tier": {
            tier: _difference({key: pairs[key] for key in pairs if tiers[key] == tier}, attempts)
            for tier in summaries["a"]["by_tier"]
        },
        "changes": changes(*settings) + older,
        **summaries,
    }
    if page is not None:
        _write(Path(page), runs, settings, comparison, {k: g for k, g in gains.items() if g})
    return comparison


def check_same_tasks(folders: list[Folder], manifests: list[dict[str, Any]]) -> None:
    first = manifests[0]["settings"]
    for folder, manifest in zip(folders, manifests, strict=True):
        both = f"{folders[0]} and {folder}"
        if manifest["settings"]["tasks"] != first["tasks"]:
            raise ValueError(f"{both} played different tasks; evaluate both on the same file")
        if manifest["settings"]["trial_episodes"] != first["trial_episodes"]:
            raise ValueError(f"{both} played different tasks: their trial_episodes differ")


def _gains(pairs: Pairs) -> dict[Key, int]:
    return {key: b - a for key, (a, b) in pairs.items() if a is not None and b is not None}


def _difference(pairs: Pairs, attempts: int) -> dict[str, Any]:
    gains = _gains(pairs)
    least = sum((b or 0) - (attempts if a is None else a) for a, b in pairs.values())
    most = sum((attempts if b is None else b) - (a or 0) for a, b in pairs.values())
    by_task, tries = Counter[int](), Counter[int]()
    for (task, _), gain in gains.items():
        by_task[task] += gain
        tries[task] += attempts
    return {
        "tasks": len(tries),
        "pairs": len(gains),
        "errors": len(pairs) - len(gains),
        "only_a": sum(gain < 0 for gain in gains.values()),
        "only_b": sum(gain > 0 for gain in gains.values()),
        "difference": sum(gains.values()) / tries.total(),
        "difference_interval": paired_interval(list(by_task.values()), list(tries.values())),
        "difference_range": [total / (attempts * len(pairs)) for total in (least, most)],
        "p_value": sign_flip_test(by_task.values()),
    }


def _paired(run: Results, keys: Collection[Key]) -> Iterator[Row]:
    return (row for row in run.episodes() if key_of(row) in keys)


def _write(
    page: Path,
    runs: tuple[Results, Results],
    settings: list[dict[str, Any]],
    comparison: dict[str, Any],
    gains: dict[Key, int],
) -> None:
    summaries = ("A", comparison["a"]), ("B", comparison["b"])
    tables = {
        "Difference": figures.verdict(comparison),
        "Difference by tier": figures.verdict_by_tier(comparison),
        "Scores": figures.scores(*summaries),
        "Outcomes": figures.outcomes(*summaries),
        "Settings": figures.settings(*zip("AB", settings, strict=True)),
        "By path length": figures.breakdown("path_length", *summaries),
    }
    players = [f"{side}: {figures.name_of(s)}" for side, s in zip("AB", settings, strict=True)]
    episodes = (
        ("only B won" if gains[key_of(row)] > 0 else "only A won", player, row)
        for player in (0, 1)
        for row in _paired(runs[player], gains)
    )
    write_page(page, players, tables, episodes)
