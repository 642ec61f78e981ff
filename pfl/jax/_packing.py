"""How values are stored on the device: in the dtypes that JAX has, and masks as bits."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from pfl.core.model.grid import Array

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)  # of each byte


class NotBits(Exception):
    """Some values that were being stored as bits turned out to be fractions."""


class Run(NamedTuple):
    """Neighbouring values of a flat observation that are stored alike."""

    start: int
    stop: int
    as_bits: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Packed:
    """A (lake, row, *shape) table, as a (lake, row, values or bytes) array for each run."""

    arrays: list[Any]
    runs: tuple[Run, ...] = field(metadata={"static": True})
    shape: tuple[int, ...] = field(metadata={"static": True})
    dtype: Any = field(metadata={"static": True})

    def at(self, lake: jax.Array, row: jax.Array) -> jax.Array:
        parts = jax.lax.optimization_barrier([array[lake, row] for array in self.arrays])
        for place, run in enumerate(self.runs):
            if run.as_bits:
                parts[place] = jnp.asarray(_BITS, self.dtype)[parts[place]].ravel()[
                    : run.stop - run.start
                ]
        return jnp.concatenate(parts, dtype=self.dtype).reshape(self.shape)


class Packer:
    """Stores one array of the observation. Values from 0 to 1 are bits until one is a fraction."""

    def __init__(self, space: gym.Space[Any], rows: int, plane: int) -> None:
        self._box, self._rows = as_box(space), rows
        self._is_bit = ((self._box.low == 0) & (self._box.high == 1)).ravel()
        self._planes = np.arange(len(self._is_bit)) // plane

    def plan(self) -> Packed:
        runs, shapes, stop = [], [], 0
        for as_bits, values in groupby(self._is_bit.tolist()):
            count = len(list(values))
            runs.append(Run(stop, stop := stop + count, as_bits))
            width, dtype = (-(-count // 8), np.uint8) if as_bits else (count, self._box.dtype)
            shapes.append(jax.ShapeDtypeStruct((1, self._rows, width), dtype))
        return Packed(shapes, tuple(runs), self._box.shape, self._box.dtype)

    def put(self, table: Packed, seen: Array, rows: Array) -> None:
        seen = for_device(np.reshape(seen, (len(rows), len(self._is_bit))), "the observation")
        for (start, stop, as_bits), array in zip(table.runs, table.arrays, strict=True):
            values = seen[:, start:stop]
            if as_bits:
                if (fractions := (ones := values == 1) != (values != 0)).any():
                    # Whole planes, so that it does not matter on which tiles a pool has them.
                    planes = self._planes[start:stop][fractions.any(axis=0)]
                    self._is_bit[start:stop] &= ~np.isin(self._planes[start:stop], planes)
                    raise NotBits
                values = np.packbits(ones, axis=1)
            array.reshape(-1, array.shape[2])[rows] = values


def parts_of(space: gym.Space[Any]) -> Any:
    """A `Dict` space as a dict, for `each`."""
    if isinstance(space, gym.spaces.Dict):
        return {name: parts_of(part) for name, part in space.items()}
    return space


def as_box(space: Any) -> gym.spaces.Box:
    """The bounds of an array's space, in a dtype that JAX has."""
    if isinstance(space, gym.spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, gym.spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        counts = space.nvec if isinstance(space, gym.spaces.MultiDiscrete) else space.n
        low, high = space.start, space.start + counts - 1
    dtype = jax.dtypes.canonicalize_dtype(space.dtype)
    if dtype.kind in "iu":
        low, high = np.clip([low, high], np.iinfo(dtype).min, np.iinfo(dtype).max)
    return gym.spaces.Box(np.array(low, dtype), np.array(high, dtype), space.shape, dtype.type)


def for_device(array: Array, name: str) -> Array:
    """In a dtype that JAX has, with no whole number changed."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} cannot be exported to JAX: it holds {array.dtype}, not numbers")
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrow is not array and array.dtype.kind != "f" and (narrow != array).any():
        raise ValueError(
            f"{name} holds {array[narrow != array][0]}, which does not fit JAX's {narrow.dtype}; "
            'call jax.config.update("jax_enable_x64", True) first'
        )
    return narrow
