"""Values under a time limit, by backward induction."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.grid import GOAL, START, Array
from pfl.core.lift import core_of, time_limit
from pfl.core.mdp import Mdp, on_nodes, on_states
from pfl.core.solver import q_star
from pfl.core.tables import Tables

_MAX_SWEEPS = 100_000


def best_success(env: gym.Env[Any, Any], horizon: int | None = None) -> float:
    """The highest possible chance of reaching a goal of the current lake within `horizon` steps.

    It is averaged over the starts. `horizon` defaults to the env's time limit, if it has one.
    """
    tables = paying_for_goals(core_of(env).lake.tables)
    return float(at_starts(best_values(tables, horizon_of(env, horizon)), tables)[0])


def horizon_of(env: gym.Env[Any, Any], horizon: int | None) -> int | None:
    return time_limit(env) if horizon is None else checks.integer("horizon", horizon)


def paying_for_goals(tables: Tables) -> Tables:
    """The same lakes, where the return is 1 for reaching a goal and 0 otherwise."""
    goals = tables.tiles == GOAL
    return replace(tables, reward=goals.astype(np.float64), terminal=tables.terminal | goals)


def at_starts(values: Array, tables: Tables) -> Array:
    """(lake, state) -> (lake,), averaged over each lake's starts."""
    return values.mean(axis=1, where=tables.tiles == START)


def best_values(tables: Tables, horizon: int | None) -> Array:
    """(lake, state) highest expected undiscounted return within `horizon` steps."""
    if horizon is None:
        return q_star(tables, 1.0).max(axis=2)
    mdp = _mdp(tables)
    values = _iterate(lambda values: mdp.backup(values).max(axis=0), mdp, horizon)
    return on_states(values, ~tables.terminal)


def policy_values(tables: Tables, policy: Array, horizon: int | None) -> Array:
    """The same, for a (lake, state, canonical action) policy."""
    mdp = _mdp(tables)
    chances = np.moveaxis(on_nodes(policy, ~tables.terminal, mdp.pay.shape[2]), 2, 0)
    if mdp.slip is not None:
        chances = (chances[:, None] * mdp.slip).sum(axis=0)  # per direction, not per action
    pay = (chances * mdp.pay).sum(axis=0)
    values = _iterate(lambda v: pay + (chances * mdp.following(v)).sum(axis=0), mdp, horizon)
    return on_states(values, ~tables.terminal)


def _mdp(tables: Tables) -> Mdp:
    return Mdp.of(tables, int((~tables.terminal).sum(axis=1).max()) + 1, gamma=1.0)


def _iterate(one_step_earlier: Callable[[Array], Array], mdp: Mdp, horizon: int | None) -> Array:
    values = np.zeros(mdp.pay.shape[1:])
    for _ in range(_MAX_SWEEPS if horizon is None else horizon):
        values, before = one_step_earlier(values), values
        if np.abs(values - before).max() <= (1e-15 if horizon is None else 0):
            return values
    if horizon is None:
        raise ValueError("the return does not settle without a time limit; pass horizon")
    return values
