"""The chance that a move goes each way."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pfl.core.model.grid import Array, frozen

# (action, outcome) -> direction. A slip's outcomes are ordered a-1, a, a+1, as in FrozenLake-v1.
OUTCOME_DIRECTIONS = (np.arange(4)[:, None] + np.arange(-1, 3)) % 4
_IDENTITY = frozen(np.eye(4))


class Slips:
    """Per tile letter, an (action, direction) matrix of the chances of a move from that tile.

    Every letter starts with the identity. `slip["M"]` can be changed in place, or assigned: one
    matrix, or one for each board, which `per_lake` then reads. A board is a lake in one mode.
    """

    _finished = False

    def __init__(self, boards: int = 1, matrices: dict[str, Array] | None = None) -> None:
        self._boards, self._matrices = boards, matrices or {}

    def __getitem__(self, letter: str) -> Array:
        matrix = self._stored(letter)
        if matrix.ndim > 2 and not (self._finished and self._boards == 1):
            raise ValueError(
                f"slip[{letter!r}] varies by lake or mode, so it is not one matrix; read "
                f"slip.per_lake({letter!r}) instead, or use slip.push"
            )
        return matrix.reshape(4, 4)

    def per_lake(self, letter: str) -> Array:
        """A read-only (lake, action, direction) view, whether or not the boards differ."""
        return np.broadcast_to(self._stored(letter), (self._boards, 4, 4))

    def push(self, letters: str, direction: ArrayLike, chance: ArrayLike) -> None:
        """With `chance`, a move from these letters goes in `direction`, and else as before.

        Each is one value, or a (lake,) array.
        """
        directions, chances = np.asarray(direction), np.asarray(chance)[..., None, None]
        if directions.dtype.kind not in "iu" or directions.min() < 0 or directions.max() > 3:
            raise ValueError(f"slip.push needs directions from 0 to 3, got {direction!r}")
        pushed = chances * _IDENTITY[directions, None]
        for letter in letters:
            self[letter] = (1 - chances) * self._stored(letter) + pushed

    def _stored(self, letter: str) -> Array:
        if self._finished:
            return frozen(self._matrices.get(letter, _IDENTITY).view())
        return self._matrices.setdefault(letter, np.eye(4))

    def __setitem__(self, letter: str, matrix: ArrayLike) -> None:
        if self._finished:
            raise ValueError("a finished lake's slips are read-only; change them in a layer")
        shape = (self._boards, 4, 4) if np.ndim(matrix) > 2 else (4, 4)
        try:
            if self._stored(letter).shape != shape:
                self._matrices[letter] = np.empty(shape)
            self._matrices[letter][...] = matrix
        except ValueError:
            allowed = f"(4, 4) or ({self._boards}, 4, 4)"
            raise ValueError(f"slip[{letter!r}] needs {allowed}, got {np.shape(matrix)}") from None

    def __contains__(self, letter: str) -> bool:
        """Whether a layer has made this letter slippery, be it with chance 0."""
        return letter in self._matrices

    def finish(self) -> None:
        """Checks what the hooks have left, and makes it read-only."""
        self._finished = True
        for letter, matrix in self._matrices.items():
            valid = (matrix.min(axis=-1) >= 0) & (np.abs(matrix.sum(axis=-1) - 1) < 1e-9)
            if not valid.all():
                wrong = matrix if matrix.ndim == 2 else matrix[valid.all(axis=1).argmin()]
                raise ValueError(
                    f"each row of slip[{letter!r}] must hold probabilities that sum to 1, "
                    f"got {wrong.tolist()}"
                )

    @cached_property
    def varies(self) -> bool:
        """Whether any chances depend on the lake or on the mode."""
        return any(matrix.ndim > 2 for matrix in self._matrices.values())

    @cached_property
    def is_random(self) -> bool:
        """Whether any move can go another way than intended."""
        return self.varies or bool(self.cuts)

    @cached_property
    def goes_every_way(self) -> bool:
        """Whether, from any tile, each direction has a chance under some action."""
        return all(matrix.any(axis=-2).all() for matrix in self._matrices.values())

    @cached_property
    def by_code(self) -> Array:
        """(tile code, action, direction) chances, where they do not vary."""
        if self.varies:
            raise ValueError("these slips vary by lake or mode; read tables.chances() instead")
        chances = np.tile(_IDENTITY, (128, 1, 1))
        for letter, matrix in self._matrices.items():
            chances[ord(letter)] = matrix
        return frozen(chances)

    @cached_property
    def cuts(self) -> dict[int, Array]:
        """Per slippery tile code, its ([board,] action, 3) cuts."""
        cuts = {}
        for letter, matrix in self._matrices.items():
            chances = matrix[..., np.arange(4)[:, None], OUTCOME_DIRECTIONS]
            if matrix.ndim > 2 or not (chances[:, 1] == 1).all():
                cuts[ord(letter)] = np.stack(_cuts_of(*np.moveaxis(chances, -1, 0)), axis=-1)
        return cuts

    def at(self, codes: Array, boards: Array) -> Array:
        """(..., action, direction) chances from tiles with these codes, on these boards."""
        if not self.varies:
            return self.by_code[codes]
        chances = np.tile(_IDENTITY, (*codes.shape, 1, 1))
        boards = np.broadcast_to(boards, codes.shape)
        for letter, matrix in self._matrices.items():
            here = codes == ord(letter)
            chances[here] = matrix if matrix.ndim == 2 else matrix[boards[here]]
        return chances

    def possible(self, codes: Array) -> Array:
        """(board, tile, direction): whether some action can go that way from these tile codes."""
        possible = np.ones((*codes.shape, 4), bool)
        for letter, matrix in self._matrices.items():
            if not (ways := np.asarray(matrix.any(axis=-2))).all():
                possible &= (codes != ord(letter))[..., None] | ways[..., None, :]
        return possible

    def directions(self, codes: Array, boards: Array, actions: Array, uniforms: Array) -> Array:
        """Where each of some moves goes, given its uniform. All four arrays are flat."""
        directions = actions.astype(np.intp)
        for letter, matrix in self._matrices.items():
            if len(here := np.flatnonzero(codes == ord(letter))):
                meant = actions.take(here)
                rows = meant if matrix.ndim == 2 else boards.take(here) * 4 + meant
                chances = matrix.take(rows * 4 + OUTCOME_DIRECTIONS.T.take(meant, axis=1))
                outcomes = sum(cut <= uniforms.take(here) for cut in _cuts_of(*chances))
                directions[here] = (meant - 1 + outcomes) & 3
        return directions

    def take(self, boards: Array) -> Slips:
        if not self.varies:
            return self
        matrices = {k: m if m.ndim == 2 else m[boards] for k, m in self._matrices.items()}
        return _finished(len(boards), matrices)

    def with_boards(self, boards: Array, count: int, source: Slips) -> Slips:
        """These slips of `count` boards, with `source`'s on `boards`. It may reuse their arrays."""
        matrices = dict(self._matrices)
        for letter in matrices.keys() | source._matrices.keys():
            mine, theirs = matrices.get(letter, _IDENTITY), source._stored(letter)
            if mine.ndim > 2 or not np.array_equal(mine, theirs):
                matrices[letter] = mine if mine.ndim > 2 else np.tile(mine, (count, 1, 1))
                matrices[letter][boards] = theirs
        merged = _finished(count, matrices)
        return merged if merged.varies else self


def _cuts_of(first: Array, second: Array, third: Array, fourth: Array) -> list[Array]:
    """Three cuts, from the outcomes' chances. The outcome is how many a uniform reaches."""
    passed = first, first + second, first + second + third
    remaining = second + third + fourth, third + fourth, fourth
    # Rounding must never select an outcome that has no chance.
    return [np.where(rest > 0, cut, 2.0) for cut, rest in zip(passed, remaining, strict=True)]


def _finished(boards: int, matrices: dict[str, Array]) -> Slips:
    slips = Slips(boards, matrices)
    slips._finished = True
    return slips
