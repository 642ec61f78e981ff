"""Tables that grow a batch at a time."""

from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.noise import fold, mix


class Growing:
    """An array to append to."""

    def __init__(self, first: Array) -> None:
        self._room = self.all = first

    def __len__(self) -> int:
        return len(self.all)

    def add(self, more: Array) -> None:
        size = len(self) + len(more)
        if size > len(self._room):
            self._room = np.empty((2 * size, *more.shape[1:]), self.all.dtype)
            self._room[: len(self)] = self.all
        self._room[len(self) : size] = more
        self.all = self._room[:size]


class Numbering:
    """Gives each distinct uint64 key the next free number."""

    def __init__(self) -> None:
        self._keys, self._numbers = np.array([~np.uint64(0)]), np.array([-1])  # ends every search

    def __len__(self) -> int:
        return len(self._keys) - 1

    def find(self, keys: Array) -> Array:
        """-1 for a key that has no number."""
        places = self._keys.searchsorted(keys)
        return np.where(self._keys[places] == keys, self._numbers[places], -1)

    def number(self, keys: Array) -> tuple[Array, Array]:
        """Each key's number, and for each new number in turn, a place where its key stands."""
        places, inverse = distinct(keys)
        numbers = self.find(keys := keys[places])
        if len(new := np.flatnonzero(numbers < 0)):
            numbers[new] = len(self) + np.arange(len(new))
            gaps = self._keys.searchsorted(keys[new])
            self._keys = np.insert(self._keys, gaps, keys[new])
            self._numbers = np.insert(self._numbers, gaps, numbers[new])
        return numbers[inverse], places[new]


class Ragged:
    """Rows of any length, filled in any order. Each keyword names a column, and gives its dtype."""

    def __init__(self, **columns: Any) -> None:
        self._columns = {name: Growing(np.zeros(0, kind)) for name, kind in columns.items()}
        self._spans = Growing(np.zeros((0, 2), np.int32))  # (row, 2): first entry or -1, and count
        self.size = 0

    def __getitem__(self, column: str) -> Array:
        return self._columns[column].all

    def missing(self, rows: Array) -> Array:
        """Those that have not been filled, in order and each once."""
        if (short := rows.max(initial=-1) + 1 - len(self._spans)) > 0:
            self._spans.add(np.tile([-1, 0], (short, 1)))
        rows = rows[self._spans.all[rows, 0] < 0]
        return rows[distinct(rows)[0]]

    def fill(self, rows: Array, owner: Array, **columns: Array) -> None:
        """Of `missing` rows. `owner` is sorted, and gives each entry's place in `rows`."""
        counts = np.bincount(owner, minlength=len(rows))
        self._spans.all[rows] = np.column_stack([self.size + counts.cumsum() - counts, counts])
        self.size += len(owner)
        for name, column in self._columns.items():
            column.add(columns[name])

    def entries(self, rows: Array) -> tuple[Array, Array]:
        """For all entries of some rows: the row's place in `rows`, and their own in the columns."""
        if len(self._spans) <= rows.max(initial=-1):
            self.missing(rows)
        return spread(*self._spans.all.take(rows, axis=0).T)


def spread(first: Array, count: Array) -> tuple[Array, Array]:
    """The ranges `first` to `first + count` end to end: each value's range, and the values."""
    owner = np.repeat(np.arange(len(count)), count)
    return owner, np.arange(len(owner)) + (first + count - count.cumsum()).take(owner)


def begins(ordered: Array) -> Array:
    """A mask of where each run of equal values begins."""
    mask = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=mask[1:])
    return mask


def distinct(keys: Array) -> tuple[Array, Array]:
    """A place of each distinct key, in sorted order, and each key's rank among those."""
    order, ranks = keys.argsort(), np.empty(len(keys), np.intp)
    is_first = begins(keys.take(order))
    ranks[order] = is_first.cumsum() - 1
    return order[is_first], ranks


def key_of(*columns: Array) -> Array:
    """A uint64 hash of each row of some (row, ...) arrays."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        data = np.ascontiguousarray(column).reshape(len(keys), column[:1].size).view(np.uint8)
        if short := -data.shape[1] % 8:
            data = np.concatenate([data, np.zeros((len(keys), short), np.uint8)], axis=1)
        words = data.view(np.uint64)
        salts = fold(np.zeros(1, np.uint64), np.arange(words.shape[1]))
        keys = mix(keys) + mix(words + salts).sum(axis=1, dtype=np.uint64)
    return keys
