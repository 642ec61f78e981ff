"""Which lake each env is on, with the lakes that should follow made ahead of need."""

import numpy as np

from pfl.core.generate.listed import ListedLayouts
from pfl.core.model.grid import Array
from pfl.core.model.noise import Noise, fold, fresh_seeds, seed_keys
from pfl.core.play.memo import Memo
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World

KEEP = -1  # in place of a lake number: no reset option chose one
_STOCK_BATCHES = 16
_MAX_DEPTH = 256
_CHEAP_BATCH = 64  # so many lakes cost little more than one
_ONLY_ENV = np.zeros(1, np.intp)


class Prefetcher:
    """Each env owns a ring of rows in `lakes`: its current lake, then its stock.

    The stock is what a layer's `choose_lakes` will draw, or else the next lake numbers. Generating
    is several times cheaper in large batches, so when one env runs out, every ring is topped up.
    While all envs are on the same lake for good, `lakes` has just that row.
    """

    lakes: CompiledLakes

    def __init__(self, world: World, map_seeds: list[int]) -> None:
        count = len(map_seeds)
        self.numbers = np.full(count, KEEP)
        self._stream_keys = np.array(fresh_seeds(count), np.uint64)
        self._episodes = np.zeros(count, np.int64)  # resets since the stream began
        self.lists: list[ListedLayouts] = []  # those that some env draws from, or is still on
        self.use(world, map_seeds)

    def use(self, world: World, map_seeds: list[int]) -> None:
        """Drops all lakes. Each env keeps its lake number and its place in its stream."""
        count, listed = len(map_seeds), world.stack.lake_list
        self.world, self._map_keys = world, seed_keys(map_seeds)
        self.rows = np.zeros(count, np.intp)
        self.stale = self.numbers != KEEP  # envs without a row, until they advance or move
        lists = [old.listed for old in self.lists if old.listed.holds(self.numbers).any()]
        if listed:  # a list of the same entries has the same numbers, and must count only once
            lists = [old for old in lists if not old.holds(listed.numbers).any()] + [listed]
        self.lists = [ListedLayouts(one, world.stack, world.map_seed) for one in lists]
        self._stock = np.zeros(count, np.int64)
        self._row_numbers = np.zeros(0, np.int64)
        self._chooser = world.stack.chooser
        fitting = min(max(_STOCK_BATCHES * world.batch_size // count, 1), _MAX_DEPTH)
        self._most_ahead = world.batch_size if count == 1 else fitting if self._chooser else 1
        self._depth = self._lookahead = 1
        self._memo = Memo.of(world, self._map_keys)

    def restart(self, envs: Array, seeds: list[int]) -> None:
        self._stream_keys[envs], self._episodes[envs] = seed_keys(seeds), 0
        if self._chooser:
            self._stock[envs], self._lookahead = 0, 1

    def advance(self, envs: Array, chosen: Array | None = None) -> Array:
        """Moves `envs` on by one reset, and returns those whose lake is another, or rebuilt.

        `chosen` holds, for each of them, the lake that a reset option asks for, or KEEP.
        """
        before, stale = self.numbers[envs], self.stale[envs]
        if self._chooser is not None:
            due = self._episodes[envs] % self._chooser.episodes_per_lake == 0
            drawing = envs[due if chosen is None else due & (chosen == KEEP)]
            if np.count_nonzero(self._stock[drawing]) < len(drawing):
                self._restock(drawing)
            self._turn_rings(drawing if chosen is None else envs[due & (self._stock[envs] > 0)])
            if chosen is not None:
                self.move(envs[chosen != KEEP], chosen[chosen != KEEP])
            self._episodes[envs] += 1
        elif chosen is not None:
            wanted = np.where(chosen == KEEP, np.maximum(before, 0), chosen)
            self.move(envs[wanted != before], wanted[wanted != before])
        if np.count_nonzero(stale):
            kept = envs[self.stale[envs]]
            self.move(kept, self.numbers[kept])
        return envs[stale | (self.numbers[envs] != before)]

    def advance_one(self, chosen: int) -> None:
        """`advance` for a single env, without array calls while the stock lasts."""
        before, row, episode = self.numbers.item(0), self.rows.item(0) + 1, self._episodes.item(0)
        if self.stale.item(0):
            stocked = False
        elif self._chooser is None:
            if before != KEEP and chosen in (KEEP, before):
                return
            stocked = self._stock.item(0) > 0 and chosen == before + 1
        elif chosen == KEEP and episode % self._chooser.episodes_per_lake:
            self._episodes[0] = episode + 1
            return
        else:
            stocked = self._stock.item(0) > 0 and chosen == KEEP
        if not stocked:
            self.advance(_ONLY_ENV, np.array([chosen]))
            return
        self.rows[0], self.numbers[0] = row, self._row_numbers[row]
        self._episodes[0], self._stock[0] = episode + 1, self._stock.item(0) - 1

    def move(self, envs: Array, numbers: Array) -> None:
        """Replaces the current lakes of `envs`, without counting a reset."""
        if not len(envs):
            return
        keys = self._map_keys[envs]
        if len(self.rows) == 1:
            walking = not self._chooser and numbers[0] == self.numbers[0] + 1 > 0
            self._lookahead = min(4 * self._lookahead, self._most_ahead) if walking else 1
            try:
                self._replace_all(numbers[0] + np.arange(self._lookahead))
            except (RuntimeError, ValueError):
                if not walking:
                    raise
                self._lookahead = 1  # a later lake's failure must wait for its turn
                self._replace_all(numbers)
            self._stock[0] = self._lookahead - 1
        elif len(envs) == len(self.rows) and not (self._chooser or np.ptp(keys) or np.ptp(numbers)):
            self._replace_all(numbers[:1])
        else:
            self._make_rings(envs[0], numbers[0])
            self._store(self.rows[envs], envs, numbers)
        self.numbers[envs], self.stale[envs] = numbers, False

    def _turn_rings(self, envs: Array) -> None:
        if len(envs):
            self.rows[envs] = rows = self._rows_ahead(envs, 1)
            self.numbers[envs], self.stale[envs] = self._row_numbers[rows], False
            self._stock[envs] -= 1

    def _rows_ahead(self, envs: Array, steps: Array | int) -> Array:
        if len(self.rows) == 1:
            return self.rows + steps
        return envs * self._depth + (self.rows[envs] + steps) % self._depth

    def _restock(self, drawing: Array) -> None:
        wanted = np.where(self._episodes > 0, self._lookahead - 1, 0)
        wanted[drawing] = self._lookahead
        try:
            self._stock_up(wanted)
            growth = 4 if len(wanted) == 1 and self._lookahead < _CHEAP_BATCH else 2
            self._lookahead = min(growth * self._lookahead, self._most_ahead)
        except (RuntimeError, ValueError):
            if self._lookahead == 1:
                raise
            self._lookahead = 1  # a later lake's failure must wait for its turn
            self._restock(drawing)

    def _stock_up(self, wanted: Array) -> None:
        layer = self._chooser
        assert layer is not None
        for blueprints in self.lists:
            if blueprints.listed is layer.lake_list:
                blueprints.check()
        counts = np.maximum(wanted - self._stock, 0)
        envs = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(envs)) + np.repeat(wanted - np.cumsum(counts), counts)
        draws = -(-self._episodes[envs] // layer.episodes_per_lake) + places
        noise = Noise(fold(self._stream_keys[envs], draws), layer.name, self.world.tiles)
        numbers = np.asarray(layer.choose_lakes(noise), np.int64)
        if len(self.rows) == 1:
            self._replace_all(numbers)
            self.rows[0] = -1  # just before its stock
        else:
            self._make_rings(envs[0], numbers[0])
            self._store(self._rows_ahead(envs, places + 1), envs, numbers)
        self._stock += counts

    def _replace_all(self, numbers: Array) -> None:
        self.lakes, self._row_numbers = self._compile(0 * numbers, numbers), numbers
        self.rows[:] = 0

    def _make_rings(self, env: int, number: int) -> None:
        """Rings grow with the lookahead, so that short runs and frequent changes stay cheap."""
        count = len(self.rows)
        if not len(self._row_numbers):  # so that impossible settings fail in one lake's time
            self._row_numbers = np.array([number])
            self.lakes = self._compile(np.array([env]), self._row_numbers)
        depth = max(self._depth, self._lookahead)
        if len(self._row_numbers) < count * depth:
            old = np.zeros(count * depth, np.intp)
            if len(self._row_numbers) > 1:
                old = self._rows_ahead(np.arange(count)[:, None], np.arange(depth)).ravel()
            self.lakes, self._row_numbers = self.lakes.take(old), self._row_numbers[old]
            self.rows[:], self._depth = np.arange(0, count * depth, depth), depth

    def _store(self, rows: Array, envs: Array, numbers: Array) -> None:
        if self._memo and self._memo.covers(numbers):
            for part in self._in_batches(np.arange(len(rows))):
                self.lakes.put(rows[part], self._memo.lakes(numbers[part], self.lists))
        else:
            keys, done = self._map_keys[envs], 0
            twins = _first_alike(fold(keys, numbers))
            is_new = twins == np.arange(len(rows))
            new_rows = rows[is_new]
            for batch, lakes in self.world.batches(numbers[is_new], keys[is_new], self.lists):
                self.lakes.put(new_rows[done : done + len(batch)], lakes)
                done += len(batch)
            for part in self._in_batches(np.flatnonzero(~is_new)):
                self.lakes.put(rows[part], self.lakes.take(rows[twins[part]]))
        self._row_numbers[rows] = numbers

    def _in_batches(self, values: Array) -> list[Array]:
        size = self.world.batch_size
        return [values[first : first + size] for first in range(0, len(values), size)]

    def _compile(self, envs: Array, numbers: Array) -> CompiledLakes:
        """A lake that is asked for several times is made once."""
        if self._memo and self._memo.covers(numbers):
            return self._memo.lakes(numbers, self.lists)
        keys = self._map_keys[envs]
        if len(numbers) > 1:
            _, first, inverse = np.unique(fold(keys, numbers), True, True)
            if len(first) < len(numbers):
                return self.world.compile(numbers[first], keys[first], self.lists).take(inverse)
        return self.world.compile(numbers, keys, self.lists)


def _first_alike(keys: Array) -> Array:
    """For each key, where it first occurs."""
    _, first, inverse = np.unique(keys, True, True)
    return first[inverse]
