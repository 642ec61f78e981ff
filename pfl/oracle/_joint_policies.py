"""What each agent's policy does in each joint state."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.model.grid import Array
from pfl.core.model.observations import one_by_one, values_in
from pfl.core.play.state import view
from pfl.oracle._exact import batch_size, memoryless_chances
from pfl.oracle._expert import Expert
from pfl.oracle._joint_graph import JointGraph
from pfl.oracle._policies import Chances

# (graph, agent, nodes where it is playing) -> (node, its own action) chances
Strategy = Callable[[JointGraph, int, Array], Array]


def strategies(
    policy: Any, env: Any, deterministic: bool, without: int | None = None
) -> dict[int, Strategy]:
    """By agent number, from one policy or a dict by name. It may raise `NotMemoryless`."""
    names, deterministic = env.possible_agents, checks.flag("deterministic", deterministic)
    agents = [agent for agent in range(len(names)) if agent != without]
    if not isinstance(policy, Mapping):
        return dict.fromkeys(agents, _strategy(policy, env, deterministic))
    needed = [names[agent] for agent in agents]
    if not set(needed) <= set(policy) <= set(names):
        checks.refuse("policy", policy, f"one policy, or one for each of {needed}")
    return {agent: _strategy(policy[names[agent]], env, deterministic) for agent in agents}


def policy_tables(graph: JointGraph, players: Mapping[int, Strategy]) -> dict[int, Array]:
    """Each agent's (node, action) chances. It may raise `NotMemoryless`."""
    playing, tables = graph.states.agents(graph.keys)[1], {}
    for agent, strategy in players.items():
        nodes = np.flatnonzero(playing[:, agent])
        tables[agent] = np.full((len(playing), 4), 0.25)  # a finished agent's action is ignored
        tables[agent][nodes] = strategy(graph, agent, nodes)
    return tables


def _strategy(policy: Any, env: Any, deterministic: bool) -> Strategy:
    if isinstance(policy, str):
        if checks.choice("policy", policy, ("random", "expert")) == "expert":
            return partial(_as_if_alone, Expert(LakeEnv(), env.world.gamma), [])
        if deterministic:
            raise ValueError("the policy 'random' has no likeliest action; leave out deterministic")
        return lambda graph, agent, nodes: np.full((len(nodes), 4), 0.25)
    if isinstance(policy, Expert):
        return partial(_as_if_alone, policy, [])
    size = batch_size(values_in(env.world.space()) + env.world.tiles)
    return partial(_by_observation, memoryless_chances(policy, env.world, deterministic), size)


def _as_if_alone(
    expert: Expert, last: list[Any], graph: JointGraph, agent: int, nodes: Array
) -> Array:
    if not last or last[0] is not graph.lakes:
        last[:] = graph.lakes, expert._table(graph.lakes.tables)[0]
    return np.eye(4)[last[1][graph.states.agents(graph.keys[nodes])[0][:, agent]]]


def _by_observation(
    chances: Chances, size: int, graph: JointGraph, agent: int, nodes: Array
) -> Array:
    stack, tables, parts = graph.lakes.stack, graph.lakes.tables, []
    for first in range(0, len(nodes), size):
        games = graph.states.game(graph.keys[nodes[first : first + size]])
        slots = np.arange(agent, games.state.size, graph.rules.agents)
        seen = one_by_one(stack.observe(view(tables, 0 * slots, games, slots)))
        if stack.observes:
            parts.append(chances(seen))
        else:
            distinct, inverse = np.unique(seen, return_inverse=True)
            parts.append(chances(distinct).take(inverse, axis=0))
    return np.concatenate(parts)
