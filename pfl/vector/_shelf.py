"""The lakes of many envs, in one block, with regenerated lakes made ahead of need."""

import numpy as np

from pfl.core.block import Block
from pfl.core.catalogue import Catalogue
from pfl.core.grid import Array
from pfl.core.noise import fresh_seeds, seed_keys
from pfl.core.schedule import drawn_lakes

KEEP = -1  # in place of a lake number: no reset option chose one
_SHELF_TILES = 2**21
_MAX_DEPTH = 256


class Shelf:
    """Each env owns `depth` rows of the block, as a ring: its draw `j` goes in slot `j % depth`.

    Generating is several times cheaper in large batches, so when one env runs out of lakes, every
    ring is topped up. While all envs are on the same lake for good, the block has just that row.
    """

    block: Block

    def __init__(self, catalogue: Catalogue, map_seeds: list[int]) -> None:
        count = len(map_seeds)
        self.catalogue = catalogue
        self.numbers = np.full(count, KEEP)
        self.rows = np.zeros(count, np.intp)
        self._map_keys = seed_keys(map_seeds)
        self._chooser = catalogue.stack.chooser
        fitting = _SHELF_TILES // (count * catalogue.tiles)
        self._depth = min(max(fitting, 1), _MAX_DEPTH) if self._chooser else 1
        self._lookahead = 1
        self._slot_numbers = np.zeros(count * self._depth, np.int64)
        self._stream_keys = seed_keys(fresh_seeds(count))
        self._episodes = np.zeros(count, np.int64)  # resets since the stream began
        self._stocked = np.zeros(count, np.int64)  # draws before this one have been generated

    def restart(self, envs: Array, seeds: list[int]) -> None:
        self._stream_keys[envs] = seed_keys(seeds)
        self._episodes[envs] = self._stocked[envs] = 0
        self._lookahead = 1

    def advance(self, envs: Array, chosen: Array | None = None) -> Array:
        """Moves `envs` on by one reset, and returns those that are now on another lake.

        `chosen` holds, for each of them, the lake that a reset option asks for, or KEEP.
        """
        before = self.numbers[envs]
        if self._chooser is not None:
            self._follow_streams(envs, chosen, self._chooser.episodes_per_lake)
        elif chosen is not None:
            wanted = np.where(chosen == KEEP, np.maximum(before, 0), chosen)
            self._move(envs[wanted != before], wanted[wanted != before])
        return envs.compress(self.numbers[envs] != before)

    def _move(self, envs: Array, numbers: Array) -> None:
        keys = self._map_keys[envs]
        if not len(envs):
            return
        if len(envs) == len(self.rows) and (keys == keys[0]).all() and np.ptp(numbers) == 0:
            self.block = self.catalogue.make(keys[:1], numbers[:1])
            self.rows[:] = 0
        else:
            self._store(envs, envs, numbers)
            self.rows[envs] = envs
        self.numbers[envs] = numbers

    def _follow_streams(self, envs: Array, chosen: Array | None, every: int) -> None:
        draws, phase = np.divmod(self._episodes[envs], every)
        slots = envs * self._depth + draws % self._depth
        if chosen is not None and (picked := chosen != KEEP).any():
            self._store(slots[picked], envs[picked], chosen[picked])
            self._stocked[envs[picked]] = np.maximum(self._stocked[envs], draws + 1)[picked]
        if (short := (phase == 0) & (self._stocked[envs] <= draws)).any():
            self._restock(envs, envs[short], every)
        self._episodes[envs] += 1
        self.rows[envs] = slots
        self.numbers[envs] = self._slot_numbers[slots]

    def _restock(self, resetting: Array, short: Array, every: int) -> None:
        episodes = self._episodes - 1
        episodes[resetting] += 1
        current = episodes // every  # each env's draw once this reset is done
        started = episodes >= 0
        try:
            self._stock_until(np.where(started, current + self._lookahead, 0))
            self._lookahead = min(2 * self._lookahead, self._depth)
        except (RuntimeError, ValueError):
            # A later lake's failure must wait for its turn.
            until, self._lookahead = self._stocked.copy(), 1
            until[short] = current[short] + 1
            self._stock_until(until)

    def _stock_until(self, until: Array) -> None:
        counts = np.maximum(until - self._stocked, 0)
        envs = np.repeat(np.arange(len(counts)), counts)
        draws = np.arange(len(envs)) + np.repeat(until - np.cumsum(counts), counts)
        numbers = drawn_lakes(self.catalogue, self._stream_keys[envs], draws)
        self._store(envs * self._depth + draws % self._depth, envs, numbers)
        self._stocked += counts

    def _store(self, slots: Array, envs: Array, numbers: Array) -> None:
        keys, size = self._map_keys[envs], self.catalogue.block_size
        if not hasattr(self, "block"):
            # One lake first, so that impossible settings fail in the time that one takes.
            self.block = self.catalogue.make(keys[:1], numbers[:1])
        if len(self.block) < len(self._slot_numbers) or not self.block.tables.tiles.flags.writeable:
            self.block = self.block.take(np.zeros(len(self._slot_numbers), np.intp))
            self.rows[:] = np.arange(len(self.rows)) * self._depth
        for first in range(0, len(slots), size):
            part = slice(first, first + size)
            self.block.put(slots[part], self.catalogue.make(keys[part], numbers[part]))
        self._slot_numbers[slots] = numbers
