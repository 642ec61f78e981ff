"""The dynamics of a batch of lakes. Stepping, `P`, solvability and Q* all read these tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pfl.core.grid import GOAL, HOLE, TREE, Array, Shape, neighbours
from pfl.core.lakes import Lakes

# (action, outcome) -> direction. A slip's outcomes are ordered a-1, a, a+1, as in FrozenLake-v1.
OUTCOME_DIRECTIONS = (np.arange(4)[:, None] + np.arange(-1, 3)) % 4


class Slips:
    """Per tile letter, an (action, direction) matrix of the chances of a move from that tile.

    Every letter starts with the identity. `slip["M"]` can be assigned or changed in place.
    """

    def __init__(self) -> None:
        self._matrices: dict[str, Array] = {}

    def __getitem__(self, letter: str) -> Array:
        return self._matrices.setdefault(letter, np.eye(4))

    def __setitem__(self, letter: str, matrix: ArrayLike) -> None:
        self[letter][...] = matrix

    def __contains__(self, letter: str) -> bool:
        """Whether a layer has made this letter slippery, be it with chance 0."""
        return letter in self._matrices

    @property
    def is_random(self) -> bool:
        """Whether any move can go another way than intended."""
        return bool(self._cuts)

    @cached_property
    def by_code(self) -> Array:
        """(tile code, action, direction) chances. Read it only once the hooks have run."""
        chances = np.tile(np.eye(4), (128, 1, 1))
        for letter, matrix in self._matrices.items():
            if not (matrix.min() >= 0 and np.abs(matrix.sum(axis=1) - 1).max() < 1e-9):
                raise ValueError(
                    f"each row of slip[{letter!r}] must hold probabilities that sum to 1, "
                    f"got {matrix.tolist()}"
                )
            chances[ord(letter)] = matrix
        return chances

    @cached_property
    def _cuts(self) -> dict[int, Array]:
        """Per slippery tile code, (action, 3): the outcome is how many cuts a uniform reaches."""
        cuts = {}
        for code in map(ord, self._matrices):
            chances = np.take_along_axis(self.by_code[code], OUTCOME_DIRECTIONS, axis=1)
            if not (chances[:, 1] == 1).all():
                remaining = np.cumsum(chances[:, ::-1], axis=1)[:, 2::-1]
                # Rounding must never select an outcome that has no chance.
                cuts[code] = np.where(remaining > 0, np.cumsum(chances, axis=1)[:, :3], 2.0)
        return cuts


@dataclass(eq=False)
class Tables:
    """What a layer's `dynamics` hook changes, in place. All ids are canonical.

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
        return replace(self, **taken)  # type: ignore[arg-type]

    def _check(self, culprits: Iterable[str]) -> None:
        """Refuses tables that would make a step read outside its lake, and normalises dtypes."""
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
                raise ValueError(
                    f"tables.{name} must have shape {shape} and {values}; "
                    f"check the dynamics of {', '.join(culprits)}"
                )
            setattr(self, name, table)
        self.slip.by_code  # noqa: B018  (validates)


def plain_tables(lakes: Lakes, letters: str) -> Tables:
    """The dynamics of the core's tiles. Any other letter behaves as plain ice."""
    tiles, ahead = lakes.tiles, neighbours(lakes.shape)
    own = np.arange(len(ahead), dtype=np.int32)[:, None]
    next_state = (tiles != TREE).take(ahead, axis=1) * (ahead - own)
    next_state += own
    goal = tiles == GOAL
    terminal = goal | (tiles == HOLE) | (tiles == TREE)
    reward = goal.astype(np.float64)
    return Tables(lakes.shape, tiles, next_state, reward, terminal, Slips(), letters)


Transitions = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


def transition_lists(tables: Tables) -> Transitions:
    """The first lake's tables as `P[state][action]`, a list of (prob, next, reward, terminated)."""
    letters = tables.tiles[0].tobytes().decode()
    reward, terminal = tables.reward[0].tolist(), tables.terminal[0].tolist()

    def outcomes(letter: str, action: int) -> list[tuple[float, int]]:
        chances = tables.slip.by_code[ord(letter), action].tolist()
        listed = 3 if letter in tables.slip else 0
        return [
            (chances[direction], direction)
            for outcome, direction in enumerate(OUTCOME_DIRECTIONS[action].tolist())
            if outcome < listed or chances[direction] > 0
        ]

    moves = {letter: [outcomes(letter, action) for action in range(4)] for letter in set(letters)}
    return {
        state: {
            action: [(1.0, state, 0.0, True)]
            if terminal[state]
            else [(p, ends[d], reward[ends[d]], terminal[ends[d]]) for p, d in move]
            for action, move in enumerate(moves[letters[state]])
        }
        for state, ends in enumerate(tables.next_state[0].tolist())
    }
