"""Draws the slips and events of many agents at once.

A move takes one uniform. Its slip takes a stretch of the unit interval, and where in that stretch
the uniform fell is a second one, for the event. So events never change a slip.
"""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np

from pfl.core.model.grid import Array, look_up
from pfl.core.model.noise import fold
from pfl.core.model.slips import OUTCOME_DIRECTIONS, Slips
from pfl.core.model.tables import Tables

_BINS = 1024
_KEYS_PER_TILE = np.array(4 * _BINS)
_UNSETTLED = 4
_DRAWN_AHEAD = 2**15
_NEARLY_ONE = 1 - 1e-12

# (tables, places in the flat tables, canonical actions) -> the directions really taken, and a
# uniform for each move's event, or None where the tables have no events.
Luck = Callable[[Tables, Array, Array], tuple[Array, Any]]


def luck_of(uniforms: Array, tables: Tables, places: Array, actions: Array) -> tuple[Array, Any]:
    """With one uniform per agent bound to it, this is a `Luck`."""
    moves = look_up(tables.tiles, places), places // tables.area, actions, uniforms
    directions = tables.slip.directions(*(array.ravel() for array in moves))
    if tables.events == 1:
        return directions.reshape(places.shape), None
    agents, meant = np.arange(places.size), actions.ravel()
    chances = tables.chances(places.ravel())[
        agents[:, None], meant[:, None], OUTCOME_DIRECTIONS[meant]
    ]
    taken = agents, (directions - meant + 1) & 3
    spare = 1 + (uniforms.ravel() - chances.cumsum(axis=1)[taken]) / chances[taken]
    return directions.reshape(places.shape), spare.reshape(places.shape)


def luck_drawn(
    generator: np.random.Generator, tables: Tables, places: Array, actions: Array
) -> tuple[Array, Any]:
    """Likewise with a generator bound to it."""
    return luck_of(generator.random(places.shape), tables, places, actions)


def events_by(uniforms: Array, chances: Array) -> Array:
    """The event that each uniform picks from (..., event) chances: never one without a chance."""
    passed = chances.cumsum(axis=-1)
    return (uniforms.clip(0, _NEARLY_ONE)[..., None] * passed[..., -1:] >= passed).sum(axis=-1)


class SlipSampler:
    """Looks a direction up by (tile, random bin of the unit interval, action).

    The few bins that straddle two outcomes are settled with a full uniform, so chances stay exact.
    """

    def __init__(self) -> None:
        self.draws_ahead = True  # faster, for a generator that nobody else holds
        self._slip: Slips | None = None
        self._generator: np.random.Generator | None = None
        self._bins: Array = np.zeros(0, np.uint16)
        self._used = 0  # of the bins

    def luck(
        self, generator: np.random.Generator, tables: Tables, places: Array, actions: Array
    ) -> tuple[Array, Any]:
        """With a generator bound to it, this is a `Luck`."""
        if tables.slip is not self._slip:
            if tables.slip.varies or not tables.slip.is_random:
                return luck_drawn(generator, tables, places, actions)
            self._slip, self._lookup = tables.slip, _direction_table(tables.slip)
            self._cuts = {code: cuts.tolist() for code, cuts in tables.slip.cuts.items()}
        keys = np.multiply(look_up(tables.tiles, places), _KEYS_PER_TILE, dtype=np.intp)
        keys += actions
        keys += self._next_bins(len(keys), generator)
        directions = look_up(self._lookup, keys)
        agent, found = -1, directions.tobytes()  # which are quicker to search than an array
        while (agent := found.find(_UNSETTLED, agent + 1)) >= 0:
            row, action = divmod(keys.item(agent), 4)
            code, chosen_bin = divmod(row, _BINS)
            uniform = (chosen_bin + generator.random()) / _BINS
            directions[agent] = (action - 1 + bisect_right(self._cuts[code][action], uniform)) & 3
        return directions, None if tables.events == 1 else self._spare_uniforms(len(keys))

    def _spare_uniforms(self, count: int) -> Array:
        """Hashes of the words that gave the last bins: a draw of their own would move the slips."""
        word, lane = np.divmod(np.arange(self._used - count, self._used), 4)
        return fold(self._words[word], lane) * 2.0**-64

    def _next_bins(self, count: int, generator: np.random.Generator) -> Array:
        self._used += count
        if not self.draws_ahead or generator is not self._generator or self._used > len(self._bins):
            # Whole words cost a fraction of what small integers do.
            drawn = max(count, _DRAWN_AHEAD * self.draws_ahead)
            self._words = words = generator.integers(0, 2**64, drawn // 4 + 1, np.uint64)
            bins = words.view(np.uint16) & np.uint16(_BINS - 1)
            self._generator, self._bins = generator, 4 * bins  # as parts of keys
            self._used = count
        return self._bins[self._used - count : self._used]


def _direction_table(slip: Slips) -> Array:
    table = np.tile(np.arange(4, dtype=np.uint8)[:, None], (128, 1, _BINS))
    edges = np.arange(_BINS + 1)[:, None] / _BINS
    for code, cuts in slip.cuts.items():
        lowest = (edges[:-1] >= cuts[:, None]).sum(axis=2)  # (action, bin) outcomes
        highest = (edges[1:] > cuts[:, None]).sum(axis=2)
        directions = np.take_along_axis(OUTCOME_DIRECTIONS, lowest, axis=1)
        table[code] = np.where(lowest == highest, directions, _UNSETTLED)
    return table.swapaxes(1, 2).ravel()
