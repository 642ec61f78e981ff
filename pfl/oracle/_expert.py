"""Optimal play that also makes progress."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.model.grid import Array
from pfl.core.model.lake import Lake
from pfl.core.model.lakes import Lakes
from pfl.core.model.tables import Tables
from pfl.core.solve.q_star import q_star
from pfl.core.solve.routes import UNREACHABLE, hops_to
from pfl.core.stack.layer import Layer
from pfl.core.wrapped import core_of

_TIE = 1e-11


def optimal_actions(env: gym.Env[Any, Any], gamma: float | None = None) -> Array:
    """An optimal action for each observation index of the current lake, in the agent's own terms.

    So `env.step(actions[observation])` works under both permutations. With a grid or egocentric
    observation, index it by `env.unwrapped.s`. `gamma` defaults to the stack's. Among equally good
    actions it heads for a goal, which matters at gamma 1, where every safe action ties.
    """
    expert = Expert(env, gamma)
    tables = core_of(env).lake.tables
    by_state = expert._table(tables)[0]
    return by_state if tables.observation is None else by_state[np.argsort(tables.observation[0])]


class Expert:
    """A policy that plays `env` optimally on whichever lake it is on: `action = expert(obs)`.

    It reads the true lake and position from `env`, so fog does not hinder it.
    """

    def __init__(self, env: gym.Env[Any, Any], gamma: float | None = None) -> None:
        self._core = core_of(env)
        self.gamma = self._core.world.gamma if gamma is None else checks.discount("gamma", gamma)
        self._lake: Lake | None = None
        self._actions: list[int] = []

    def __call__(self, observation: Any = None) -> int:
        return self.actions(self._core.lake)[self._core.s]

    def actions(self, lake: Lake) -> list[int]:
        """The agent's best action in each canonical state of `lake`."""
        if lake is not self._lake:
            self._lake, self._actions = lake, self._table(lake.tables)[0].tolist()
        return self._actions

    def _table(self, tables: Tables) -> Array:
        """(lake, canonical state) -> the agent's action."""
        return _agent_actions(tables, self.gamma)


class EmitExpertAction(Layer):
    """Puts what an `Expert` would do in `info["expert_action"]`.

    Lakes are made in batches, so on a stream of new ones this is far cheaper than asking one.
    """

    priority = 90

    def __init__(self, env: gym.Env[Any, Any], gamma: float) -> None:
        super().__init__(env, gamma=gamma)

    def state_info(self, lakes: Lakes, tables: Tables) -> Mapping[str, Array]:
        return {"expert_action": _agent_actions(tables, self.gamma)}


def _agent_actions(tables: Tables, gamma: float) -> Array:
    canonical = progressing_actions(tables, q_star(tables, gamma))
    return tables.by_agent_action(canonical[..., None] == np.arange(4)).argmax(axis=2)


def progressing_actions(tables: Tables, q: Array) -> Array:
    """(lake, state): of the best canonical actions, the likeliest to get nearer to the end."""
    scale = np.abs(q).max(axis=(1, 2), keepdims=True, where=np.isfinite(q), initial=0)
    best = q >= q.max(axis=2, keepdims=True) - _TIE * scale
    outcomes = tables.outcomes(places := np.arange(tables.tiles.size))
    chances = outcomes.chances(tables.chances(places).swapaxes(0, 1)).swapaxes(0, 1)
    chances = chances.reshape(*q.shape, -1)  # (lake, state, action, outcome)
    arrival, own = outcomes.arrival.reshape(*q.shape[:2], -1), np.arange(q.shape[1])[:, None]
    cut: Any = np.False_ if outcomes.cut is None else outcomes.cut.reshape(arrival.shape)
    usable = (best[..., None] & (chances > 0)).any(axis=2) & ~tables.terminal[..., None]
    moves = np.where(usable & ~cut, arrival % q.shape[1], own)

    actions = q.argmax(axis=2)
    # Where best play has no success, it may still have to end. Success comes last, and so wins.
    ending = tables.terminal | (usable & cut).any(axis=2)
    for targets, cut_counts in ((ending, True), (tables.success, False)):
        hops = hops_to(targets, moves)
        nearer = np.where(cut, cut_counts, hops.take(arrival) < hops[..., None])
        progress = np.where(best, (chances * nearer[:, :, None]).sum(axis=3), -1)
        actions = np.where(hops < UNREACHABLE, progress.argmax(axis=2), actions)
    return np.asarray(actions, np.int64)
