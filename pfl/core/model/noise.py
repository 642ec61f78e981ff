"""Counter-based randomness: every number is a hash of where it is used.

Nothing here depends on batch size, call history or NumPy's generators. Changing any constant
changes every `map_seed`'s lakes, which is a breaking change.
"""

import os
import zlib

import numpy as np

from pfl.core.model.grid import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SHIFTS = [np.array(bits, np.uint64) for bits in (30, 27, 31)]
_FACTORS = [np.array(odd, np.uint64) for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_NEGATIVE = 0xD1B54A32D192ED03  # stands for the endless high words of a negative seed
_LOW_WORD = np.uint64(0xFFFFFFFF)


def mix(words: Array) -> Array:
    """The splitmix64 finaliser, on a uint64 array."""
    mixed = words >> _SHIFTS[0]
    mixed ^= words
    mixed *= _FACTORS[0]
    mixed ^= mixed >> _SHIFTS[1]
    mixed *= _FACTORS[1]
    mixed ^= mixed >> _SHIFTS[2]
    return mixed


def fold(keys: Array, values: Array | int) -> Array:
    """Derives new keys from `keys` and non-negative integers."""
    if isinstance(values, int):
        return mix(keys + np.array([(values + 1) * int(_GOLDEN) % 2**64], np.uint64))
    return mix(keys + (np.array(values, dtype=np.uint64, ndmin=1) + np.uint64(1)) * _GOLDEN)


def seed_keys(seeds: list[int]) -> Array:
    """One key for each integer, of any size."""
    low_words = np.array([seed % 2**64 for seed in seeds], dtype=np.uint64)
    keys = fold(np.zeros(1, np.uint64), low_words)
    for row, seed in enumerate(seeds):
        if high_words := seed >> 64:
            key = keys[row : row + 1]
            keys[row] = fold(key, _NEGATIVE if high_words == -1 else seed_keys([high_words]))[0]
    return keys


def fresh_seeds(count: int) -> list[int]:
    """Seeds from the system's entropy, small enough to survive any JSON reader."""
    return (np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(11)).tolist()


class Noise:
    """A layer's own random numbers for a batch of lakes. Each call gives new ones.

    A lake's numbers depend only on the lake, the layer's name and the order of the calls. So
    draw for every lake and every tile, and mask afterwards.
    """

    def __init__(self, keys: Array, name: str, tiles: int) -> None:
        self._lake_keys = keys
        self._keys = fold(keys, zlib.crc32(name.encode()))
        self._tiles = tiles
        self._drawn = 0

    def named(self, name: str) -> "Noise":
        """Another stream for the same lakes. Layers that use one name get the same numbers."""
        return Noise(self._lake_keys, name, self._tiles)

    def per_tile(self) -> Array:
        """(lake, tile) uniforms in [0, 1)."""
        return self._bits(self._tiles) * 2.0**-32

    def per_lake(self, count: int | None = None) -> Array:
        """(lake,) uniforms in [0, 1), or (lake, count) of them."""
        return self._bits(1)[:, 0] * 2.0**-32 if count is None else self._bits(count) * 2.0**-32

    def integers(self, high: int) -> Array:
        """(lake,) integers from 0 to `high - 1`."""
        return (self._words(1)[:, 0] % np.uint64(high)).astype(np.int64)

    def chance(self, prob: float) -> Array:
        """(lake, tile) mask. The same as `per_tile() < prob`, and faster."""
        bits, bound = self._bits(self._tiles), int(np.ceil(prob * 2.0**32))
        return bits < np.uint32(bound) if bound < 2**32 else np.ones(bits.shape, bool)

    def permutation(self, size: int) -> Array:
        """(lake, size): an order of 0 to `size - 1` for each lake."""
        return (np.sort(self._tickets(size), axis=1) & _LOW_WORD).astype(np.int32)

    def pick(self, mask: Array, count: int = 1) -> Array:
        """(lake, tile) mask of `count` uniform tiles of `mask`, or all where it has fewer."""
        if count == 1:
            return _nth_tile(mask, self.per_lake())
        tickets = np.where(mask, self._tickets(self._tiles), ~np.uint64(0))
        if count == 0:
            return np.zeros_like(mask)
        last = min(count, self._tiles) - 1
        return mask & (tickets <= np.partition(tickets, last, axis=1)[:, last, None])

    def _words(self, count: int) -> Array:
        counters = np.arange(self._drawn + 1, self._drawn + count + 1, dtype=np.uint64)
        self._drawn += count
        return mix(self._keys[:, None] + counters * _GOLDEN)

    def _bits(self, count: int) -> Array:
        """(lake, count) uint32. Hashing dominates generation, so each hash serves twice."""
        return self._words((count + 1) // 2).astype("<u8", copy=False).view("<u4")[:, :count]

    def _tickets(self, count: int) -> Array:
        """Random ranks with their position in the low word, so that no two ever tie."""
        ranks = self._bits(count).astype(np.uint64) << np.uint64(32)
        return ranks | np.arange(count, dtype=np.uint64)


def _nth_tile(mask: Array, uniforms: Array) -> Array:
    candidates = np.flatnonzero(mask)
    bounds = np.searchsorted(candidates, np.arange(len(mask) + 1) * mask.shape[1])
    counts = bounds[1:] - bounds[:-1]
    chosen = bounds[:-1] + (uniforms * counts).astype(np.intp)
    picked = np.zeros(mask.size, bool)
    picked[candidates[chosen[counts > 0]]] = True
    return picked.reshape(mask.shape)
