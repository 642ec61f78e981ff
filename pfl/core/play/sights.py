"""Observations made ahead, for one env: a step is then a look-up and a copy."""

from typing import Any

import numpy as np

from pfl.core.model.grid import TREE, Array
from pfl.core.model.observations import each
from pfl.core.model.tables import Tables
from pfl.core.model.view import View
from pfl.core.stack.stack import Stack

_BLOCK_BYTES = 2**20  # made at once, for several lakes
_MAX_BYTES = 2**25  # for one large lake
_STEP_BYTES = 2**14  # so many can be made in the time that observing one step takes
_FREE_STEPS = 8  # an episode is taken to last this long at least


class Sights:
    """What an agent sees in each state of some of a batch's lakes, around the one that it is on."""

    def __init__(self, stack: Stack, tables: Tables) -> None:
        self._stack, self._tables, self._states = stack, tables, tables.tiles.shape[1]
        self._is_possible = not (stack.observes_hidden or stack.reads_last_step)
        self._first, self._slots, self._made = 0, memoryview(b""), np.zeros(0)
        self._row, self._misses, self._lake_bytes = -1, 0, 0

    def at(self, place: int) -> Any:
        """A copy of the observation at a flat (lake, state), or None if it was not made."""
        place -= self._first
        if not 0 <= place < len(self._slots) or (slot := self._slots[place]) < 0:
            return None
        made: Any = self._made
        return each(lambda a: a[slot].copy(), made) if type(made) is dict else made[slot].copy()

    def missed(self, row: int, seen: Any) -> None:
        """Makes a lake's observations once stepping without them has cost as much as that would."""
        if not self._is_possible or 0 <= row * self._states - self._first < len(self._slots):
            return
        if not self._lake_bytes:  # hooks may read a whole board for each state
            self._lake_bytes = self._states * (_bytes_in(seen) + self._tables.area)
        self._row, self._misses = row, self._misses + 1 if row == self._row else 1
        if self._lake_bytes <= min((self._misses + _FREE_STEPS) * _STEP_BYTES, _MAX_BYTES):
            try:
                with np.errstate(all="ignore"):
                    self._make(row, max(_BLOCK_BYTES // self._lake_bytes, 1))
            except Exception:  # a hook wants the trail, or fails in a state that may never come
                self._is_possible = False

    def _make(self, row: int, lakes: int) -> None:
        standing: Array = self._tables.tiles[row : row + lakes] != TREE
        rows, states = np.nonzero(standing)
        self._made = each(_plain, self._stack.observe(View(self._tables, row + rows, states)))
        slots = np.where(standing.ravel(), standing.cumsum() - 1, -1)
        self._first, self._slots = row * self._states, slots.data


def _bytes_in(seen: Any) -> int:
    return sum(map(_bytes_in, seen.values())) if isinstance(seen, dict) else np.asarray(seen).nbytes


def _plain(batch: Any) -> Array:
    if not isinstance(batch, np.ndarray) or batch.dtype == object:
        raise TypeError("only the rows of a plain array can be copied")
    return np.ascontiguousarray(batch)
