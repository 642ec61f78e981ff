"""One finished lake."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn, Protocol

import numpy as np

from pfl.core.model.blueprint import copier, neutral_entries
from pfl.core.model.grid import GOAL, HIDDEN, Array, Shape, frozen
from pfl.core.model.lakes import Lakes, painted
from pfl.core.model.scene import Look, Scene, as_rows
from pfl.core.model.tables import FinishedTables, Tables
from pfl.core.model.transitions import Transitions, transition_lists


class Describer(Protocol):
    """What a lake asks of the stack that made it."""

    layers: tuple[Any, ...]
    looks: dict[str, Look]

    @property
    def pays(self) -> dict[str, tuple[float, float]]: ...


class Lake:
    """An immutable lake. Two are equal when their blueprints are.

    Attributes:
        shape: The canvas, as (height, width).
        redrawn: Whether a layer found no valid placement on the first terrain, so that the same
            lake number has a different terrain without that layer.
        tables: Its dynamics, read-only, as a batch of one.
    """

    shape: Shape
    redrawn: bool
    tables: Tables
    _lakes: Lakes
    _stack: Describer

    def __init__(self, stack: Describer, lakes: Lakes, tables: Tables, redrawn: bool) -> None:
        for array in (*tables.arrays().values(), *lakes.data.values()):
            frozen(array)
        tables = FinishedTables(**{f.name: getattr(tables, f.name) for f in fields(tables)})
        vars(self).update(
            shape=lakes.shape, redrawn=redrawn, tables=tables, _lakes=lakes, _stack=stack
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Lake is immutable: cannot set {name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Lake, (self._stack, self._lakes, self.tables, self.redrawn)  # to freeze the copy too

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lake) and self.blueprint() == other.blueprint()

    def __hash__(self) -> int:
        return hash(self.board)

    def __repr__(self) -> str:
        return f"Lake({list(self.board)})"

    @cached_property
    def board(self) -> tuple[str, ...]:
        """The rows of letters, at the start."""
        return as_rows(self._lakes.tiles, self.shape[1])

    @cached_property
    def desc(self) -> Array:
        """The board as a (row, col) array of bytes, as in `FrozenLake-v1`."""
        return frozen(self._lakes.tiles.view("S1").reshape(self.shape))

    @cached_property
    def P(self) -> Transitions:
        """`P[state][action]`: a list of (prob, next_state, reward, terminated)."""
        return transition_lists(self.tables)

    @property
    def data(self) -> Mapping[str, Array]:
        """What layers drew with this lake, by name."""
        return MappingProxyType({name: array[0] for name, array in self._lakes.data.items()})

    def states(self, letters: str) -> list[int]:
        """The tiles that hold any of `letters` at the start, in order."""
        return np.flatnonzero(self._lakes.where(letters)).tolist()

    def blueprint(self) -> dict[str, Any]:
        """A fresh, JSON-ready description that rebuilds this lake as `fixed_map`."""
        return self._copy_blueprint()

    def rules(self) -> list[str]:
        """Sentences for the rules that the layers put in force here."""
        return [text for layer in self._stack.layers if (text := layer.describe(self))]

    def scene(
        self, agents: tuple[tuple[int, int | None], ...] = (), hidden: Array | None = None
    ) -> Scene:
        """The lake with `agents` (state, last action) on it and a (tile,) mask `hidden`.

        The board is that of the first agent's mode.
        """
        area = self.tables.area
        first = agents[0][0] // area * area if agents else 0
        tiles = self.tables.tiles[0, first : first + area]
        if len(tiles) < self.tables.tiles.shape[1]:
            agents = tuple((state % area, action) for state, action in agents)
        if hidden is not None:
            tiles = painted(tiles, hidden, HIDDEN)
        return Scene(self.shape, tiles, agents, *self._decorations)

    def _as_placed(self) -> tuple[Any, Lakes]:
        return self._stack, self._lakes

    # What an env answers under the same names, single or in a batch.

    def initial_state_distrib(self) -> Array:
        starts = self.tables.starts[0]
        return frozen(starts / starts.sum())

    def reward_range(self) -> tuple[float, float]:
        tables = self.tables
        table = tables.reward
        if tables.move_reward is not None or tables.event_state is not None:
            table = tables.outcomes(np.flatnonzero(~tables.terminal)).pay
        declared = [bound for bounds in self._stack.pays.values() for bound in bounds]
        paid = [0.0, *declared, table.min(), table.max()]
        return float(min(paid)), float(max(paid))

    @cached_property
    def _decorations(self) -> tuple[Any, ...]:
        labels = {s: text for layer in self._stack.layers for s, text in layer.labels(self).items()}
        goals = np.flatnonzero(self._lakes.tiles[0] == GOAL)
        values = dict(zip(goals.tolist(), self.tables.reward[0, goals].tolist(), strict=True))
        bounds = [*self._stack.pays["G"], *values.values()]
        return labels, values, (min(bounds), max(bounds)), self._stack.looks

    @cached_property
    def _copy_blueprint(self) -> Callable[[], dict[str, Any]]:
        blueprint = {"board": list(self.board), **neutral_entries(self._lakes)}
        for layer in self._stack.layers:
            blueprint.update(layer.save(self))
        return copier(blueprint)
