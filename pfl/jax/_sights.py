"""Observations as tables: the layers' own hooks, asked once about everything that can be seen.

A hook that reads the last step is asked about every move, and any other about every state.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.observations import each, values_in
from pfl.core.model.tables import Tables
from pfl.core.model.view import View
from pfl.core.solve.routes import reachable
from pfl.core.world import World
from pfl.jax._packing import Packer, parts_of

_CHUNK_VALUES = 2**20  # observed at once


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Sights:
    """The whole observation, then the features that read the last step, to be written over it."""

    tables: list[Any]  # each is `Packed`, or a dict of those
    by_move: bool = field(metadata={"static": True})  # whether the first one is, as the rest are
    from_the_end: tuple[int, ...] = field(metadata={"static": True})  # where the rest begin
    shows_episode_over: bool = field(metadata={"static": True})

    def at(self, lake: jax.Array, state: jax.Array, move: jax.Array, over: jax.Array) -> Any:
        seen = each(lambda table: table.at(lake, move if self.by_move else state), self.tables[0])
        if not (self.from_the_end or self.shows_episode_over):
            return seen
        flat = seen["features"] if isinstance(seen, dict) else seen
        for table, back in zip(self.tables[1:], self.from_the_end, strict=True):
            values, start = table.at(lake, move), len(flat) - back
            flat = jnp.concatenate([flat[:start], values, flat[start + len(values) :]])
        if self.shows_episode_over:
            flat = jnp.append(flat, over)
        return seen | {"features": flat} if isinstance(seen, dict) else flat


def move_number(states: int, events: int, state: Any, action: Any, outcome: Any) -> Any:
    """A move's row in a table by move. The rows before `states` are for episodes that begin."""
    return states + (state * 4 + action) * 4 * events + outcome


class _Table:
    """Fills one of `Sights.tables` from a hook."""

    def __init__(
        self, world: World, hook: Callable[[View], Any], space: Any, by_move: bool
    ) -> None:
        self._stack, self._hook, self.by_move = world.stack, hook, by_move
        self._rows = states = world.states
        if by_move:
            self._rows = move_number(states, world.stack.events, states, 0, 0)
        self._chunk = max(1, _CHUNK_VALUES // (values_in(space) + world.tiles))
        self.packers = each(partial(Packer, rows=self._rows, plane=world.tiles), parts_of(space))

    def fill(self, table: Any, first_lake: int, tables: Tables, reached: Array) -> None:
        cases = (
            [_states(tables.starts), _moves(tables, reached)]
            if self.by_move
            else [_states(reached)]
        )
        for lake, row, state, action, reward in _in_chunks(cases, self._chunk):
            view = View(tables, lake, state, letters=self._stack.letters, looks=self._stack.looks)
            view.last_action, view.last_reward = action, reward
            put = partial(Packer.put, rows=(first_lake + lake) * self._rows + row)
            each(put, self.packers, table, self._hook(view))


class SightsMaker:
    def __init__(self, world: World) -> None:
        stack, self._shows_episode_over = world.stack, world.shows_episode_over
        by_move = bool(stack.observer and stack.observer.reads_last_step)
        space = replace(world, trial_episodes=None).space()
        self._tables = [_Table(world, stack.observe, space, by_move)]
        self._from_the_end, back = [], 0
        for layer in reversed(stack.featurers):
            low, high = np.array(layer.feature_bounds(None), np.float32).reshape(-1, 2).T
            back += len(low)
            if layer.reads_last_step and not by_move:
                hook = partial(stack.features, layer)
                self._tables.append(_Table(world, hook, gym.spaces.Box(low, high), by_move=True))
                self._from_the_end.append(back)

    def plan(self) -> Sights:
        """For one lake, with shapes in the place of arrays."""
        tables = [each(Packer.plan, table.packers) for table in self._tables]
        by_move = self._tables[0].by_move
        return Sights(tables, by_move, tuple(self._from_the_end), self._shows_episode_over)

    def fill(self, sights: Sights, first_lake: int, tables: Tables) -> None:
        reached = reachable(tables)
        if tables.event_ends is not None:  # a move that ends the episode shows where it landed
            reached.put(tables.outcomes(np.flatnonzero(reached & ~tables.terminal)).arrival, True)
        for maker, table in zip(self._tables, sights.tables, strict=True):
            maker.fill(table, first_lake, tables, reached)


# Both give arrays of (lake, row of the table, state, last action, last reward).


def _states(mask: Array) -> tuple[Array, ...]:
    lake, state = np.nonzero(mask)
    return lake, state, state, np.full(len(lake), -1), np.zeros(len(lake))


def _moves(tables: Tables, reached: Array) -> tuple[Array, ...]:
    states, places = reached.shape[1], np.flatnonzero(reached & ~tables.terminal)
    moves = tables.outcomes(places)
    meant, place, outcome = np.nonzero(moves.chances(tables.chances(places).swapaxes(0, 1)))
    lake, before = np.divmod(places[place], states)
    action = meant if tables.action is None else np.argsort(tables.action)[lake, meant]
    row = move_number(states, tables.events, before, action, outcome)
    return lake, row, moves.arrival[place, outcome] % states, action, moves.pay[place, outcome]


def _in_chunks(cases: list[tuple[Array, ...]], size: int) -> Iterator[list[Array]]:
    for arrays in cases:
        for first in range(0, len(arrays[0]), size):
            yield [array[first : first + size] for array in arrays]
