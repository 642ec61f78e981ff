from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import MAX_LAKE_NUMBER, Array, LakeEnv, LakeList, Layer, Noise, checks

_ALL_MAPS = 2**48


class RegenerateOnReset(Layer):
    """A new lake each `every` episodes, under any autoreset. Probes generalisation.

    Lake numbers are drawn with replacement from the `num_maps` lakes that start at `first_map`
    (or from all). With `maps`, a list of lake numbers or blueprints, they are drawn from that
    instead, in proportion to any `weights`. The draws have their own stream, keyed by the reset
    seed, so they do not depend on how the episodes went. A seeded reset restarts it; a reset
    option overrides one draw. With `num_maps`, or numbers in `maps`, a missing `map_seed` means 0.

    >>> env = RegenerateOnReset(pfl.LakeEnv(map_seed=0), num_maps=10, first_map=100)
    >>> _ = env.reset(seed=0)
    >>> 100 <= env.unwrapped.map_index < 110
    True
    >>> env.set_maps([7, 8], weights=[0, 1])
    >>> _ = env.reset()
    >>> env.unwrapped.map_index
    8
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        every: int = 1,
        num_maps: int | None = None,
        first_map: int = 0,
        maps: Sequence[Any] | None = None,
        weights: Sequence[float] | None = None,
    ) -> None:
        if maps is not None and isinstance(core := getattr(env, "unwrapped", None), LakeEnv):
            self.lake_list = LakeList(maps, core.world.shape)
        if weights is not None:
            weights = _checked_weights(weights, self.lake_list)
            self._bounds = np.cumsum(np.divide(weights, max(weights)))
        most = MAX_LAKE_NUMBER // 2
        super().__init__(
            env,
            every=checks.integer("every", every, 1, most),
            num_maps=None if num_maps is None else checks.integer("num_maps", num_maps, 1, most),
            first_map=checks.integer("first_map", first_map, 0, most),
            maps=self.lake_list and self.lake_list.entries,
            weights=weights,
        )
        self.episodes_per_lake = self.every

    def set_maps(self, maps: Sequence[Any] | None, weights: Sequence[float] | None = None) -> None:
        """Replaces the list from the next new lake on. None goes back to the catalogue."""
        core: Any = self.unwrapped
        core.change({f"{self.name}.maps": maps, f"{self.name}.weights": weights})

    def attached(self, core: LakeEnv) -> None:
        if core.world.fixed:
            raise ValueError(
                "RegenerateOnReset (regenerate_on_reset, maps) cannot be used with a fixed_map"
            )
        listed = self.lake_list
        by_number = len(listed.blueprints) < len(listed.entries) if listed else self.num_maps
        if by_number and core.world.settings["map_seed"] is None:
            core.world = core.world.with_map_seed(0)  # so that all envs mean the same lakes

    def choose_lakes(self, noise: Noise) -> Array:
        if self.lake_list is None:
            return self.first_map + noise.integers(self.num_maps or _ALL_MAPS)
        numbers = self.lake_list.numbers
        if self.weights is None:
            return numbers[noise.integers(len(numbers))]
        return numbers[self._bounds.searchsorted(noise.per_lake() * self._bounds[-1], "right")]


def _checked_weights(weights: Any, maps: LakeList | None) -> list[float]:
    name = "weights (map_weights in the preset)"
    if maps is None:
        checks.refuse(name, weights, "None without maps")
    if (
        not hasattr(weights, "__len__")
        or np.shape(np.asarray(weights, object)) != maps.numbers.shape
    ):
        checks.refuse(name, weights, f"a list with one number for each of {len(maps.entries)} maps")
    allowed = "a finite number of at least 0"
    checked = [checks.number(f"each of {name}", weight, allowed) for weight in weights]
    if min(checked) < 0:
        checks.refuse(f"each of {name}", min(checked), allowed)
    if not any(checked):
        checks.refuse(name, weights, "above 0 for at least one map")
    return checked
