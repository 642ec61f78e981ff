"""Observations are an array or a dict of arrays. These functions treat both alike."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import Array

_FEATURES = "features"  # the entry that a dict gains, where an array would grow longer


def each(function: Callable[..., Any], *observations: Any) -> Any:
    """`function` of the arrays, or of each entry of the dicts."""
    if isinstance(first := observations[0], dict):
        return {key: each(function, *(one[key] for one in observations)) for key in first}
    return function(*observations)


def one_by_one(batch: Any) -> Any:
    """A sequence of a batch's single observations."""
    if not isinstance(batch, dict):
        return batch
    entries = zip(*map(one_by_one, batch.values()), strict=True)
    return [dict(zip(batch, values, strict=True)) for values in entries]


def values_in(space: gym.Space[Any]) -> int:
    """How many numbers one observation holds."""
    if isinstance(space, gym.spaces.Dict):
        return sum(map(values_in, space.values()))
    return math.prod(space.shape or ())


def appended(seen: Any, values: Array) -> Any:
    """Flat or dict observations, with (..., k) values after them."""
    if isinstance(seen, dict):
        return seen | {_FEATURES: appended(seen.get(_FEATURES, values[..., :0]), values)}
    return np.concatenate([seen, values], axis=-1, dtype=np.float32)


def appended_space(space: gym.Space[Any], bounds: Any) -> gym.Space[Any]:
    """The space of `appended`, given the (k, 2) least and most of the values."""
    if isinstance(space, gym.spaces.Dict):
        own = space.spaces.get(_FEATURES, gym.spaces.Box(0, 0, (0,)))
        return gym.spaces.Dict({**space.spaces, _FEATURES: appended_space(own, bounds)})
    flat: Any = gym.spaces.flatten_space(space)
    low, high = np.concatenate([np.stack([flat.low, flat.high], 1), bounds], dtype=np.float32).T
    return gym.spaces.Box(low, high)
