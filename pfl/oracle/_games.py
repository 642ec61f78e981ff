"""Exact answers for a shared lake: the best for the team, and what one agent could gain."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_HORIZON
from pfl.core.model.grid import Array
from pfl.core.stack.compiled import CompiledLakes
from pfl.game.rules import Rules
from pfl.oracle._exact import NotMemoryless
from pfl.oracle._joint_graph import JointGraph
from pfl.oracle._joint_policies import policy_tables, strategies
from pfl.oracle._joint_states import JointStates
from pfl.oracle._joint_values import joint_value
from pfl.oracle._lakes import lake_numbers


def team_optimum(env: Any) -> float:
    """The highest expected mean return per agent on the current lake, over all joint policies.

    Returns are undiscounted, from a reset to the time limit. The team knows the lake, where
    everyone is and the time left, whatever its agents observe.

    Args:
        env: A `shared_lake_v0.parallel_env`. It is left as it is.
    """
    horizon = checked_horizon(env)
    return best_for_all(JointGraph(env.rules, CompiledLakes.of_shared(env.lake), horizon))


def best_response(env: Any, agent: str | int, policy: Any, *, deterministic: bool = False) -> float:
    """The highest expected return of one agent on the current lake, while others follow `policy`.

    That agent knows as much as the team of `team_optimum`, but not what the others are drawing.

    Args:
        env: A `shared_lake_v0.parallel_env`. It is left as it is.
        agent: Its name or number.
        policy: One that `evaluate` scores exactly, "random", "expert" (each agent's optimum as if
            alone), or a dict of those by agent name.
        deterministic: The others play their likeliest actions.
    """
    horizon, names = checked_horizon(env), env.possible_agents
    if isinstance(agent, str):
        agent = names.index(checks.choice("agent", agent, names))
    number = checks.integer("agent", agent, 0, len(names) - 1)
    with _refusing_memory():
        others = strategies(policy, env, deterministic, without=number)
        graph = JointGraph(env.rules, CompiledLakes.of_shared(env.lake), horizon)
        return joint_value(graph, graph.edges.reward[:, number], policy_tables(graph, others))


def exploitability(
    policy: Any, env: Any, maps: int | Iterable[int] | None = None, *, deterministic: bool = False
) -> Array:
    """Per lake: what an agent gains by its best response to `policy`, averaged over agents.

    It is 0 at an equilibrium. The other arguments are those of `best_response`.

    Args:
        maps: Lake numbers, or how many to take from `first_map` on. By default, the current lake.
    """
    horizon = checked_horizon(env)
    numbers = None if maps is None else lake_numbers(env, maps)
    with _refusing_memory():
        players, gains = strategies(policy, env, deterministic), []
        if numbers is not None:
            for lake in single_lakes(env, numbers):  # a lake too large is refused before any work
                JointStates(env.rules, lake)
        lakes = (
            [CompiledLakes.of_shared(env.lake)] if numbers is None else single_lakes(env, numbers)
        )
        for lake in lakes:
            graph = JointGraph(env.rules, lake, horizon)
            gains.append(return_and_gain(graph, policy_tables(graph, players))[1])
    return np.array(gains)


def checked_horizon(env: Any) -> int:
    """The time limit of an env whose game can be solved."""
    core: Any = getattr(env, "unwrapped", None)
    if not isinstance(getattr(core, "rules", None), Rules):
        raise ValueError(f"env must be a shared_lake_v0.parallel_env, got {type(env).__name__}")
    if core is not env:
        raise ValueError(
            f"env is wrapped in {type(env).__name__}, whose effect is unknown; pass env.unwrapped"
        )
    return checks.integer("max_cycles of a game to solve", env.max_cycles, 1, MAX_HORIZON)


def single_lakes(env: Any, indices: Array) -> Iterator[CompiledLakes]:
    """The lakes that a reset with each `map_index` would give."""
    _ = env.map_seed  # once read, it no longer waits for the first reset's seed
    for _, lakes in env.world.batches(env.world.stack.numbers_of(indices)):
        yield from (lakes.take(np.array([row])) for row in range(len(lakes)))


def best_for_all(graph: JointGraph) -> float:
    return joint_value(graph, graph.edges.reward.mean(axis=1), {})


def return_and_gain(graph: JointGraph, policies: Mapping[int, Array]) -> tuple[float, float]:
    """The mean return per agent when all follow their policies, and the exploitability."""
    reward = graph.edges.reward
    best = [
        joint_value(graph, reward[:, agent], {k: p for k, p in policies.items() if k != agent})
        for agent in policies
    ]
    earned = joint_value(graph, reward.mean(axis=1), policies)
    return earned, max(0.0, float(np.mean(best)) - earned)  # only rounding can take it below 0


@contextmanager
def _refusing_memory() -> Iterator[None]:
    try:
        yield
    except NotMemoryless as error:
        raise ValueError(f"this game cannot be solved exactly, as {error}") from None
