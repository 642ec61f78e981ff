"""The dynamics of a batch of lakes. Stepping, `P`, solvability and Q* all read these tables."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from pfl.core.model.grid import GOAL, HOLE, START, TREE, Array, Shape, flat_places, neighbours
from pfl.core.model.lakes import Lakes
from pfl.core.model.read_only import refuse_edit
from pfl.core.model.slips import Slips

BLOCKED = 4  # on a shared lake, what to add to the direction of a move that another agent blocks


class Outcomes(NamedTuple):
    """What can come of a move from some places. Outcome `direction * events + event` is a column.

    Attributes:
        arrival: (place, outcome) in the flat tables.
        pay: (place, outcome) all that the move is paid.
        cut: (place, outcome) mask of the ends by `move_ends`, or None.
        event_chance: (place, direction, event), or None.
    """

    arrival: Array
    pay: Array
    cut: Array | None
    event_chance: Array | None

    def chances(self, by_direction: Array) -> Array:
        """(..., place, direction) chances -> (..., place, outcome) chances."""
        if self.event_chance is None:
            return by_direction
        by_event = by_direction[..., None] * self.event_chance
        return by_event.reshape(*by_direction.shape[:-1], self.pay.shape[1])

    def at_arrival(self, mask: Array) -> Array:
        """(place, outcome): a (lake, state) mask where each move lands, and False if it is cut."""
        found: Array = mask.take(self.arrival)
        return found if self.cut is None else found & ~self.cut


@dataclass(eq=False)
class Tables:
    """What a layer's `dynamics` hook changes, in place. All ids are canonical.

    That hook sees one row per lake and mode, so there a state is a tile. In finished tables, a
    row is a lake, and a state is `mode * tiles + tile`.

    Attributes:
        shape: The canvas, as (height, width).
        tiles: (lake, state) uint8 letters, read-only. They select the rows of `slip`.
        next_state: (lake, state, direction) int32: where a move in that direction ends.
        reward: (lake, state) float64, paid for ending a move there, bumps included.
        terminal: (lake, state) bool: arriving there ends the episode.
        success: (lake, state) bool: arriving there wins it. By default, the goals.
        slip: The chance of each direction, per tile letter and action.
        letters: Every letter of the stack.
        observation: None, or (lake, state): the index that the agent sees.
        action: None, or (lake, 4): the canonical meaning of each of the agent's actions.
        move_reward: None, or (lake, state, direction): what `move_reward` hooks add to `reward`.
        event_state: None, or (lake, state, direction, event): where each move ends. Stacks with
            events or `move_ends` have it, and so do shared lakes with modes or `move_reward`,
            with four more directions from `BLOCKED` on. It then replaces `next_state` and
            `move_reward`, which show event 0.
        event_chance, event_reward, event_ends: Likewise the event's chance, given the direction,
            what `move_reward` hooks add, and whether `move_ends` ends the episode.
        landing: None, or (lake, state): the tile that `redirect` sends on to. Only hooks see it.
        survey: None, or (lake, state, ...): what the observing layer's `survey` hook worked out.
    """

    shape: Shape
    tiles: Array
    next_state: Array
    reward: Array
    terminal: Array
    success: Array
    slip: Slips
    letters: str
    observation: Array | None = None
    action: Array | None = None
    move_reward: Array | None = None
    event_state: Any = None
    event_chance: Any = None
    event_reward: Any = None
    event_ends: Any = None
    landing: Array | None = None
    survey: Array | None = None

    @property
    def area(self) -> int:
        """The number of tiles."""
        return self.shape[0] * self.shape[1]

    @property
    def modes(self) -> int:
        return int(self.tiles.shape[1] // self.area)

    @property
    def events(self) -> int:
        """How many combinations of the layers' events there are."""
        return 1 if self.event_state is None else int(self.event_state.shape[3])

    @property
    def starts(self) -> Array:
        """(lake, state) mask of where episodes begin."""
        starts: Array = self.tiles == START
        starts[:, self.area :] = False
        return starts

    def chances(self, places: Array | None = None) -> Array:
        """(lake, state, action, direction) slip chances, or those of some flat (lake, state)."""
        if places is None:
            places = np.arange(self.tiles.size).reshape(self.tiles.shape)
        return self.slip.at(self.tiles.take(places), places // self.area)

    def outcomes(self, places: Array) -> Outcomes:
        """Of the moves from some flat (lake, state)."""
        origins = (places - places % self.tiles.shape[1])[:, None]

        def of(table: Array) -> Array:
            rows = table.reshape(-1, *table.shape[2:]).take(places, axis=0)
            return rows[:, :BLOCKED].reshape(len(places), 4 * self.events)

        if self.event_state is None:
            arrival = of(self.next_state) + origins
            pay = self.reward.take(arrival)
            if self.move_reward is not None:
                pay += of(self.move_reward)
            return Outcomes(arrival, pay, None, None)
        arrival = of(self.event_state) + origins
        pay = self.reward.take(arrival) + of(self.event_reward)
        chance = of(self.event_chance).reshape(len(places), 4, self.events)
        return Outcomes(arrival, pay, of(self.event_ends), chance)

    def entered(self) -> Array:
        """(lake, state, direction): the tile that a move goes into, before any `redirect`."""
        reached: Array = self.next_state % self.area if self.modes > 1 else self.next_state.copy()
        if self.landing is None:
            return reached
        ahead = neighbours(self.shape)
        sent_to = self.landing.reshape(-1, self.area).take(ahead, axis=1).reshape(reached.shape)
        return np.where(sent_to == reached, np.tile(ahead, (self.modes, 1)), reached)

    def bumps(self) -> Array:
        """(lake, state, direction) mask of the moves that go into no other tile."""
        return self.entered() == self._own() % self.area

    def redirect(self, arrival: Array) -> None:
        """Whoever enters a tile ends on `arrival[lake, tile]` instead. Bumps stay bumps."""
        offsets = np.arange(0, arrival.size, arrival.shape[1])[:, None, None]
        entered = self.next_state != self._own()
        self.next_state += (arrival.take(self.next_state + offsets) - self.next_state) * entered
        self.landing = (
            arrival if self.landing is None else arrival.take(self.landing + offsets[..., 0])
        )

    def block(self, mask: Array) -> None:
        """Makes the tiles of a (lake, state) mask as solid as trees."""
        lakes, states = np.flatnonzero(mask.any(axis=1)), mask.shape[1]
        blocked = mask[lakes].take(flat_places(self.next_state[lakes], states))
        row, move = np.divmod(np.flatnonzero(blocked), 4 * states)
        self.next_state[lakes[row], move // 4, move % 4] = move // 4
        self.terminal |= mask

    def by_agent_action(self, values: Array) -> Array:
        """(lake, state, canonical action) values, reordered as the agent's actions are."""
        if self.action is None:
            return values
        return np.take_along_axis(values, self.action[:, None, :], axis=2)

    def by_canonical_action(self, values: Array) -> Array:
        """The inverse of `by_agent_action`."""
        if self.action is None:
            return values
        return np.take_along_axis(values, np.argsort(self.action)[:, None, :], axis=2)

    def _own(self) -> Array:
        return np.arange(self.tiles.shape[1], dtype=np.int32)[:, None]

    def arrays(self) -> dict[str, Array]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def _take(self, rows: Array) -> Tables:
        taken = {name: array.take(rows, axis=0) for name, array in self.arrays().items()}
        slip = self.slip.take(self._boards(rows)) if self.slip.varies else self.slip
        parts: dict[str, Any] = vars(self) | taken | {"slip": slip}
        return Tables(**parts)

    def _boards(self, rows: Array) -> Array:
        return (rows[:, None] * self.modes + np.arange(self.modes)).ravel()

    def _finish(self, authors: list[str]) -> None:
        """Refuses tables that would make a step read outside its lake, and normalises dtypes."""
        blame = f"check the dynamics of {', '.join(authors)}"
        try:
            self.slip.finish()
        except ValueError as error:
            raise ValueError(f"{error}; {blame}") from None
        if not authors:
            return
        lakes, states = self.tiles.shape
        for name, dtype, shape, bound in (
            ("next_state", np.int32, (lakes, states, 4), states),
            ("reward", np.float64, (lakes, states), None),
            ("terminal", bool, (lakes, states), None),
            ("success", bool, (lakes, states), None),
            ("observation", np.int32, (lakes, states), states),
            ("action", np.int32, (lakes, 4), 4),
        ):
            if (table := getattr(self, name)) is None:
                continue
            table = np.ascontiguousarray(table, dtype)
            valid = table.view(np.uint32).max() < bound if bound else np.isfinite(table).all()
            if table.shape != shape or not valid:
                values = f"values from 0 to {bound - 1}" if bound else "finite values"
                raise ValueError(f"tables.{name} must have shape {shape} and {values}; {blame}")
            setattr(self, name, table)


class FinishedTables(Tables):
    """Those of a `Lake`."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            refuse_edit(f"tables.{name} of a finished lake", AttributeError)
        super().__setattr__(name, value)


def plain_tables(lakes: Lakes, letters: str) -> Tables:
    """The dynamics of the core's tiles. Any other letter behaves as plain ice."""
    tiles, ahead = lakes.tiles, neighbours(lakes.shape)
    own = np.arange(len(ahead), dtype=np.int32)[:, None]
    next_state = (tiles != TREE).take(ahead, axis=1) * (ahead - own)
    next_state += own.repeat(4, axis=1)  # broadcasting a short last axis is slow
    goal = tiles == GOAL
    terminal = goal | (tiles == HOLE) | (tiles == TREE)
    reward = goal.astype(np.float64)
    return Tables(
        lakes.shape, tiles, next_state, reward, terminal, goal, Slips(len(tiles)), letters
    )
