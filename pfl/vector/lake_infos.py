"""Each env's per-lake `info` entries, rebuilt only when its lake changes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from pfl.core.model.grid import Array


class LakeInfos:
    def __init__(self, count: int) -> None:
        self._count = count
        self._objects: dict[str, Array] = {}
        self._present: dict[str, Array] = {}
        self._typed: dict[str, Array] = {}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def update(self, infos: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
        for env, info in infos:
            for name in info.keys() - self._objects.keys():
                self._objects[name] = np.full(self._count, None, object)
                self._present[name] = np.zeros(self._count, bool)
            for name, values in self._objects.items():
                values[env], self._present[name][env] = info.get(name), name in info
            self._typed.clear()

    def __iter__(self) -> Iterator[tuple[str, Array, Array]]:
        """Each name, with copies of its values and of the mask of the envs that have it."""
        for name, present in self._present.items():
            if name not in self._typed:
                self._typed[name] = _typed(self._objects[name], present)
            yield name, self._typed[name].copy(), present.copy()


def _typed(objects: Array, present: Array) -> Array:
    """Numbers become a numeric array, as in `SyncVectorEnv`."""
    if not all(isinstance(value, int | float | np.number | np.bool_) for value in objects[present]):
        return objects
    numbers = np.array(objects[present].tolist())
    typed = np.zeros(len(objects), numbers.dtype)
    typed[present] = numbers
    return typed
