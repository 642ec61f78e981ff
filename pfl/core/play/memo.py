"""The lakes of a list, each made once: drawing one again is then a copy."""

from __future__ import annotations

import numpy as np

from pfl.core.generate.listed import ListedLayouts
from pfl.core.limits import MAX_STATES
from pfl.core.model.grid import Array
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World


class Memo:
    def __init__(self, world: World, numbers: Array, map_key: Array) -> None:
        self._world, self._numbers, self._map_key = world, np.unique(numbers), map_key
        self._made = np.zeros(len(self._numbers), bool)
        self._lakes: CompiledLakes | None = None

    @classmethod
    def of(cls, world: World, map_keys: Array) -> Memo | None:
        """None without a list, for one too large to keep, or if its lakes differ between envs."""
        listed = world.stack.lake_list
        if not listed or len(listed.numbers) * world.states * world.stack.events > MAX_STATES:
            return None
        if np.ptp(map_keys) and not listed.holds(listed.numbers).all():
            return None
        return cls(world, listed.numbers, map_keys[:1])

    def covers(self, numbers: Array) -> bool:
        rows = self._numbers.searchsorted(numbers)
        return bool((self._numbers.take(rows, mode="clip") == numbers).all())

    def lakes(self, numbers: Array, lists: list[ListedLayouts]) -> CompiledLakes:
        rows = self._numbers.searchsorted(numbers)
        if len(missing := np.unique(rows[~self._made[rows]])):
            fresh = self._world.compile(self._numbers[missing], self._map_key, lists)
            if self._lakes is None:
                self._lakes = fresh.take(np.zeros(len(self._made), np.intp))
            self._lakes.put(missing, fresh)
            self._made[missing] = True
        assert self._lakes is not None
        return self._lakes.take(rows)
