"""Checks of what a batch of envs is given."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from pfl.core import checks
from pfl.core.limits import MAX_LAKE_NUMBER
from pfl.core.model.grid import Array


def autoreset_mode(value: Any) -> AutoresetMode:
    try:
        return AutoresetMode(value)
    except ValueError:
        names = ", ".join(repr(mode.value) for mode in AutoresetMode)
        checks.refuse("autoreset_mode", value, f"an AutoresetMode or one of {names}")


def actions(value: Any, shape: tuple[int, ...]) -> Array:
    """For the axes (env,) or (env, agent)."""
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.zeros(0)
    if array.shape != shape or array.dtype.kind not in "iu":
        per_agent = f"integers in the shape {shape}, one per env and agent"
        checks.refuse(
            "actions", value, per_agent if shape[1:] else f"{shape[0]} integers, one per env"
        )
    array = array.astype(np.int64, copy=False)
    unsigned = array.view(np.uint64)
    if unsigned.item(unsigned.argmax()) > 3:  # quicker than `max`
        env, *agent = place = tuple(np.argwhere(array & ~3)[0].tolist())
        whose = f"agent {agent[0]} in env {env}" if agent else f"env {env}"
        checks.action(int(array[place]), f"the action of {whose}")
    return array


def seeds(value: Any, count: int) -> list[int | None]:
    if value is None:
        return [None] * count
    if np.ndim(value) == 0:
        first = checks.integer("seed", value)
        return list(range(first, first + count))
    if len(value) != count:
        checks.refuse("seed", value, f"an integer, or a list of {count}")
    return [None if seed is None else checks.integer("seed", seed) for seed in value]


def reset_mask(value: Any, count: int) -> Array:
    mask = np.asarray(value)
    if mask.shape != (count,) or mask.dtype != bool or not mask.any():
        checks.refuse("reset_mask", value, f"{count} booleans, at least one of them True")
    return mask


def lake_numbers(value: Any, count: int) -> Array:
    array = np.asarray(value)
    if (
        array.shape not in ((), (count,))
        or array.dtype.kind not in "iu"
        or not 0 <= array.min() <= array.max() <= MAX_LAKE_NUMBER
    ):
        checks.refuse("map_index", value, f"a lake number of at least 0, or {count} of them")
    return np.broadcast_to(array.astype(np.int64), count)
