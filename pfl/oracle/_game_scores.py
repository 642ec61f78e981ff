"""The exact figures that go beside a shared lake's sampled score, as far as they can be had."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from pfl.core.model.observations import values_in
from pfl.oracle._exact import NotMemoryless
from pfl.oracle._games import best_for_all, checked_horizon, return_and_gain, single_lakes
from pfl.oracle._joint_graph import JointGraph
from pfl.oracle._joint_policies import Strategy, policy_tables, strategies
from pfl.oracle._joint_states import TooLarge
from pfl.oracle._lakes import lake_numbers

_LAKES, _WORK = 100, 2**22  # by default. Work is in joint moves, at a time limit of 200 or less.
_OBSERVED_PER_MOVE = 256  # values that a network reads in the time that a joint move takes


def game_scores(
    policies: Mapping[str, Any], env: Any, maps: int, solve: int | None = None
) -> dict[str, Any]:
    """Means over the first `solve` of `maps` lakes, less those that are too large.

    `policies` are by the prefix of their entries. What cannot be had is None, and a note says why.
    """
    scores = _Scores(policies, env)
    if solve != 0:
        lakes = 1 if env.world.fixed else min(maps, solve or _LAKES)
        scores.solve(lakes, math.inf if solve else _WORK)
    names = [prefix + name for prefix in policies for name in ("exact_returns", "exploitability")]
    means = {
        name: float(np.mean(scores.found[name])) if scores.found[name] else None
        for name in ("team_optimum", *names)
    }
    note = "; ".join(scores.notes) or None
    return {"solved_lakes": len(scores.found["team_optimum"]), **means, "solved_note": note}


class _Scores:
    def __init__(self, policies: Mapping[str, Any], env: Any) -> None:
        self._policies, self._env = dict(policies), env
        self._players: dict[str, dict[int, Strategy]] = {}
        self.found: dict[str, list[float]] = defaultdict(list)
        self.notes: list[str] = []

    def solve(self, lakes: int, work: float) -> None:
        env, refusals = self._env, []
        try:
            horizon = checked_horizon(env)
        except ValueError as error:
            self.notes.append(str(error))
            return
        observed = env.rules.agents * values_in(env.world.space())
        joint_moves = (4 * env.world.stack.events) ** env.rules.agents
        work_per_node = joint_moves * max(1, horizon / 200) + observed / _OBSERVED_PER_MOVE
        for lake in single_lakes(env, lake_numbers(env, lakes)):
            if work <= 0:
                break
            try:
                graph = JointGraph(env.rules, lake, horizon)
            except TooLarge as error:
                work -= error.tried
                refusals.append(str(error))
                continue
            work -= len(graph.keys) * work_per_node
            self.found["team_optimum"].append(best_for_all(graph))
            for prefix in list(self._policies):
                self._score(prefix, graph)
        if refusals:
            self.notes.append(f"left out {len(refusals):,} of the lakes, for {refusals[0]}")

    def _score(self, prefix: str, graph: JointGraph) -> None:
        returns, gains = self.found[f"{prefix}exact_returns"], self.found[f"{prefix}exploitability"]
        try:
            if prefix not in self._players:
                self._players[prefix] = strategies(self._policies[prefix], self._env, False)
            tables = policy_tables(graph, self._players[prefix])
        except Exception as error:  # it has played well enough: its sampled score must not be lost
            failure = f"the policy raised {error!r} when asked about every joint state"
            reason = error if isinstance(error, NotMemoryless) else failure
            self.notes.append(f"no exploitability, as {reason}")
            del self._policies[prefix], returns[:], gains[:]
            return
        earned, gain = return_and_gain(graph, tables)
        returns.append(earned)
        gains.append(gain)
