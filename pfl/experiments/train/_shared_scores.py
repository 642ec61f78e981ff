"""Sampled scores on shared lakes, beside the exact ones where the game is small enough."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_TEST_MAPS
from pfl.oracle import as_players, game_scores


def evaluate_shared(
    policy: Any, env: Any, maps: int = 1000, seed: int = 0, *, solve: int | None = None
) -> dict[str, Any]:
    """Plays one episode on each of the first `maps` lakes of a `shared_lake_v0.parallel_env`.

    `policy` is "random", "expert" (each agent's optimum as if alone), an SB3 model, or a dict of
    those by agent name. A model's actions are sampled. On a fixed map, it plays `maps` episodes.

    Returns the means `success` (an agent reached a goal) and `returns`, the standard error
    `returns_error`, and `returns_by_agent`.

    The first `solve` of the lakes are also solved exactly: by default 100, or fewer if they are
    large. `exact_returns`, `team_optimum` and `exploitability` are means over those
    `solved_lakes`. What cannot be had is None, and `solved_note` says why.
    """
    maps, agents = checks.integer("maps", maps, 1, MAX_TEST_MAPS), env.possible_agents
    solve = None if solve is None else checks.integer("solve", solve, 0, maps)
    generator = np.random.default_rng(seed)
    policies = policy if isinstance(policy, Mapping) else dict.fromkeys(agents, policy)
    if set(policies) != set(agents):
        checks.refuse("policy", policy, f"one policy, or one for each of {agents}")
    new_players = {agent: _players(policies[agent], env, generator) for agent in agents}
    returns, wins = np.zeros((maps, len(agents))), 0
    for number in range(maps):
        options = None if env.world.fixed else {"map_index": number}
        seen, _ = env.reset(seed + number, options)
        players = {agent: new_player() for agent, new_player in new_players.items()}
        while env.agents:
            seen, paid, *_ = env.step({a: players[a](a, seen[a]) for a in env.agents})
            returns[number] += [paid.get(agent, 0.0) for agent in agents]
        wins += len(env.winners)
    return {
        "lakes": maps,
        "success": wins / returns.size,
        "returns": float(returns.mean()),
        "returns_error": float(returns.mean(axis=1).std() / maps**0.5),
        "returns_by_agent": dict(zip(agents, returns.mean(axis=0).tolist(), strict=True)),
        "exact": False,
        "method": "sampled, one episode a lake",
        **game_scores({"": policy}, env, maps, solve),
    }


def _players(
    policy: Any, env: Any, generator: np.random.Generator
) -> Callable[[], Callable[[str, Any], int]]:
    """Gives a player for one episode, with nothing remembered."""
    if isinstance(policy, str):
        if checks.choice("policy", policy, ("random", "expert")) == "random":
            return lambda: lambda agent, seen: int(generator.integers(4))
        return lambda: lambda agent, seen: env.expert_actions()[agent]
    batches = as_players(policy, env.observation_space("agent_0"), deterministic=False)

    def new_player() -> Callable[[str, Any], int]:
        chances, only = batches(1), np.zeros(1, np.intp)
        return lambda _, seen: int(generator.choice(4, p=chances(np.asarray(seen)[None], only)[0]))

    return new_player
