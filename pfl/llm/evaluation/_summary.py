"""The figures of an evaluation, gathered one episode at a time."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Any

from pfl.llm.tasks._walkers import WALKERS
from pfl.llm.text._conversation import FAULTS
from pfl.llm.text._episode import AGENT_ERROR, TERMINATE_REASONS

SUMMARY_VERSION = 2
Z_95 = NormalDist().inv_cdf(0.975)


@dataclass
class _Tally:
    """One task's episodes, errors left out."""

    size: str
    hops: int | None
    best_success: float
    baselines: Mapping[str, float] | None
    played: int = 0
    won: int = 0


def summarize(episodes: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Every rate is None where there is nothing to take it over."""
    # Starts, and so the path's length, may differ between the samples of a task.
    parts: dict[tuple[int, int | None], _Tally] = {}
    tasks: dict[int, _Tally] = {}
    reasons = dict.fromkeys(TERMINATE_REASONS, 0)
    replies = dict.fromkeys(("valid", *FAULTS), 0)
    counts, tokens, metered, finishes = (Counter[str]() for _ in range(4))
    rewards = []
    for row in episodes:
        reasons[row["terminate_reason"]] += 1
        if row["terminate_reason"] == AGENT_ERROR:
            continue
        index, hops = row["task_index"], row.get("hops")
        facts = row["size"], hops, row["best_success"], row.get("baselines")
        for tally in (
            tasks.setdefault(index, _Tally(*facts)),
            parts.setdefault((index, hops), _Tally(*facts)),
        ):
            tally.played += 1
            tally.won += row["won"]
        rewards.append(row["reward"])
        tokens.update(row.get("usage", {}))
        metered.update(row.get("usage", {}).keys())
        for step in row["steps"]:
            replies["valid" if step["actions"] else step.get("fault") or "unreadable"] += 1
            finishes.update(filter(None, [step.get("finish_reason")]))
            counts.update(moves=len(step["actions"]), optimal=step["regrets"].count(0))
            counts.update(several=int(step.get("several_answers", False)))

    tallies = [tasks[index] for index in sorted(tasks)]
    played, turns = len(rewards), sum(replies.values())
    sizes = sorted({tally.size for tally in tallies}, key=lambda s: [*map(int, s.split("x"))])
    lengths = sorted({hops for _, hops in parts if hops is not None})
    return {
        "version": SUMMARY_VERSION,
        **_success(tallies),
        "episodes": played + reasons[AGENT_ERROR],
        "errors": reasons[AGENT_ERROR],
        "pass_at_k": _pass_at_k(tallies),
        "valid_move_rate": _ratio(replies["valid"], turns),
        "optimal_move_rate": _ratio(counts["optimal"], counts["moves"]),
        "mean_reward": _ratio(math.fsum(rewards), played),
        "mean_turns": _ratio(turns, played),
        "tokens_per_episode": {kind: tokens[kind] / metered[kind] for kind in tokens} or None,
        "terminate_reasons": reasons,
        "replies": replies,
        "several_answers": counts["several"],
        "finish_reasons": dict(sorted(finishes.items())),
        "by_size": {size: _success([t for t in tallies if t.size == size]) for size in sizes},
        "by_path_length": {
            str(hops): _success([t for t in parts.values() if t.hops == hops]) for hops in lengths
        },
    }


def _success(tallies: Sequence[_Tally]) -> dict[str, Any]:
    played = sum(tally.played for tally in tallies)
    known = [(tally.baselines, tally.played) for tally in tallies if tally.baselines]
    return {
        "episodes": played,
        "success_rate": _ratio(sum(tally.won for tally in tallies), played),
        "success_interval": _wilson_interval(tallies) if tallies else None,
        "baselines": {
            name: _ratio(math.fsum(chances[name] * n for chances, n in known), played)
            if len(known) == len(tallies)
            else None
            for name in WALKERS
        },
        "best_success": _ratio(math.fsum(t.best_success * t.played for t in tallies), played),
    }


def _wilson_interval(tallies: Sequence[_Tally]) -> list[float]:
    """A 95% interval. Samples of one task count for less, the more they agree with each other."""
    played = sum(tally.played for tally in tallies)
    rate = sum(tally.won for tally in tallies) / played
    variance = math.fsum((tally.won - rate * tally.played) ** 2 for tally in tallies) / played**2
    effective = min(played, rate * (1 - rate) / variance) if variance else len(tallies)
    prior = Z_95**2 / effective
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
