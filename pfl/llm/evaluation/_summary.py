"""The figures of an evaluation, gathered one episode at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pfl._io.migrations.llm import EVALUATION
from pfl.llm.evaluation._results import Row, failed
from pfl.llm.evaluation._statistics import success_interval
from pfl.llm.tasks._suite import TIERS
from pfl.llm.tasks._walkers import WALKERS
from pfl.llm.text._completions import FAULTS
from pfl.llm.text._episode import TERMINATE_REASONS

# The row's entry, and the order of its values.
_BREAKDOWNS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "by_tier": ("tier", list(TIERS).index),
    "by_size": ("size", lambda size: [*map(int, size.split("x"))]),
    "by_path_length": ("hops", int),
}


@dataclass
class _Tally:
    """One task's episodes."""

    chances: Mapping[str, float | None]
    errors: int = 0
    played: int = 0
    won: float = 0  # An episode adds the share of its attempts that won.
    solved: int = 0  # episodes with a win

    def add(self, row: Row) -> None:
        if failed(row):
            self.errors += 1
        else:
            self.played += 1
            self.won += fmean(row["attempts"])
            self.solved += any(row["attempts"])


def summarize(episodes: Iterable[Row]) -> dict[str, Any]:
    """Every rate is None where there is nothing to take it over."""
    tasks: dict[int, _Tally] = {}
    # Starts, and so the path's length, may differ between the samples of a task.
    parts: dict[str, dict[Any, dict[int, _Tally]]] = {by: defaultdict(dict) for by in _BREAKDOWNS}
    reasons = dict.fromkeys(TERMINATE_REASONS, 0)
    replies = dict.fromkeys(("valid", *FAULTS), 0)
    counts, tokens, metered, finishes = (Counter[str]() for _ in range(4))
    attempts, rewards, costs = Counter[int](), [], []
    for row in episodes:
        reasons[row["terminate_reason"]] += 1
        for group in (tasks, *(parts[by][row[entry]] for by, (entry, _) in _BREAKDOWNS.items())):
            group.setdefault(row["task_index"], _Tally(chances_in(row))).add(row)
        costs += [] if row["cost"] is None else [row["cost"]]
        if failed(row):
            continue
        rewards.append(row["reward"])
        attempts.update(dict(enumerate(map(int, row["attempts"]))))
        tokens.update(row["usage"])
        metered.update(row["usage"].keys())
        for step in row["steps"]:
            replies[step["fault"] or "valid"] += 1
            finishes.update(filter(None, [step["finish_reason"]]))
            counts.update(moves=len(step["actions"]), optimal=step["regrets"].count(0))
            counts.update(several=int(step["several_answers"]))

    played, turns = len(rewards), sum(replies.values())
    return {
        "version": EVALUATION.version,
        **_success(tasks.values()),
        "episodes": sum(reasons.values()),
        "by_attempt": [wins / played for wins in attempts.values()],
        "pass_at_k": _pass_at_k(tasks.values()),
        "valid_move_rate": _ratio(replies["valid"], turns),
        "optimal_move_rate": _ratio(counts["optimal"], counts["moves"]),
        "mean_reward": _ratio(math.fsum(rewards), played),
        "mean_turns": _ratio(turns, played),
        "tokens_per_episode": {kind: tokens[kind] / metered[kind] for kind in tokens} or None,
        "cost": math.fsum(costs) if costs else None,
        "terminate_reasons": reasons,
        "replies": replies,
        "several_answers": counts["several"],
        "finish_reasons": dict(sorted(finishes.items())),
    } | {
        by: {
            str(value): _success(parts[by][value].values())
            for value in sorted(parts[by].keys() - {None}, key=order)
        }
        for by, (_, order) in _BREAKDOWNS.items()
    }


def chances_in(row: Row) -> dict[str, float | None]:
    """What the walkers, perfect play and the Bayes-optimal agent win on the row's task."""
    walkers = row["baselines"] or dict.fromkeys(WALKERS)
    return walkers | {"best_success": row["best_success"], "ceiling": row["ceiling"]}


def _success(every: Collection[_Tally]) -> dict[str, Any]:
    tallies = [tally for tally in every if tally.played]
    played, won = sum(tally.played for tally in tallies), math.fsum(t.won for t in tallies)
    errors = sum(tally.errors for tally in every)

    def mean_chance(name: str) -> float | None:
        known = [chance * t.played for t in tallies if (chance := t.chances[name]) is not None]
        return _ratio(math.fsum(known), played) if len(known) == len(tallies) else None

    interval = None
    if tallies:
        low, high = success_interval(sorted(tally.won / tally.played for tally in tallies))
        interval = [min(low, won / played), max(high, won / played)]  # if samples are uneven
    return {
        "episodes": played,
        "errors": errors,
        "success_rate": _ratio(won, played),
        "success_interval": interval,
        "success_range": [_ratio(won + lucky, played + errors) for lucky in (0, errors)],
        "baselines": {name: mean_chance(name) for name in WALKERS},
        "best_success": mean_chance("best_success"),
        "ceiling": mean_chance("ceiling"),
    }


def _pass_at_k(tallies: Collection[_Tally]) -> dict[str, float]:
    """The unbiased chance of a win in k tries, over the tasks that have k, for k = 1, 2, 4..."""
    most = max((tally.played for tally in tallies), default=0)
    tries = sorted({min(2**power, most) for power in range(most.bit_length() + 1)} - {0})
    return {
        str(k): fmean(
            1 - math.comb(tally.played - tally.solved, k) / math.comb(tally.played, k)
            for tally in tallies
            if tally.played >= k
        )
        for k in tries
    }


def _ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None
