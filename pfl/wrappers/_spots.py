"""Where keys, doors, coins and thin ice go, so that none of them moves another.

Each is placed from the terrain alone, as if all the others were there. Where two want one tile
even so, the terrain is redrawn.
"""

from functools import cached_property
from typing import Any

import numpy as np

from pfl.authoring import Array, LakeEnv, Lakes, Layer, Noise, checks, flood

_LAST_RESORT, _NEVER = 1, 4  # tiers: the key's and doors' tiles, and those out of reach


class Spots:
    """(lake, tile) masks. Other layers' tiles count as ice."""

    def __init__(self, lakes: Lakes, noise: Noise) -> None:
        self._shape, self._starts = lakes.shape, lakes.where("S")
        self._ice = ~lakes.where("SHGT")
        self.by_goal = flood(lakes.where("G"), self._ice | self._starts, lakes.shape, 1)
        self._before_doors = flood(self._starts, self._ice & ~self.by_goal, lakes.shape)
        # Sleighs go where these numbers are lowest, so everything here prefers the highest.
        self._noise = noise.named("Sleighs").per_tile()
        allowed = self._before_doors & self._ice
        self.key = np.zeros_like(allowed)
        self.key[np.arange(len(lakes)), (self._noise + allowed).argmax(axis=1)] = True
        self.key &= allowed

    def doors(self) -> Array:
        return self.by_goal & self._ice & flood(self._before_doors, self._ice, self._shape, 1)

    def keyless(self, avoiding: Any = np.False_) -> Array:
        """The starts that cannot reach the key, short of the doors and `avoiding` some tiles."""
        return self._starts & ~flood(self.key, self._before_doors & ~avoiding, self._shape)

    def coins(self, count: int) -> Array:
        """`count` tiles within reach, or all there are."""
        last = np.partition(self._queue, count - 1, axis=1)[:, count - 1, None]
        return (self._queue <= last) & (self._queue < _NEVER)

    def thin_ice(self, count: int) -> Array:
        """Likewise. It keeps off the only way back from the key, for as long as it can."""
        tier = np.floor(self._queue)
        queue, rows = 1 - (self._queue - tier) + tier, np.arange(len(self._ice))
        picked, keyless = np.zeros_like(self._ice), self.keyless()
        while (short := picked.sum(axis=1) < count).any():
            tile = queue.argmin(axis=1)
            trial = picked.copy()
            trial[rows, tile] = True
            last_resort = queue[rows, tile] >= _LAST_RESORT
            fine = last_resort | (self.keyless(trial) == keyless).all(axis=1)
            picked[rows, tile] |= short & fine
            queue[rows, tile] = np.where(fine, np.inf, queue[rows, tile] + _LAST_RESORT)
        return picked & (self._queue < _NEVER)

    @cached_property
    def _queue(self) -> Array:
        """Each tile's tier, plus its place in a queue that has the best tiles at both ends."""
        tier = _LAST_RESORT * (self.key | self.doors())
        tier = np.where(flood(self._starts, self._ice, self._shape) & self._ice, tier, _NEVER)
        rank = np.argsort(np.argsort(tier - self._noise, kind="stable"), kind="stable")
        place = (rank + 1) / (2 * rank.shape[1] + 2)
        return tier + np.where(rank % 2, 1 - place, place)


class OneUseTiles(Layer):
    """Tiles of one letter that each have a bit of the mode, in row-major order."""

    valid_on_terrain = True
    setting: str  # the preset's name for `count`

    def __init__(self, env: Any, count: int, **arguments: Any) -> None:
        super().__init__(env, count=checks.integer("count", count), **arguments)

    def attached(self, core: LakeEnv) -> None:
        fixed, free = core.world.fixed, core.world.tiles - 2
        count = self.count
        if fixed:
            letters = "".join(fixed.rows)
            free = letters.count("F")
            if not fixed.takes_tiles_from(self):
                count = free = letters.count(self.letters)
        if count > free:
            name = f"the count of {self.name} ({self.setting} in the preset)"
            checks.refuse(name, count, f"at most {free}, the number of free tiles")
        self.mode_count = 2**count

    def choose(self, spots: Spots) -> Array:
        raise NotImplementedError

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        if not self.count:
            return lakes
        picked = self.choose(Spots(lakes, noise)) & lakes.where("F")
        return lakes.paint(picked, self.letters).reject(
            picked.sum(axis=1) < self.count,
            f"{self.name} found too few free tiles within reach; lower its count ({self.setting}) "
            "or hole_prob, or use a larger lake",
        )

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if 2 ** (count := int(lakes.where(self.letters)[0].sum())) > self.mode_count:
            raise ValueError(
                f"the map has {count} of {self.letters}: more than {self.name}'s count"
            )
        return lakes

    def bits(self, lakes: Lakes) -> Array:
        """(lake, tile): the bit of each tile of this layer, and 0 elsewhere."""
        own = lakes.at_start.where(self.letters)
        return (own.astype(np.int32) << own.cumsum(axis=1, dtype=np.int32)) >> 1

    def used(self, lakes: Lakes) -> Array:
        """(lake, tile) mask of the tiles whose bit is set."""
        return self.bits(lakes) & lakes.mode[:, None] != 0
