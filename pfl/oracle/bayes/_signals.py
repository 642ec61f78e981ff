"""What a step tells the agent: an observation, a reward, and whether the episode is over."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pfl.core.model.grid import GOAL, Array
from pfl.core.model.observations import each
from pfl.core.model.tables import Tables
from pfl.core.play.state import EpisodeState, observe, view
from pfl.core.world import World
from pfl.oracle._exact import batch_size, values_per_view
from pfl.oracle.bayes._arrays import Growing, Numbering, distinct, key_of


class Signals:
    """Numbers them. A sight is the hash of an observation.

    Attributes:
        sight, reward, over: (signal,) what each consists of.
    """

    def __init__(self) -> None:
        self._numbering = Numbering()
        self.sight, self.reward, self.over = (
            Growing(np.zeros(0, kind)) for kind in (np.uint64, np.float64, bool)
        )

    def __len__(self) -> int:
        return len(self._numbering)

    def number(self, sights: Array, rewards: Array, over: Array) -> Array:
        numbers, new = self._numbering.number(key_of(sights, rewards + 0.0, over))  # -0.0 is 0.0
        for column, values in (self.sight, sights), (self.reward, rewards), (self.over, over):
            column.add(values[new])
        return numbers


class Eyes:
    """Turns moments on the prior's lakes, and what an env returns, into sights."""

    def __init__(self, world: World, tables: Tables) -> None:
        self._world, self._tables = replace(world, trial_episodes=None), tables
        self._space, self._has_end_flag = self._world.space(), world.shows_episode_over
        self._batch = batch_size(values_per_view(self._world, tables))

    def sights(self, lakes: Array, now: EpisodeState) -> Array:
        parts = [
            part for part in (now.state, now.action, now.reward, now.trail) if part is not None
        ]
        places, inverse = distinct(key_of(lakes, *parts))
        batches = np.array_split(places, max(1, -(-len(places) // self._batch)))
        seen = (observe(self._world, self._tables, lakes[rows], now.take(rows)) for rows in batches)
        return np.concatenate([self._keys(batch) for batch in seen])[inverse]

    def sight_of(self, observation: Any) -> Any:
        """Of one observation from the env. The flag that a trial adds is part of no sight."""
        seen = each(lambda array: np.asarray(array)[None], observation)
        if self._has_end_flag and isinstance(seen, dict):
            seen["features"] = seen["features"][..., :-1]
        elif self._has_end_flag:
            seen = seen[..., :-1]
        return self._keys(seen)[0]

    def bearings(self, lakes: Array, states: Array) -> Array:
        """A number for each state's mode and its offset from the lake's first start."""
        height, width = self._world.shape
        mode, tile = np.divmod(states, self._world.tiles)
        row, col = np.divmod(tile, width)
        start_row, start_col = np.divmod(self._first_starts[lakes], width)
        down, right = height + row - start_row, width + col - start_col
        return np.asarray((mode * 2 * height + down) * 2 * width + right)

    def all_that_fog_could_show(self, lakes: Array, now: EpisodeState) -> Array:
        """A hash whose history, with that of the sights, settles what is seen under any trail.

        `now.trail` is that of this one move. Built-in layers show no more than what the moves
        have cleared, and where that lies from the agent. A user's may show anything on the lake.
        """
        stack, contents = self._world.stack, self._contents[lakes]
        lookers = (*stack.hiders, stack.observer, *stack.featurers)
        if not all(type(layer).__module__.startswith("pfl.wrappers.") for layer in lookers):
            return key_of(now.state, now.trail, contents)
        hidden: Any = stack.hidden(view(self._tables, lakes, now))
        rows, tiles = np.nonzero(~hidden)
        cleared = np.zeros(len(lakes), np.uint64)
        np.add.at(cleared, rows, key_of(self.bearings(lakes[rows], tiles), contents[rows, tiles]))
        return key_of(self.bearings(lakes, now.state), cleared)

    @cached_property
    def _first_starts(self) -> Array:
        return np.asarray(self._tables.starts.argmax(axis=1))

    @cached_property
    def _contents(self) -> Array:
        """(lake, tile): a hash of all that a `View` can read of a tile, in all modes."""
        tables = self._tables
        parts = [tables.tiles, tables.reward * (tables.tiles == GOAL) + 0.0]
        parts += [part for part in (tables.survey, tables.observation) if part is not None]
        lakes = len(tables.tiles)
        by_tile = (
            part.reshape(lakes, tables.modes, tables.area, -1).swapaxes(1, 2) for part in parts
        )
        keys = key_of(*(part.reshape(lakes * tables.area, -1) for part in by_tile))
        return keys.reshape(lakes, tables.area)

    def _keys(self, seen: Any) -> Array:
        space: Any = self._space
        pairs = [(seen[key], space[key]) for key in space] if isinstance(seen, dict) else []
        return key_of(*(np.asarray(array, of.dtype) for array, of in pairs or [(seen, space)]))
