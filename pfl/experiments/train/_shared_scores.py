"""Sampled scores on shared lakes, beside the exact ones where the game is small enough."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_TEST_MAPS
from pfl.core.model.grid import Array
from pfl.core.world import World
from pfl.experiments.train._players import Player, new_players
from pfl.experiments.train._seeds import stream
from pfl.oracle import game_scores, lake_numbers

_LONGEST_ROW = 100  # of episodes on one generated lake


def evaluate_shared(
    policy: Any, env: Any, maps: int = 1000, seed: int = 0, *, solve: int | None = None
) -> dict[str, Any]:
    """Plays one episode on each of the first `maps` lakes of a `shared_lake_v0.parallel_env`.

    `policy` is "random", "expert" (each agent's optimum as if alone), an SB3 model, or a dict of
    those by agent name. A model's actions are sampled. On a fixed map, it plays `maps` episodes.
    Observed fog stays lifted for as many episodes as the env keeps a lake, up to 100.

    Returns the means `success` (an agent reached a goal) and `returns`, the standard error
    `returns_error` (None after a single episode), and `returns_by_agent`.

    The first `solve` of the lakes are also solved exactly: by default 100, or fewer if they are
    large. `exact_returns`, `team_optimum` and `exploitability` are means over those
    `solved_lakes`. What cannot be had is None, and `solved_note` says why.
    """
    maps = checks.integer("maps", maps, 1, MAX_TEST_MAPS)
    solve = None if solve is None else checks.integer("solve", solve, 0, maps)
    lakes = np.zeros(maps, int) if env.world.fixed else lake_numbers(env, maps)
    wins, returns = shared_episodes(policy, env, lakes, checks.integer("seed", seed))
    error = float(returns.mean(axis=1).std(ddof=1) / maps**0.5) if maps > 1 else None
    in_a_row = _in_a_row(policy, env.world) or 1
    each = "one episode" if in_a_row == 1 else f"{in_a_row} episodes"
    return {
        "lakes": maps,
        "success": float(wins.mean()),
        "returns": float(returns.mean()),
        "returns_error": error,
        "returns_by_agent": dict(zip(env.possible_agents, returns.mean(0).tolist(), strict=True)),
        "exact": False,
        "method": f"sampled, {each} a lake",
        **game_scores({"": policy}, env, maps, solve),
    }


def shared_episodes(policy: Any, env: Any, lakes: Array, seed: int) -> tuple[Array, Array]:
    """(lake, agent) wins and returns, per episode on each lake."""
    agents, generator = env.possible_agents, np.random.default_rng(seed)
    policies = policy if isinstance(policy, Mapping) else dict.fromkeys(agents, policy)
    if set(policies) != set(agents):
        checks.refuse("policy", policy, f"one policy, or one for each of {agents}")
    makers = {agent: _players(policies[agent], agent, env, generator) for agent in agents}
    wins, returns = np.zeros((2, len(lakes), len(agents)))
    first_seed, in_a_row = stream(seed, "episodes"), _in_a_row(policy, env.world)
    for row, number in enumerate(lakes.tolist()):
        for episode in range(in_a_row or 1):
            if episode or (row and in_a_row is None):
                seen, _ = env.reset()
            else:
                options = None if env.world.fixed else {"map_index": number}
                seen, _ = env.reset(first_seed + row, options)
            returns[row] += _play(env, seen, {agent: new() for agent, new in makers.items()})
            wins[row] += [agent in env.winners for agent in agents]
    return wins / (in_a_row or 1), returns / (in_a_row or 1)


def _in_a_row(policy: Any, world: World) -> int | None:
    """For how many episodes the lifted fog lasts, if the policy sees it. None is for good."""
    stack = world.stack
    if isinstance(policy, str) or not stack.observes_hidden or stack.clears_trail(seeded=False):
        return 1
    if world.fixed:
        return None
    return min(stack.chooser.episodes_per_lake if stack.chooser else _LONGEST_ROW, _LONGEST_ROW)


def _play(env: Any, seen: Any, players: Mapping[str, Player]) -> Array:
    """(agent,) returns."""
    returns = np.zeros(len(players))
    while env.agents:
        seen, paid, *_ = env.step({agent: players[agent](seen[agent]) for agent in env.agents})
        returns += [paid.get(agent, 0.0) for agent in players]
    return returns


def _players(
    policy: Any, agent: str, env: Any, generator: np.random.Generator
) -> Callable[[], Player]:
    if not isinstance(policy, str):
        return new_players(policy, env.observation_space(agent), generator)
    if checks.choice("policy", policy, ("random", "expert")) == "random":
        return lambda: lambda seen: int(generator.integers(4))
    return lambda: lambda seen: env.expert_actions()[agent]
