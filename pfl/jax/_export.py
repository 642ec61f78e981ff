"""From a stack to an env and its pool: which lakes, and what is refused."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_TEST_MAPS
from pfl.core.model.grid import Array
from pfl.core.model.noise import Noise, fold, seed_keys
from pfl.core.world import World
from pfl.core.wrapped import core_of, world_of
from pfl.jax import spaces as own_spaces
from pfl.jax._env import Env
from pfl.jax._packing import as_box
from pfl.jax._pool import Params, pool_of
from pfl.oracle import lake_numbers
from pfl.wrappers import PixelObservation, RegenerateOnReset

_DEFAULT_MAPS = 100_000
_MOST_BYTES = 2**36  # below this, a pool's (lake, state) places fit in an int32


def export(
    stack: gym.Env[Any, Any],
    maps: int | Iterable[int] | None = None,
    *,
    split_done: bool = False,
    spaces: Any = own_spaces,
    max_bytes: int = 2**32,
) -> tuple[Env, Params]:
    """A stack as pure functions, and a pool of its lakes for them to draw from.

    Args:
        stack: Any stack, or `Trials` of one. It is left as it is.
        maps: Values of `map_index`, or how many to take from `first_map` on. By default, the
            stack's own lakes: its list, 100,000 if it regenerates from all, or else its one lake.
        split_done: `step` returns `terminated` and `truncated` in place of `done`, as gymnax 1.1.
        spaces: Where to take `Discrete`, `Box` and `Dict` from: `gymnax.environments.spaces`, for
            a library that checks their classes.
        max_bytes: A larger pool is refused before it is built.
    """
    world, split_done = _exportable_world(stack), checks.flag("split_done", split_done)
    seen, actions = _space_from(spaces, world.space()), spaces.Discrete(4)
    numbers, weights = _lakes_and_weights(stack, world, maps)
    params = pool_of(
        world, numbers, weights, checks.integer("max_bytes", max_bytes, 1, _MOST_BYTES)
    )
    return Env(params, seen, actions, split_done), params


def _exportable_world(stack: Any) -> World:
    if getattr(stack, "metadata", {}).get("name") == "shared_lake_v0":
        raise ValueError("a shared lake cannot be exported to JAX; export a stack for one agent")
    world = world_of(stack, watchers=["RenderCollection"])
    observer = world.stack.observer
    if observer and world.stack.observes_hidden:
        raise ValueError(
            f"{observer.name} observes fog ({world.stack.hiders[0].name}), which depends on the "
            "agent's whole path, so it cannot be exported to JAX; leave out fog=True or observe_fog"
        )
    if isinstance(observer, PixelObservation):
        raise ValueError(
            f"{observer.name} cannot be exported to JAX: that would take a picture for every "
            "state. GridObservation shows the same"
        )
    return world


def _lakes_and_weights(stack: Any, world: World, maps: Any) -> tuple[Array, Any]:
    chooser, core = world.stack.chooser, core_of(stack)
    if maps is None and isinstance(chooser, RegenerateOnReset):
        if chooser.lake_list:
            return chooser.lake_list.numbers, chooser.weights
        if (maps := chooser.num_maps or _DEFAULT_MAPS) > MAX_TEST_MAPS:
            checks.refuse("num_maps", maps, f"at most {MAX_TEST_MAPS:,}, unless you give maps")
    elif maps is None and chooser:  # a user's own rule, of which only its draws are known
        keys = fold(seed_keys([world.map_seed]), np.arange(_DEFAULT_MAPS))
        drawn = chooser.choose_lakes(Noise(keys, chooser.name, world.tiles))
        return np.unique(drawn, return_counts=True)
    return world.stack.numbers_of(lake_numbers(core, maps)), None


def _space_from(spaces: Any, space: gym.Space[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return spaces.Dict({name: _space_from(spaces, part) for name, part in space.items()})
    if isinstance(space, gym.spaces.Discrete) and space.start == 0:
        return spaces.Discrete(int(space.n))
    box = as_box(space)
    return spaces.Box(box.low, box.high, box.shape, box.dtype)
