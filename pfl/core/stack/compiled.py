"""A batch of finished lakes, with everything that playing them needs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pfl.core.model.grid import START, Array
from pfl.core.model.lake import Lake
from pfl.core.model.lakes import Lakes
from pfl.core.model.tables import Tables
from pfl.core.stack.dynamics import compile_tables, survey_of
from pfl.core.stack.stack import Stack


@dataclass(eq=False)
class CompiledLakes:
    stack: Stack
    tables: Tables
    placed: Array | None  # (lake, tile) letters, where modes repaint them
    data: dict[str, Array]  # (lake, ...), as drawn by the layers
    infos: dict[str, Array]  # (lake, state, ...)
    redrawn: Array  # (lake,) 0, or the attempt whose terrain replaced the first valid one
    start_counts: Array  # (lake,)
    starts: Array  # (lake, most starts of any lake), padded
    pays_only_ends: bool  # whether `tables.reward` is 0 wherever an episode goes on

    @classmethod
    def of(cls, stack: Stack, lakes: Lakes, redrawn: Array, shared: bool) -> CompiledLakes:
        tables = compile_tables(stack, lakes, shared)
        tables.survey = survey_of(stack, tables)
        infos = {
            name: _per_state(table, tables)
            for layer in stack.having("state_info")
            for name, table in layer.state_info(lakes, tables).items()
        }
        tables.landing = None
        lake, state = np.divmod(np.flatnonzero(lakes.tiles == START), lakes.tiles.shape[1])
        counts = np.bincount(lake, minlength=len(lakes))
        starts = np.zeros((len(lakes), counts.max()), np.intp)
        starts[np.arange(starts.shape[1]) < counts[:, None]] = state
        placed = lakes.tiles if stack.stateful or stack.having("board_in_mode") else None
        only_ends = not ((tables.reward != 0) & ~tables.terminal).any()
        data = dict(lakes.data)
        return cls(stack, tables, placed, data, infos, redrawn, counts, starts, only_ends)

    @classmethod
    def of_shared(cls, lake: Lake) -> CompiledLakes:
        """One finished lake, as a batch for agents to share."""
        return cls.of(*lake._as_placed(), np.array([int(lake.redrawn)]), shared=True)

    def __len__(self) -> int:
        return len(self.redrawn)

    def layouts(self, rows: Array) -> Lakes:
        """A copy of some lakes as they were placed."""
        tiles = self.tables.tiles if self.placed is None else self.placed
        data = {name: array.take(rows, axis=0) for name, array in self.data.items()}
        return Lakes(tiles.take(rows, axis=0), self.tables.shape, data)

    def lake(self, row: int) -> Lake:
        """A copy, so that it outlives the batch and any later `put`."""
        rows = np.array([row])
        return Lake(
            self.stack, self.layouts(rows), self.tables._take(rows), bool(self.redrawn[row])
        )

    def take(self, rows: Array) -> CompiledLakes:
        return replace(
            self,
            tables=self.tables._take(rows),
            placed=None if self.placed is None else self.placed.take(rows, axis=0),
            data={name: array.take(rows, axis=0) for name, array in self.data.items()},
            infos={name: array.take(rows, axis=0) for name, array in self.infos.items()},
            redrawn=self.redrawn[rows],
            start_counts=self.start_counts[rows],
            starts=self.starts[rows],
        )

    def put(self, rows: Array, source: CompiledLakes) -> None:
        """Overwrites `rows` with the lakes of `source`."""
        for mine, theirs in zip(self.arrays(), source.arrays(), strict=True):
            mine[rows] = theirs
        self.pays_only_ends &= source.pays_only_ends
        tables, boards = self.tables, len(self) * self.tables.modes
        tables.slip = tables.slip.with_boards(tables._boards(rows), boards, source.tables.slip)
        most = source.starts.shape[1]
        if most > self.starts.shape[1]:
            self.starts = np.pad(self.starts, ((0, 0), (0, most - self.starts.shape[1])))
        self.starts[rows, :most] = source.starts

    def arrays(self) -> list[Array]:
        named = (*self.tables.arrays().values(), *self.data.values(), *self.infos.values())
        placed = () if self.placed is None else (self.placed,)
        return [*named, *placed, self.redrawn, self.start_counts]


def _per_state(table: Array, tables: Tables) -> Array:
    """An info that is given per tile holds in every mode."""
    table = np.ascontiguousarray(table)
    if tables.modes > 1 and table.shape[1] * tables.modes == tables.tiles.shape[1]:
        return np.concatenate([table] * tables.modes, axis=1)
    return table
