"""Directions, the core's tiles, and the geometry of a canvas."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, int]  # height, width

LEFT, DOWN, RIGHT, UP = range(4)
ACTION_NAMES = ("Left", "Down", "Right", "Up")

CORE_LETTERS = "SFHGT"
START, ICE, HOLE, GOAL, TREE = CORE_LETTERS.encode()
HIDDEN = ord("?")


@lru_cache(maxsize=8)
def neighbours(shape: Shape) -> Array:
    """(state, direction) -> the adjacent state, or the state itself at the canvas edge."""
    states = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape)
    ahead = np.repeat(states[..., None], 4, axis=2)
    ahead[:, 1:, LEFT] = states[:, :-1]
    ahead[:-1, :, DOWN] = states[1:]
    ahead[:, :-1, RIGHT] = states[:, 1:]
    ahead[1:, :, UP] = states[:-1]
    return frozen(ahead.reshape(-1, 4))


def frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def look_up(table: Array, places: Array) -> Array:
    """`table.take(places)`, for places known to be in it: a third faster without the check."""
    return table.take(places, mode="wrap")


def flat_places(states: Array, per_lake: int) -> Array:
    """Where some (lake, ...) states are in a flat table with `per_lake` entries for each lake."""
    places = states.astype(np.intp, "C")  # adding while converting is several times slower
    places += per_lake * np.arange(len(states)).reshape(-1, *[1] * (states.ndim - 1))
    return places


def headcount(places: Array, size: int) -> Array:
    """How many agents are at each of `size` places. A quarter of `np.bincount`'s memory."""
    counts = np.zeros(size, np.uint16)
    np.add.at(counts, places, np.uint16(1))
    return counts
