"""Two evaluations of the same tasks, episode against episode."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.atomic import check_free
from pfl._io.runs import changes
from pfl.llm import figures
from pfl.llm.evaluation._report import write_page
from pfl.llm.evaluation._results import Key, Results, Row, failed, key_of
from pfl.llm.evaluation._summary import Z_95, summarize

Folder = str | os.PathLike[str]

_BORROWED = ("hops", "shortest_path", "shortest_path_tiles", "baselines", "best_success", "board")


def compare(
    a: Folder, b: Folder, page: Folder | None = None, *, overwrite: bool = False
) -> dict[str, Any]:
    """Compares the folders of two evaluations, over the episodes that both finished.

    Episodes pair up by task and sample, so both sides met the same luck.

    Args:
        page: An HTML file to write, which replays the pairs that only one side won.

    Returns:
        `difference` (B's success rate minus A's) with its 95% `difference_interval`, the
        two-sided exact `p_value`, the counts `tasks`, `pairs`, `unpaired`, `only_a` and `only_b`,
        the settings' `changes` in words, and the paired episodes' summaries as `a` and `b`.
    """
    if page is not None:
        check_free(Path(page), overwrite, "--force (overwrite=True in Python)")
    runs = Results(Path(a)), Results(Path(b))
    settings = [{"reading_rules": 1, "wrap": {}} | run.manifest()["settings"] for run in runs]
    if settings[0]["tasks"] != settings[1]["tasks"]:
        raise ValueError(f"{a} and {b} played different tasks; evaluate both on the same file")
    won_a, won_b = ({key_of(e): e["won"] for e in run.episodes() if not failed(e)} for run in runs)
    gains = {key: won_b[key] - won_a[key] for key in won_a.keys() & won_b.keys()}
    if not gains:
        raise ValueError(f"{a} and {b} have no finished episode in common")
    by_task = Counter[int]()
    for (task, _), gain in gains.items():
        by_task[task] += gain
    pairs = Counter(task for task, _ in gains)
    comparison = {
        "tasks": len(pairs),
        "pairs": len(gains),
        "unpaired": len(won_a) + len(won_b) - 2 * len(gains),
        "only_a": sum(gain < 0 for gain in gains.values()),
        "only_b": sum(gain > 0 for gain in gains.values()),
        "difference": sum(gains.values()) / len(gains),
        "difference_interval": paired_interval([by_task[t] for t in pairs], list(pairs.values())),
        "p_value": sign_flip_test(by_task.values()),
        "changes": changes(*settings),
        "a": summarize(_paired(*runs, gains)),
        "b": summarize(_paired(*runs[::-1], gains)),
    }
    if page is not None:
        _write(Path(page), runs, settings, comparison, {k: g for k, g in gains.items() if g})
    return comparison


def paired_interval(gains: Sequence[int], pairs: Sequence[int]) -> list[float]:
    """A 95% interval for the mean gain, from each task's summed gains and its number of pairs.

    It is Bonett and Price's, with tasks as the units: each side is given one more task that it
    alone wins, which keeps the interval honest when few tasks differ.
    """
    usual = float(np.mean(pairs))
    gain, count = np.array([*gains, usual, -usual]), np.array([*pairs, usual, usual])
    centre = gain.sum() / count.sum()
    half = Z_95 * math.hypot(*(gain - centre * count)) / count.sum()
    seen = sum(gains) / sum(pairs)
    return [max(-1.0, min(seen, float(centre - half))), min(1.0, max(seen, float(centre + half)))]


def sign_flip_test(gains: Collection[int]) -> float:
    """The chance of so large a total if each task's gain were as likely to be a loss.

    With one sample a task, this is McNemar's exact test.
    """
    from scipy.stats import binom

    chances = np.ones(1)  # of each sum over the tasks that come out as gains
    for size, tasks in Counter(abs(gain) for gain in gains if gain).items():
        spread = np.zeros(size * tasks + 1)
        spread[::size] = binom.pmf(np.arange(tasks + 1), tasks, 0.5)
        chances = np.convolve(chances, spread)
    totals = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(1.0, float(chances[np.abs(totals) >= abs(sum(gains))].sum()))


def _paired(run: Results, other: Results, keys: Collection[Key]) -> Iterator[Row]:
    """Rows of version 1 lack the path and the baselines, and borrow them where the lakes agree."""
    borrowed = {}
    if run.manifest()["version"] == 1:
        lent = (row for row in other.episodes() if "baselines" in row)
        borrowed = {key_of(row): {name: row[name] for name in _BORROWED} for row in lent}
    for row in run.episodes():
        if key_of(row) in keys:
            facts = borrowed.get(key_of(row), {})
            agree = all(facts.get(name) == row[name] for name in ("board", "best_success"))
            yield facts | row if agree else row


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
        "Scores": figures.scores(*summaries),
        "Outcomes": figures.outcomes(*summaries),
        "Settings": figures.settings(*zip("AB", settings, strict=True)),
        "By path length": figures.breakdown("path_length", *summaries),
    }
    players = [f"{side}: {figures.name_of(s)}" for side, s in zip("AB", settings, strict=True)]
    episodes = (
        ("only B won" if gains[key_of(row)] > 0 else "only A won", player, row)
        for player in (0, 1)
        for row in _paired(runs[player], runs[1 - player], gains)
    )
    write_page(page, players, tables, episodes)
