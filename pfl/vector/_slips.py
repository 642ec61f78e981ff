"""Draws the slips of many envs at once."""

import numpy as np

from pfl.core.grid import Array
from pfl.core.tables import OUTCOME_DIRECTIONS, Slips

_UNSETTLED = 4


class SlipSampler:
    """Looks a direction up by (tile, action, one random byte).

    A byte stands for a 256th of the unit interval. The few that straddle two outcomes are settled
    with a full uniform, so the chances stay exact.
    """

    def __init__(self, slip: Slips) -> None:
        self._cuts = np.tile([0.0, 2.0, 2.0], (128, 4, 1))  # (code, action, cut): never slips
        for code, cuts in slip._cuts.items():
            self._cuts[code] = cuts
        self._cuts = self._cuts.reshape(-1, 3)
        edges = np.arange(257)[:, None] / 256
        lowest = (edges[:-1] >= self._cuts[:, None]).sum(axis=2)
        highest = (edges[1:] > self._cuts[:, None]).sum(axis=2)
        actions = np.arange(len(self._cuts))[:, None] % 4
        table = np.where(lowest == highest, OUTCOME_DIRECTIONS[actions, lowest], _UNSETTLED)
        self._table = table.astype(np.uint8).ravel()

    def directions(self, codes: Array, actions: Array, generator: np.random.Generator) -> Array:
        count = len(actions)
        # Whole words from `integers` cost a fifth of what `bytes` does, with any bit generator.
        words = generator.integers(0, 2**64, (count + 7) // 8, np.uint64)
        keys = codes.astype(np.intp)
        keys *= 4
        keys += actions
        keys *= 256
        keys += words.view(np.uint8)[:count]
        directions = self._table.take(keys)
        if (unsettled := (directions == _UNSETTLED).nonzero()[0]).size:
            rows, byte = np.divmod(keys.take(unsettled), 256)
            uniforms = (byte + generator.random(len(rows))) / 256
            outcomes = (uniforms[:, None] >= self._cuts.take(rows, axis=0)).sum(axis=1)
            directions[unsettled] = OUTCOME_DIRECTIONS[rows % 4, outcomes]
        return directions
