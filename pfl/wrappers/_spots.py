"""Where keys, doors, coins and thin ice go, so that none of them moves another.

All three layers rank the terrain's ice with the same noise. The key takes the top tile, thin ice
those below it, and coins those at the bottom, while doors stand next to the goals.
"""

from typing import Any

import numpy as np

from pfl.authoring import Array, LakeEnv, Lakes, Layer, Noise, checks, flood


class Spots:
    """(lake, tile) masks. They come from the terrain alone: other layers' tiles count as ice."""

    def __init__(self, lakes: Lakes, noise: Noise) -> None:
        self._shape, self._starts = lakes.shape, lakes.where("S")
        self._ice = ~lakes.where("SHGT")
        self._by_goal = flood(lakes.where("G"), self._ice, lakes.shape, 1) & self._ice
        self.before_doors = self._ice & flood(self._starts, self._ice & ~self._by_goal, lakes.shape)
        self._noise = noise.named("spots").per_tile()
        self.key = np.zeros_like(self._ice)
        self.key[np.arange(len(lakes)), (self._noise + self.before_doors).argmax(axis=1)] = True
        self.key &= self.before_doors

    def doors(self) -> Array:
        return self._by_goal & flood(self.before_doors | self._starts, self._ice, self._shape, 1)

    def pick(self, count: int, from_top: bool) -> Array:
        """`count` reachable tiles, or all there are. The key's and the doors' are taken last."""
        reachable = flood(self._starts, self._ice, self._shape) & self._ice
        tier = ~self.before_doors + 2.0 * self.key + 2.0 * self._by_goal + 8.0 * ~reachable
        order = np.argsort(tier + (1 - self._noise if from_top else self._noise), kind="stable")
        picked = np.zeros_like(reachable)
        np.put_along_axis(picked, order[:, :count], True, axis=1)
        return picked & reachable


class OneUseTiles(Layer):
    """Tiles of one letter that each have a bit of the mode, in row-major order."""

    valid_on_terrain = True
    setting: str  # the preset's name for `count`
    from_top: bool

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

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        if not self.count:
            return lakes
        picked = Spots(lakes, noise).pick(self.count, self.from_top) & lakes.where("F")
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
