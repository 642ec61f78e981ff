from typing import Any

import gymnasium as gym

from pfl.authoring import MAX_LAKE_NUMBER, Array, LakeEnv, Layer, Noise, checks

_ALL_MAPS = 2**48


class RegenerateOnReset(Layer):
    """A new lake each `every` episodes, under any autoreset. Probes generalisation.

    Lake numbers are drawn with replacement from the `num_maps` lakes that start at `first_map`
    (or from all). The draws have their own stream, keyed by the reset seed, so they do not depend
    on how the episodes went. A seeded reset restarts it; a reset option overrides one draw.

    >>> env = RegenerateOnReset(pfl.LakeEnv(map_seed=0), num_maps=10, first_map=100)
    >>> _ = env.reset(seed=0)
    >>> 100 <= env.unwrapped.map_index < 110
    True
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        every: int = 1,
        num_maps: int | None = None,
        first_map: int = 0,
    ) -> None:
        most = MAX_LAKE_NUMBER // 2
        super().__init__(
            env,
            every=checks.integer("every", every, 1, most),
            num_maps=None if num_maps is None else checks.integer("num_maps", num_maps, 1, most),
            first_map=checks.integer("first_map", first_map, 0, most),
        )
        self.episodes_per_lake = self.every

    def attached(self, core: LakeEnv) -> None:
        if core.world.fixed:
            raise ValueError(
                "RegenerateOnReset (regenerate_on_reset) cannot be used with a fixed_map"
            )

    def choose_lakes(self, noise: Noise) -> Array:
        return self.first_map + noise.integers(self.num_maps or _ALL_MAPS)
