"""Lakes that a user has listed: numbers of the catalogue, and blueprints."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_LAKE_NUMBER, MAX_LISTED_LAKES
from pfl.core.model.fixed_map import FixedMap
from pfl.core.model.grid import Array, Shape
from pfl.core.model.lake import Lake

# A blueprint's number lies beyond the catalogue: this, plus its list's tag, plus its place.
FIRST_BLUEPRINT = MAX_LAKE_NUMBER + 2**61
_PLACES = 2**24


def map_indices(numbers: Any) -> Any:
    """What users see of lake numbers: for a blueprint, its place in its list."""
    return numbers - (numbers >= FIRST_BLUEPRINT) * (numbers - numbers % _PLACES)


class LakeList:
    """Checks a list of lake numbers, blueprints, boards and `Lake`s. A blueprint gains no tiles.

    Attributes:
        entries: The list as plain data, fit for a spec.
        numbers: (entry,) what a layer's `choose_lakes` returns to choose each.
        blueprints: Those entries, by their place.
    """

    def __init__(self, maps: Any, shape: Shape) -> None:
        listed = isinstance(maps, Sized) and not isinstance(maps, str | bytes | Mapping | set)
        if not listed or not 0 < len(maps) <= MAX_LISTED_LAKES:
            allowed = f"a list of 1 to {MAX_LISTED_LAKES:,} lake numbers or blueprints"
            checks.refuse("maps", maps, allowed)
        self.blueprints: dict[int, FixedMap] = {}
        self.entries = [self._read(place, entry, shape) for place, entry in enumerate(maps)]
        tag = zlib.crc32(repr(self.entries).encode()) if self.blueprints else 0
        self._first = FIRST_BLUEPRINT + tag * _PLACES
        self.numbers = np.array(
            [self._first + i if i in self.blueprints else n for i, n in enumerate(self.entries)]
        )
        self._places = np.fromiter(self.blueprints, np.int64)

    def holds(self, numbers: Array) -> Array:
        """A mask of the numbers that stand for blueprints of this list."""
        return (self._first <= numbers) & (numbers < self._first + _PLACES)

    def numbers_of(self, indices: Array) -> Array:
        """For each `map_index`, the blueprint in that place if there is one, else that lake."""
        return np.where(np.isin(indices, self._places), self._first + indices, indices)

    def _read(self, place: int, entry: Any, shape: Shape) -> Any:
        name = f"maps[{place}]"
        if not isinstance(entry, Lake | Mapping | str | list | tuple | np.ndarray):
            return checks.integer(f"{name}, unless it is a blueprint,", entry, 0, MAX_LAKE_NUMBER)
        try:
            fixed = FixedMap(entry.blueprint() if isinstance(entry, Lake) else entry)
        except ValueError as error:
            raise renamed(error, name) from None
        if (size := fixed.lakes.shape) != shape:
            raise ValueError(
                f"{name} has height {size[0]} and width {size[1]}, "
                f"but the canvas has height {shape[0]} and width {shape[1]}"
            )
        self.blueprints[place] = fixed
        return {"board": fixed.rows, **fixed.entries}


def renamed(error: ValueError, name: str) -> ValueError:
    """An error about a `fixed_map`, as one about an entry of a list."""
    message = str(error).replace("fixed_map", name)
    return ValueError(message if name in message else f"{name}: {message}")
