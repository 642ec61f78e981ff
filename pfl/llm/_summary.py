"""The figures of an evaluation, gathered one episode at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any

from pfl.llm._episode import AGENT_ERROR, TERMINATE_REASONS

SUMMARY_VERSION = 1
_Z = NormalDist().inv_cdf(0.975)


@dataclass
class _Tally:
    """One task's episodes, errors left out."""

    size: str = ""
    best_success: float = 0.0
    played: int = 0
    won: int = 0


def summarize(episodes: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Every rate is None where there is nothing to take it over."""
    tasks: dict[int, _Tally] = defaultdict(_Tally)
    reasons = dict.fromkeys(TERMINATE_REASONS, 0)
    counts: Counter[str] = Counter()
    reward = 0.0
    for episode in episodes:
        reasons[episode["terminate_reason"]] += 1
        if episode["terminate_reason"] == AGENT_ERROR:
            continue
        tally = tasks[episode["task_index"]]
        tally.size, tally.best_success = episode["size"], episode["best_success"]
        tally.played += 1
        tally.won += episode["won"]
        reward += episode["reward"]
        for step in episode["steps"]:
            counts.update(turns=1, valid=int(bool(step["actions"])), moves=len(step["actions"]))
            counts.update(optimal=step["regrets"].count(0))

    tallies = [tasks[index] for index in sorted(tasks)]
    played = sum(tally.played for tally in tallies)
    sizes = sorted({tally.size for tally in tallies}, key=lambda s: [*map(int, s.split("x"))])
    return {
        "version": SUMMARY_VERSION,
        **_success(tallies),
        "episodes": played + reasons[AGENT_ERROR],
        "errors": reasons[AGENT_ERROR],
        "pass_at_k": _pass_at_k(tallies),
        "valid_move_rate": _ratio(counts["valid"], counts["turns"]),
        "optimal_move_rate": _ratio(counts["optimal"], counts["moves"]),
        "mean_reward": _ratio(reward, played),
        "mean_turns": _ratio(counts["turns"], played),
        "terminate_reasons": reasons,
        "by_size": {size: _success([t for t in tallies if t.size == size]) for size in sizes},
    }


def headline(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The main figures as (name, text), for the terminal and the report."""
    return [
        ("episodes", f"{summary['episodes']:,}"),
        ("errors", f"{summary['errors']:,}"),
        ("success_rate", success_text(summary)),
        ("best_success", percent(summary["best_success"])),
        *((f"pass@{k}", percent(rate)) for k, rate in summary["pass_at_k"].items()),
        ("valid_move_rate", percent(summary["valid_move_rate"])),
        ("optimal_move_rate", percent(summary["optimal_move_rate"])),
    ]


def success_text(figures: Mapping[str, Any]) -> str:
    if figures["success_rate"] is None:
        return percent(None)
    low, high = map(percent, figures["success_interval"])
    return f"{percent(figures['success_rate'])} ({low} to {high})"


def percent(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.1%}"


def _success(tallies: Sequence[_Tally]) -> dict[str, Any]:
    played = sum(tally.played for tally in tallies)
    return {
        "episodes": played,
        "success_rate": _ratio(sum(tally.won for tally in tallies), played),
        "success_interval": _wilson_interval(tallies) if tallies else None,
        "best_success": _ratio(sum(t.best_success * t.played for t in tallies), played),
    }


def _wilson_interval(tallies: Sequence[_Tally]) -> list[float]:
    """A 95% interval. Samples of one task count for less, the more they agree with each other."""
    played = sum(tally.played for tally in tallies)
    rate = sum(tally.won for tally in tallies) / played
    variance = sum((tally.won - rate * tally.played) ** 2 for tally in tallies) / played**2
    effective = min(played, rate * (1 - rate) / variance) if variance else len(tallies)
    prior = _Z**2 / effective
    centre = (rate + prior / 2) / (1 + prior)
    half = math.sqrt(rate * (1 - rate) * prior + prior**2 / 4) / (1 + prior)
    return [max(0.0, min(rate, centre - half)), min(1.0, max(rate, centre + half))]


def _pass_at_k(tallies: Sequence[_Tally]) -> dict[str, float]:
    """The unbiased chance of a win in k tries, over the tasks that have k, for k = 1, 2, 4..."""
    most = max((tally.played for tally in tallies), default=0)
    tries = sorted({min(2**power, most) for power in range(most.bit_length() + 1)} - {0})
    return {
        str(k): fmean(
            1 - math.comb(tally.played - tally.won, k) / math.comb(tally.played, k)
            for tally in tallies
            if tally.played >= k
        )
        for k in tries
    }


def _ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None
