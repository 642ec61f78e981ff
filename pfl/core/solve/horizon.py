"""Undiscounted values under a time limit, by backward induction."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pfl.core.grid import GOAL, Array
from pfl.core.solve.mdp import Mdp, on_nodes, on_states
from pfl.core.solve.q_star import q_star
from pfl.core.tables import Tables

_MAX_SWEEPS = 100_000


def paying_for_goals(tables: Tables) -> Tables:
    """The same lakes, where the return is 1 for reaching a goal and 0 otherwise."""
    goals = tables.tiles == GOAL
    reward, terminal = goals.astype(np.float64), tables.terminal | goals
    return replace(tables, reward=reward, terminal=terminal, move_reward=None)


def at_starts(values: Array, tables: Tables) -> Array:
    """(lake, state) -> (lake,), averaged over each lake's starts."""
    return values.mean(axis=1, where=tables.starts)


def best_chances(tables: Tables, horizon: int | None) -> Array:
    """(lake,) highest chance of reaching a goal from the start."""
    return at_starts(best_values(paying_for_goals(tables), horizon), tables)


def best_values(tables: Tables, horizon: int | None) -> Array:
    """(lake, state) highest expected return within `horizon` steps."""
    if horizon is None:
        return q_star(tables, 1.0).max(axis=2)
    mdp = _mdp(tables)
    return _last(_sweeps(lambda values: mdp.backup(values).max(axis=0), mdp, horizon), tables)


def best_action_values(tables: Tables, horizon: int) -> Iterator[Array]:
    """(lake, state, agent's action) values with 1, 2, ... steps left, until they stop changing."""
    mdp = _mdp(tables)
    for values in _sweeps(lambda values: mdp.backup(values).max(axis=0), mdp, horizon - 1):
        q = on_states(np.moveaxis(mdp.backup(values), 0, 2), ~tables.terminal)
        yield tables.by_agent_action(q)


def policy_values(tables: Tables, policy: Array, horizon: int | None) -> Array:
    """(lake, state) expected return of a (lake, state, canonical action) policy."""
    mdp = _mdp(tables)
    chances = np.moveaxis(on_nodes(policy, ~tables.terminal, mdp.pay.shape[2]), 2, 0)
    if mdp.slip is not None:
        chances = (chances[:, None] * mdp.slip).sum(axis=0)  # per direction, not per action
    pay = (chances * mdp.pay).sum(axis=0)
    sweeps = _sweeps(lambda v: pay + (chances * mdp.following(v)).sum(axis=0), mdp, horizon)
    return _last(sweeps, tables)


def _mdp(tables: Tables) -> Mdp:
    return Mdp.of(tables, int((~tables.terminal).sum(axis=1).max()) + 1, gamma=1.0)


def _sweeps(earlier: Callable[[Array], Array], mdp: Mdp, horizon: int | None) -> Iterator[Array]:
    """(lake, node) values with 0, 1, ... steps left."""
    yield (values := np.zeros(mdp.pay.shape[1:]))
    for _ in range(_MAX_SWEEPS if horizon is None else horizon):
        values, before = earlier(values), values
        yield values
        if np.abs(values - before).max() <= (1e-15 if horizon is None else 0):
            return
    if horizon is None:
        raise ValueError("the return does not settle without a time limit; pass horizon")


def _last(sweeps: Iterator[Array], tables: Tables) -> Array:
    return on_states(deque(sweeps, maxlen=1)[0], ~tables.terminal)
