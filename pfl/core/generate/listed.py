"""The blueprints of a user's list, as one stack reads them."""

import warnings

import numpy as np

from pfl.core.generate.layouts import check_covered, fixed_layouts
from pfl.core.limits import BATCH_STATES
from pfl.core.model.grid import Array
from pfl.core.model.lake_list import LakeList, map_indices, renamed
from pfl.core.model.lakes import Lakes, in_row_order
from pfl.core.model.noise import fold, seed_keys
from pfl.core.solve.routes import UNREACHABLE, start_hops
from pfl.core.stack.dynamics import compile_tables
from pfl.core.stack.stack import Stack


class ListedLayouts:
    def __init__(self, listed: LakeList, stack: Stack, map_seed: int) -> None:
        self.listed, self._stack, self._map_seed = listed, stack, map_seed
        self._places = np.fromiter(listed.blueprints, np.int64)
        self._all: Lakes | None = None

    def of(self, numbers: Array) -> Lakes:
        if self._all is None:
            return self._lay_out(map_indices(numbers))
        return self._all._take(self._places.searchsorted(map_indices(numbers)))

    def check(self) -> None:
        """Raises unless the stack can play every blueprint, and keeps their layouts."""
        if self._all is not None or not len(self._places):
            return
        lakes, rows = self._lay_out(self._places), np.arange(len(self._places))
        batches = -(-lakes.tiles.size * self._stack.modes // BATCH_STATES)
        for part in np.array_split(rows, min(batches, len(rows))):
            stuck = start_hops(compile_tables(self._stack, lakes._take(part)))[1] == UNREACHABLE
            if stuck.any():
                name = f"maps[{self._places[part[stuck][0]]}]"
                warnings.warn(f"{name} is unsolvable: a start cannot reach any goal", stacklevel=2)
                break
        self._all = lakes

    def _lay_out(self, places: Array) -> Lakes:
        keys, parts = fold(seed_keys([self._map_seed]), places), list[tuple[Array, Lakes]]()
        for row, place in enumerate(places.tolist()):
            blueprint = self.listed.blueprints[place]
            try:
                check_covered(blueprint, self._stack)
                lakes = fixed_layouts(blueprint, self._stack, keys[row : row + 1], None)
                if parts and (odd := lakes.data.keys() ^ parts[0][1].data.keys()):
                    raise ValueError(f"only some of the blueprints give {min(odd)}")
            except ValueError as error:
                raise renamed(error, f"maps[{place}]") from None
            parts.append((np.array([row]), lakes))
        return in_row_order(parts)
