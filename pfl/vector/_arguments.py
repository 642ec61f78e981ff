"""Checks of what the vector env is given."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from pfl.core import checks
from pfl.core.grid import Array
from pfl.core.limits import MAX_LAKE_NUMBER


def autoreset_mode(value: Any) -> AutoresetMode:
    try:
        return AutoresetMode(value)
    except ValueError:
        names = ", ".join(repr(mode.value) for mode in AutoresetMode)
        checks.refuse("autoreset_mode", value, f"an AutoresetMode or one of {names}")


def actions(value: Any, count: int) -> Array:
    array = np.asarray(value)
    if array.shape != (count,) or array.dtype.kind not in "iu":
        checks.refuse("actions", value, f"{count} integers, one per env")
    array = array.astype(np.int64, copy=False)
    if np.bitwise_or.reduce(array) & ~3:
        env = int(np.flatnonzero(array & ~3)[0])
        checks.action(int(array[env]), f"the action of env {env}")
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
