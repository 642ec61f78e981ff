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


def headcount(places: Array, size: int) -> Array:
    """How many agents are at each of `size` places. A quarter of `np.bincount`'s memory."""
    counts = np.zeros(size, np.uint16)
    np.add.at(counts, places, np.uint16(1))
    return counts
