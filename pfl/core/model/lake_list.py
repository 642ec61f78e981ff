"""Lakes that a user has listed: numbers of the catalogue, and blueprints."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.generate.layouts import fixed_layouts
from pfl.core.limits import BATCH_STATES, MAX_LAKE_NUMBER, MAX_LISTED_LAKES
from pfl.core.model.fixed_map import FixedMap
from pfl.core.model.grid import Array, Shape
from pfl.core.model.lake import Lake
from pfl.core.model.lakes import Lakes, in_row_order
from pfl.core.model.noise import fold, fresh_seeds, seed_keys
from pfl.core.solve.routes import UNREACHABLE, start_hops
from pfl.core.stack.dynamics import compile_tables
from pfl.core.stack.stack import Stack

# A blueprint's number lies beyond the catalogue: this, plus its list's tag, plus its place.
FIRST_BLUEPRINT = MAX_LAKE_NUMBER + 2**61
_PLACES, _TAGS = 2**24, 2**36


def map_indices(numbers: Any) -> Any:
    """What users see of lake numbers: for a blueprint, its place in its list."""
    return numbers - (numbers >= FIRST_BLUEPRINT) * (numbers - numbers % _PLACES)


class LakeList:
    """Checks a list of lake numbers, blueprints, boards and `Lake`s. A blueprint gains no tiles.

    Attributes:
        entries: The list as plain data, fit for a spec.
        numbers: (entry,) what a layer's `choose_lakes` returns to choose each.
    """

    def __init__(self, maps: Any, shape: Shape) -> None:
        listed = isinstance(maps, Sized) and not isinstance(maps, str | bytes | Mapping | set)
        if not listed or not 0 < len(maps) <= MAX_LISTED_LAKES:
            allowed = f"a list of 1 to {MAX_LISTED_LAKES:,} lake numbers or blueprints"
            checks.refuse("maps", maps, allowed)
        self._first = FIRST_BLUEPRINT + fresh_seeds(1)[0] % _TAGS * _PLACES
        self._blueprints: dict[int, FixedMap] = {}
        self._laid_out: tuple[Stack, int, Lakes] | None = None
        self.entries = [self._read(place, entry, shape) for place, entry in enumerate(maps)]
        self.numbers = np.array(
            [self._first + i if i in self._blueprints else n for i, n in enumerate(self.entries)]
        )
        self._places = np.fromiter(self._blueprints, np.int64)

    def holds(self, numbers: Array) -> Array:
        """A mask of the numbers that stand for blueprints of this list."""
        return (self._first <= numbers) & (numbers < self._first + _PLACES)

    def numbers_of(self, indices: Array) -> Array:
        """For each `map_index`, the blueprint in that place if there is one, else that lake."""
        return np.where(np.isin(indices, self._places), self._first + indices, indices)

    def layouts(self, numbers: Array, stack: Stack, map_seed: int) -> Lakes:
        """Some of its blueprints, as `stack` reads them."""
        if self._laid_out and self._laid_out[:2] == (stack, map_seed):
            return self._laid_out[2]._take(self._places.searchsorted(numbers - self._first))
        return self._lay_out(numbers - self._first, stack, map_seed)

    def check(self, stack: Stack, map_seed: int) -> None:
        """Raises unless the stack can play every blueprint, and keeps their layouts."""
        if not self._blueprints or (self._laid_out and self._laid_out[:2] == (stack, map_seed)):
            return
        lakes, rows = self._lay_out(self._places, stack, map_seed), np.arange(len(self._places))
        batches = -(-lakes.tiles.size * stack.modes // BATCH_STATES)
        for part in np.array_split(rows, min(batches, len(rows))):
            stuck = start_hops(compile_tables(stack, lakes._take(part)))[1] == UNREACHABLE
            if stuck.any():
                name = f"maps[{self._places[part[stuck][0]]}]"
                warnings.warn(f"{name} is unsolvable: a start cannot reach any goal", stacklevel=2)
                break
        self._laid_out = stack, map_seed, lakes

    def _read(self, place: int, entry: Any, shape: Shape) -> Any:
        name = f"maps[{place}]"
        if not isinstance(entry, Lake | Mapping | str | list | tuple | np.ndarray):
            return checks.integer(f"{name}, unless it is a blueprint,", entry, 0, MAX_LAKE_NUMBER)
        try:
            fixed = FixedMap(entry.blueprint() if isinstance(entry, Lake) else entry)
        except ValueError as error:
            raise _renamed(error, name) from None
        if (size := fixed.lakes.shape) != shape:
            raise ValueError(
                f"{name} has height {size[0]} and width {size[1]}, "
                f"but the canvas has height {shape[0]} and width {shape[1]}"
            )
        self._blueprints[place] = fixed
        return {"board": fixed.rows, **fixed.entries}

    def _lay_out(self, places: Array, stack: Stack, map_seed: int) -> Lakes:
        keys, parts = fold(seed_keys([map_seed]), places), list[tuple[Array, Lakes]]()
        for row, place in enumerate(places.tolist()):
            try:
                self._blueprints[place].check_covered_by(stack)
                lakes = fixed_layouts(self._blueprints[place], stack, keys[row : row + 1], None)
                if parts and (odd := lakes.data.keys() ^ parts[0][1].data.keys()):
                    raise ValueError(f"only some of the blueprints give {min(odd)}")
            except ValueError as error:
                raise _renamed(error, f"maps[{place}]") from None
            parts.append((np.array([row]), lakes))
        return in_row_order(parts)


def _renamed(error: ValueError, name: str) -> ValueError:
    message = str(error).replace("fixed_map", name)
    return ValueError(message if name in message else f"{name}: {message}")
