"""Sampled play comes in runs: episodes on one lake that lifted fog ties together."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.noise import Noise
from pfl.core.world import World

_FEWEST_RUNS = 20  # over all lakes: their spread is all that an interval can go by
_LONG = 1000  # a run is cut at so many episodes, unless more are asked for
_DRAWS = 4096


@dataclass(frozen=True)
class Runs:
    """`count` runs on each lake, of `length` episodes or trials. Each begins in full fog.

    After each `block` episodes the env draws a lake, and with the chance `stays` it is the same.
    """

    count: int
    length: int = 1
    block: int = 1
    stays: float = 0.0

    @classmethod
    def of(cls, world: World, lakes: int, episodes: int, shows_fog: bool) -> "Runs":
        if not shows_fog or world.trial_episodes or world.stack.clears_trail(seeded=False):
            return cls(episodes)
        block, stays = 1, 1.0
        if chooser := world.stack.chooser:
            block = min(chooser.episodes_per_lake, max(episodes, _LONG))
            keys = np.arange(_DRAWS, dtype=np.uint64)
            drawn = chooser.choose_lakes(Noise(keys, chooser.name, world.tiles))
            times = np.unique(drawn, return_counts=True)[1]
            stays = float((times * (times - 1)).sum() / (_DRAWS * (_DRAWS - 1)))
        # A run's first block is always in full fog, which matters less the longer the run.
        blocks = math.ceil(episodes / block) if stays == 1 else math.ceil(_LONG * stays)
        length = block * max(1, min(blocks, math.ceil(episodes / block)))
        count = max(math.ceil(episodes / length), math.ceil(_FEWEST_RUNS / lakes) * (length > 1))
        return cls(count, length, block, stays)

    def forgets(self, episode: int, runs: int, generator: np.random.Generator) -> Array:
        """(run,) whether the fog is back for that episode."""
        if episode == 0 or episode % self.block:
            return np.full(runs, episode == 0)
        return generator.random(runs) >= self.stays


class Tally:
    """Sums over the runs of some lakes, and what they say of the mean."""

    def __init__(self, lakes: int, runs: Runs, trial_episodes: int | None) -> None:
        self._runs, self._per_trial = runs, trial_episodes or 1
        self._by_lake, self._squares = np.zeros((2, lakes)), np.zeros(2)
        self._by_episode = np.zeros(self._per_trial)

    def add(self, lakes: Array, wins: Array, returns: Array) -> None:
        """For some runs: each one's lake, (run, episode of a trial) wins, and total return."""
        means = np.stack([wins.mean(axis=1), returns]) / self._runs.length
        np.add.at(self._by_lake.T, lakes, means.T)
        self._squares += (means**2).sum(axis=1)
        self._by_episode += wins.sum(axis=0) / self._runs.length

    def results(self) -> dict[str, Any]:
        success, returns = by_lake = self._by_lake / self._runs.count
        runs, share = self._runs.count * len(success), float(success.mean())
        variances = np.maximum(self._squares / runs - by_lake.mean(axis=1) ** 2, 0)
        # Episodes of one run are alike, so they count for as many as the runs' spread shows.
        worth, most = 1.0, self._runs.length * self._per_trial
        if 0 < share < 1 and runs >= _FEWEST_RUNS:
            worth = min(share * (1 - share) / max(variances[0], 1e-12), most)
        count = round(runs * worth)
        low, high = _wilson(round(share * count), count)
        return {
            "success": success,
            "returns": returns,
            "success_interval": (min(low, share), max(high, share)),
            "returns_error": math.sqrt(variances[1] / (runs - 1)) if runs > 1 else None,
            "by_episode": self._by_episode / runs,
        }


def _wilson(wins: int, count: int) -> tuple[float, float]:
    """At 95%. SciPy has it, but importing `scipy.stats` adds a second and 40 MB to a score."""
    z = NormalDist().inv_cdf(0.975)
    middle, spread = wins + z * z / 2, z * math.sqrt(wins * (count - wins) / count + z * z / 4)
    low, high = ((middle + side * spread) / (count + z * z) for side in (-1, 1))
    return max(low, 0.0), min(high, 1.0)
