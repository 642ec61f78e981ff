"""Draws the slips of many envs at once."""

from bisect import bisect_right

import numpy as np

from pfl.core.grid import Array
from pfl.core.tables import OUTCOME_DIRECTIONS, Slips

_BINS = 1024
_UNSETTLED = 4
_DRAWN_AHEAD = 2**15


class SlipSampler:
    """Looks a direction up by (tile, action, random bin of the unit interval).

    The few bins that straddle two outcomes are settled with a full uniform, so chances stay exact.
    """

    def __init__(self, slip: Slips) -> None:
        self._cuts = {code: cuts.tolist() for code, cuts in slip._cuts.items()}
        table = np.tile(np.arange(4, dtype=np.uint8)[:, None], (128, 1, _BINS))
        edges = np.arange(_BINS + 1)[:, None] / _BINS
        for code, cuts in slip._cuts.items():
            lowest = (edges[:-1] >= cuts[:, None]).sum(axis=2)  # (action, bin) outcomes
            highest = (edges[1:] > cuts[:, None]).sum(axis=2)
            directions = np.take_along_axis(OUTCOME_DIRECTIONS, lowest, axis=1)
            table[code] = np.where(lowest == highest, directions, _UNSETTLED)
        self._table = table.ravel()
        self._generator: np.random.Generator | None = None
        self._bins: Array = np.zeros(0, np.uint16)

    def directions(self, codes: Array, actions: Array, generator: np.random.Generator) -> Array:
        keys = np.multiply(codes, 4, dtype=np.int32)
        keys += actions.astype(np.int32)
        keys *= _BINS
        keys += self._next_bins(len(keys), generator)
        directions = self._table.take(keys)
        for env in (directions == _UNSETTLED).nonzero()[0].tolist():
            row, chosen_bin = divmod(keys.item(env), _BINS)
            code, action = divmod(row, 4)
            outcome = bisect_right(
                self._cuts[code][action], (chosen_bin + generator.random()) / _BINS
            )
            directions[env] = OUTCOME_DIRECTIONS[action, outcome]
        return directions

    def _next_bins(self, count: int, generator: np.random.Generator) -> Array:
        if generator is not self._generator or len(self._bins) < count:
            # Whole words cost a fraction of what small integers do.
            words = generator.integers(0, 2**64, max(count, _DRAWN_AHEAD) // 4 + 1, np.uint64)
            self._generator, self._bins = generator, words.view(np.uint16) & np.uint16(_BINS - 1)
        bins, self._bins = self._bins[:count], self._bins[count:]
        return bins
