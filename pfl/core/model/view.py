"""Agents on their lakes: what the `hide`, `observe` and `features` hooks read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_WINDOW_RADIUS
from pfl.core.model.grid import GOAL, TREE, Array, Shape, headcount
from pfl.core.model.lakes import painted
from pfl.core.model.scene import Look
from pfl.core.model.tables import Tables
from pfl.core.model.windows import can_list_cells, cells_around, windows

# A trail holds one of these per tile, or 0 where the agent has never been.
TOUCHED, STOOD = 1, 3
_BEYOND = np.array([TREE], np.uint8)


class NoTrail(ValueError):
    """A hook asked where the agent has been, and that is not known."""


@dataclass(eq=False)
class Company:
    """Everyone on some shared lakes, and which of them are looking."""

    tiles: Array  # (env, agent)
    playing: Array  # (env, agent)
    claimed: Array | None  # (env, tile) mask of the goals that have been used up
    envs: Array  # (viewer,)
    agents: Array  # (viewer,)

    def occupied(self, area: int) -> Array:
        """(env, tile) mask of where a playing agent is."""
        occupied = np.zeros((len(self.tiles), area), bool)
        occupied.reshape(-1)[self._places(area)[self.playing]] = True
        return occupied

    def joined(self, area: int) -> Array:
        """(viewer,) whether another playing agent is on each one's own tile."""
        places = self._places(area)
        players = headcount(places[self.playing], len(places) * area)
        viewers = self.envs * places.shape[1] + self.agents
        return players.take(places.take(viewers)) > self.playing.take(viewers)

    def _places(self, area: int) -> Array:
        return self.tiles + np.arange(0, len(self.tiles) * area, area)[:, None]


@dataclass(eq=False)
class View:
    """A batch of agents, each on a lake. Every array has one row per agent; do not change them.

    Attributes:
        state: (agent,) canonical positions: tiles, whatever the mode.
        mode: (agent,) the stack's mode. The boards here are as that mode has them.
        hidden: (agent, tile) mask of what layers hide. Filled in only for an `observe` hook
            whose layer sets `reads_hidden`, and None when no layer hides anything.
        letters: Every letter of the stack. Filled in for `observe`.
        looks: Likewise the looks that layers supply, by letter.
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
    looks: Mapping[str, Look] = field(default_factory=dict)
    mode: Array = field(init=False)
    _digit = 1, 1  # the stride and the count of the asking layer's mode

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
    def own_mode(self) -> Array:
        """(agent,) the mode of the layer whose hook is running."""
        stride, count = self._digit
        return self.mode // stride % count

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
        others = company.occupied(self._area).take(company.envs, axis=0)
        others[np.arange(len(others)), self.state] = company.joined(self._area)
        return others

    @cached_property
    def claimed(self) -> Array | None:
        """(agent, tile) mask of the goals that have been used up, or None if none has."""
        company = self._company
        if company is None or company.claimed is None or not company.claimed.any():
            return None
        return company.claimed.take(company.envs, axis=0)

    @cached_property
    def tiles(self) -> Array:
        """(agent, tile) uint8 letters."""
        return self._per_agent(self._tables.tiles)

    @cached_property
    def goals(self) -> Array:
        """(agent, tile) mask of the goals that nobody has claimed."""
        goals: Array = self.tiles == GOAL
        return goals if self.claimed is None else goals & ~self.claimed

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

    @property
    def survey(self) -> Array | None:
        """(agent, ...) what the observing layer's `survey` hook gave for each one's tile."""
        if (table := self._tables.survey) is None:
            return None
        places = self._boards * self._area + self.state
        return table.reshape(-1, *table.shape[2:]).take(places, axis=0)

    def window(
        self, radius: int, of: str = "tiles", others: int | None = None, claimed: int | None = None
    ) -> Any:
        """A new (agent, row, col) array: the square within `radius` of each agent.

        `of` names what to cut it from: `tiles`, `goals`, `others` or `hidden`. Off the canvas,
        tiles are `T` and masks are False. It is None where that attribute is None. Unlike reading
        the attribute, it copies no board per agent. Among `tiles`, `others` is a code to show
        where another playing agent is, away from the centre, and `claimed` one for a used goal.
        """
        radius = checks.integer("radius", radius, 0, MAX_WINDOW_RADIUS)
        company = self._company

        def cut(boards: Array, rows: Array, fill: int = 0) -> Array:
            return windows(boards, self.shape, rows, self.state, radius, fill)

        if checks.choice("of", of, ("tiles", "goals", "others", "hidden")) == "tiles":
            if company is None or (others is None and claimed is None):
                return cut(self._tables.tiles, self._boards, TREE)
            one_board = len(company.tiles) == 1 and self._tables.modes == 1 and len(self.state)
            if one_board and can_list_cells(self.shape, radius):
                return self._window_on_one_board(radius, company, others, claimed)
            return self._crowded_window(radius, company, others, claimed)
        if others is not None or claimed is not None:
            raise ValueError(f"others and claimed are shown among tiles, and not on {of}")
        if of == "hidden":
            return None if self.hidden is None else cut(self.hidden, np.arange(len(self.state)))
        if of == "goals":
            goals = cut(self._tables.tiles, self._boards) == GOAL
            if company is not None and company.claimed is not None:
                goals &= ~cut(company.claimed, company.envs)
            return goals
        if company is None:
            return None
        company_seen = cut(company.occupied(self._area), company.envs)
        company_seen[:, radius, radius] = company.joined(self._area)
        return company_seen

    def _window_on_one_board(
        self, radius: int, company: Company, others: int | None, claimed: int | None
    ) -> Array:
        """`_crowded_window` in a quarter of the NumPy calls, which are all that one lake costs."""
        board = np.concatenate((self._tables.tiles[self._rows.item(0)], _BEYOND))
        if claimed is not None and company.claimed is not None:
            board[:-1][company.claimed[0]] = claimed
        underfoot = board[self.state]
        if others is not None:
            board[company.tiles[company.playing]] = others
        cells: Array = board.take(cells_around(self.shape, radius).take(self.state, axis=0))
        cells[:, radius, radius] = underfoot
        return cells

    def _crowded_window(
        self, radius: int, company: Company, others: int | None, claimed: int | None
    ) -> Array:
        """Paints each lake once where its agents are in one mode, and else each agent's board."""
        rows, envs = company.envs, np.arange(len(company.tiles))
        boards = np.zeros_like(envs)
        boards[rows] = self._boards
        if self._tables.modes > 1 and (boards.take(rows) != self._boards).any():
            rows, envs, boards = np.arange(len(rows)), rows, self._boards
        tiles = self._tables.tiles.reshape(-1, self._area).take(boards, axis=0)
        if claimed is not None and company.claimed is not None:
            tiles = painted(tiles, company.claimed.take(envs, axis=0), claimed)
        underfoot = tiles.take(rows * self._area + self.state)
        if others is not None:
            tiles = painted(tiles, company.occupied(self._area).take(envs, axis=0), others)
        cells = windows(tiles, self.shape, rows, self.state, radius, TREE)
        cells[:, radius, radius] = underfoot
        return cells

    def _per_agent(self, table: Array) -> Array:
        return table.reshape(-1, self._area).take(self._boards, axis=0)

    def _known_trail(self) -> Array:
        if self._trail is None:
            raise NoTrail("no trail is kept: that takes a `hide` hook, and `reads_hidden`")
        return self._trail
