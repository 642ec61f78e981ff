"""Which boards are held out. A model sees only the grid, so where it began makes no difference."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

import numpy as np

from pfl.core.generate.split import is_test_lake, terrain_digests
from pfl.core.model.grid import Array, Shape
from pfl.llm.tasks._frozen import frozen_rows


class _HasBoard(Protocol):
    @property
    def board(self) -> Sequence[str]: ...


def terrain_of(task: _HasBoard) -> int:
    """Equal for boards that differ only in their starts or their margin of trees."""
    return _terrain(task.board)


def is_held_out(task: _HasBoard) -> bool:
    """By the rule of `split`, and the suite's terrains too, which were frozen before it."""
    return bool(is_test_lake(*_codes(task.board))[0]) or terrain_of(task) in _suite_terrains()


@cache
def _suite_terrains() -> frozenset[int]:
    return frozenset(_terrain(row["board"]) for row in frozen_rows().values())


def _terrain(board: Sequence[str]) -> int:
    return int(terrain_digests(*_codes(board))[0])


def _codes(board: Sequence[str]) -> tuple[Array, Shape]:
    return np.frombuffer("".join(board).encode(), np.uint8)[None], (len(board), len(board[0]))
