"""The dynamics of a batch of lakes. Stepping, `P`, solvability and Q* all read these tables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np

from pfl.core.model.grid import GOAL, HOLE, START, TREE, Array, Shape, neighbours
from pfl.core.model.lakes import Lakes
from pfl.core.model.read_only import ReadOnlyDict, ReadOnlyList, refuse_edit
from pfl.core.model.slips import OUTCOME_DIRECTIONS, Slips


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
        slip: The chance of each direction, per tile letter and action.
        letters: Every letter of the stack.
        observation: None, or (lake, state): the index that the agent sees.
        action: None, or (lake, 4): the canonical meaning of each of the agent's actions.
        move_reward: None, or (lake, state, direction): what `move_reward` hooks add to `reward`.
        blocked_state: On a shared lake with state, `next_state` for a move that is blocked.
        blocked_reward: Likewise `move_reward`.
        survey: None, or (lake, state, ...): what the observing layer's `survey` hook worked out.
    """

    shape: Shape
    tiles: Array
    next_state: Array
    reward: Array
    terminal: Array
    slip: Slips
    letters: str
    observation: Array | None = None
    action: Array | None = None
    move_reward: Array | None = None
    blocked_state: Array | None = None
    blocked_reward: Array | None = None
    survey: Array | None = None

    @property
    def area(self) -> int:
        """The number of tiles."""
        return self.shape[0] * self.shape[1]

    @property
    def modes(self) -> int:
        return int(self.tiles.shape[1] // self.area)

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

    def pay(self) -> Array:
        """(lake, state, direction): all that a move in that direction is paid."""
        origins = np.arange(0, self.reward.size, self.reward.shape[1])[:, None, None]
        pay: Array = self.reward.take(origins + self.next_state)
        return pay if self.move_reward is None else pay + self.move_reward

    def redirect(self, arrival: Array) -> None:
        """Whoever enters a tile ends on `arrival[lake, tile]` instead. Bumps stay bumps."""
        offsets = np.arange(0, arrival.size, arrival.shape[1])[:, None, None]
        entered = self.next_state != self._own()
        self.next_state += (arrival.take(self.next_state + offsets) - self.next_state) * entered

    def block(self, mask: Array) -> None:
        """Makes the tiles of a (lake, state) mask as solid as trees."""
        offsets = np.arange(0, mask.size, mask.shape[1])[:, None, None]
        np.copyto(self.next_state, self._own(), where=mask.take(self.next_state + offsets))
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
    next_state += own
    goal = tiles == GOAL
    terminal = goal | (tiles == HOLE) | (tiles == TREE)
    reward = goal.astype(np.float64)
    return Tables(lakes.shape, tiles, next_state, reward, terminal, Slips(len(tiles)), letters)


Transitions = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


def transition_lists(tables: Tables) -> Transitions:
    """The first lake's tables as `P[state][action]`, a list of (prob, next, reward, terminated)."""
    letters, area = tables.tiles[0].tobytes().decode(), tables.area
    pay, terminal = tables.pay()[0].tolist(), tables.terminal[0].tolist()

    @cache
    def outcomes(letter: str, mode: int) -> list[list[tuple[float, int]]]:
        """Per action, the chances and directions."""
        listed, board = 3 if letter in tables.slip else 0, mode if tables.slip.varies else 0
        chances = tables.slip.per_lake(letter)[board].tolist()
        return [
            [(row[d], d) for outcome, d in enumerate(order) if outcome < listed or row[d] > 0]
            for row, order in zip(chances, OUTCOME_DIRECTIONS.tolist(), strict=True)
        ]

    def moves(state: int, ends: list[int]) -> Iterator[ReadOnlyList]:
        for move in outcomes(letters[state], state // area):
            if terminal[state]:
                yield ReadOnlyList([(1.0, state, 0.0, True)])
            else:
                yield ReadOnlyList(
                    [(p, ends[d], pay[state][d], terminal[ends[d]]) for p, d in move]
                )

    states = enumerate(tables.next_state[0].tolist())
    return ReadOnlyDict({s: ReadOnlyDict(enumerate(moves(s, ends))) for s, ends in states})
