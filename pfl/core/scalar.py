"""A block's tables as flat memoryviews, which a Python loop reads with no NumPy call."""

from bisect import bisect_right
from typing import Any

from pfl.core.block import Block
from pfl.core.grid import Array, neighbours


class ScalarTables:
    """A tile's position in the flat tables is `row * states + state`."""

    def __init__(self, block: Block) -> None:
        tables = block.tables
        self.block = block
        self.states = tables.tiles.shape[1]
        self.tiles = _flat(tables.tiles)
        self.next_state = _flat(tables.next_state)
        self.reward = _flat(tables.reward)
        self.terminal = _flat(tables.terminal)
        self.ahead = _flat(neighbours(tables.shape))
        self.observation = None if tables.observation is None else _flat(tables.observation)
        self.action = None if tables.action is None else _flat(tables.action)
        self.cuts = {code: cuts.tolist() for code, cuts in tables.slip._cuts.items()}
        self.infos = [(k, v.reshape(-1, *v.shape[2:])) for k, v in block.infos.items()]
        self._starts, self._start_counts = _flat(block.starts), _flat(block.start_counts)
        self._most_starts = block.starts.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return ScalarTables, (self.block,)  # memoryviews cannot be pickled

    def start(self, row: int, uniform: float) -> int:
        return self._starts[row * self._most_starts + int(uniform * self._start_counts[row])]

    def all_starts(self, row: int) -> list[int]:
        first = row * self._most_starts
        return self._starts[first : first + self._start_counts[row]].tolist()

    def direction(self, position: int, action: int, uniform: float) -> int:
        """Where a canonical action really goes."""
        cuts = self.cuts.get(self.tiles[position])
        return action if cuts is None else (action - 1 + bisect_right(cuts[action], uniform)) & 3


def _flat(table: Array) -> Any:
    return table.reshape(-1).data
