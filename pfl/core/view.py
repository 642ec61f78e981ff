"""Agents on their lakes: what the `hide` and `observe` hooks read."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pfl.core.grid import GOAL, Array, Shape
from pfl.core.tables import Tables

# A trail holds one of these per tile, or 0 where the agent has never been.
TOUCHED, STOOD = 1, 3


@dataclass(eq=False)
class View:
    """A batch of agents, each on a lake. Every array has one row per agent; do not change them.

    Attributes:
        state: (agent,) canonical positions: tiles, whatever the mode.
        mode: (agent,) the stack's mode. The boards here are as that mode has them.
        others: On a shared lake, (agent, tile): whether another agent is there. Else None.
        hidden: (agent, tile) mask of what layers hide. Filled in only for an `observe` hook
            whose layer sets `reads_hidden`, and None when no layer hides anything.
        letters: Every letter of the stack. Filled in for `observe`.
    """

    _tables: Tables
    _rows: Array
    state: Array
    _trail: Array | None = None
    _unclaimed: Array | None = None  # (tile,) mask, False at goals that have been claimed
    others: Array | None = None
    hidden: Array | None = None
    letters: str = ""
    mode: Array = field(init=False)

    def __post_init__(self) -> None:
        modes, self._area = self._tables.modes, self._tables.area
        if modes == 1:
            self.mode, self._boards = np.zeros(len(self.state), np.intp), self._rows
        else:
            self.mode, self.state = np.divmod(self.state, self._area)
            self._boards = self._rows * modes + self.mode

    @property
    def shape(self) -> Shape:
        """The canvas, as (height, width)."""
        return self._tables.shape

    @cached_property
    def tiles(self) -> Array:
        """(agent, tile) uint8 letters."""
        return self._per_agent(self._tables.tiles)

    @cached_property
    def goals(self) -> Array:
        """(agent, tile) mask of the goals that nobody has claimed."""
        goals: Array = self.tiles == GOAL
        return goals if self._unclaimed is None else goals & self._unclaimed

    @cached_property
    def goal_values(self) -> Array:
        """(agent, tile): what each unclaimed goal pays, and 0 elsewhere."""
        return np.where(self.goals, self._per_agent(self._tables.reward), 0.0)

    @property
    def stood(self) -> Array:
        """(agent, tile) mask of the tiles that the agent has stood on."""
        return self._known_trail() == STOOD

    @property
    def touched(self) -> Array:
        """(agent, tile) mask of the tiles it has stood on, bumped, or entered to be warped."""
        return self._known_trail() != 0

    def _per_agent(self, table: Array) -> Array:
        return table.reshape(-1, self._area).take(self._boards, axis=0)

    def _known_trail(self) -> Array:
        if self._trail is None:
            raise ValueError("no trail is kept: that takes a `hide` hook, and `reads_hidden`")
        return self._trail
