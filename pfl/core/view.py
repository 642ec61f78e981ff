"""Agents on their lakes: what the `hide`, `observe` and `features` hooks read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pfl.core.grid import GOAL, Array, Shape
from pfl.core.tables import Tables

# A trail holds one of these per tile, or 0 where the agent has never been.
TOUCHED, STOOD = 1, 3


@dataclass(eq=False)
class Company:
    """Everyone on some shared lakes, and which of them are looking."""

    tiles: Array  # (env, agent)
    playing: Array  # (env, agent)
    claimed: Array | None  # (env, tile) mask of the goals that have been used up
    envs: Array  # (viewer,)
    agents: Array  # (viewer,)

    def occupants(self, area: int) -> Array:
        """(env, tile): how many playing agents are there."""
        places = self.tiles + np.arange(0, len(self.tiles) * area, area)[:, None]
        return np.bincount(places[self.playing], minlength=len(places) * area).reshape(-1, area)


@dataclass(eq=False)
class View:
    """A batch of agents, each on a lake. Every array has one row per agent; do not change them.

    Attributes:
        state: (agent,) canonical positions: tiles, whatever the mode.
        mode: (agent,) the stack's mode. The boards here are as that mode has them.
        hidden: (agent, tile) mask of what layers hide. Filled in only for an `observe` hook
            whose layer sets `reads_hidden`, and None when no layer hides anything.
        letters: Every letter of the stack. Filled in for `observe`.
        last_action: (agent,) what each last chose, in its own terms, or -1 after a reset. Filled
            in only for a layer that sets `reads_last_step`.
        last_reward: (agent,) likewise what it received, or 0.
    """

    _tables: Tables
    _rows: Array
    state: Array
    _trail: Array | None = None
    _company: Company | None = None
    hidden: Array | None = None
    letters: str = ""
    last_action: Any = None
    last_reward: Any = None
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

    @property
    def index(self) -> Array:
        """(agent,) the index observation: the state, after any permutation."""
        if self._tables.observation is None:
            return self.mode * self._area + self.state
        return self._tables.observation.take(self._boards * self._area + self.state)

    @property
    def agent(self) -> Array | None:
        """On a shared lake, (agent,) each one's number there. Else None."""
        return None if self._company is None else self._company.agents

    @property
    def agent_count(self) -> int:
        """How many agents each lake has."""
        return 1 if self._company is None else int(self._company.tiles.shape[1])

    @cached_property
    def others(self) -> Array | None:
        """On a shared lake, (agent, tile): whether another playing agent is there. Else None."""
        if (company := self._company) is None:
            return None
        occupants = company.occupants(self._area)
        others: Array = (occupants > 0)[company.envs]
        own = company.playing[company.envs, company.agents]
        others[np.arange(len(own)), self.state] = occupants[company.envs, self.state] > own
        return others

    @cached_property
    def tiles(self) -> Array:
        """(agent, tile) uint8 letters."""
        return self._per_agent(self._tables.tiles)

    @cached_property
    def goals(self) -> Array:
        """(agent, tile) mask of the goals that nobody has claimed."""
        goals: Array = self.tiles == GOAL
        if self._company is not None and self._company.claimed is not None:
            goals &= ~self._company.claimed[self._company.envs]
        return goals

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
