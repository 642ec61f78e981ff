"""From layouts to tables. Each lake becomes one board per mode, and `next_mode` joins them up."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from pfl.core.model import slips
from pfl.core.model.grid import Array
from pfl.core.model.lakes import Lakes
from pfl.core.model.moves import Moves
from pfl.core.model.tables import Tables, plain_tables
from pfl.core.stack.layer import Layer
from pfl.core.stack.stack import Stack


def compile_tables(stack: Stack, lakes: Lakes, shared: bool = False) -> Tables:
    """With `shared`, also what becomes of a move that another agent blocks."""
    count, tiles = lakes.tiles.shape
    boards = _Boards(stack, lakes)
    tables = boards.tables()
    if not (stack.stateful or stack.having("move_reward")):
        return tables

    if shared:
        staying = np.broadcast_to(tables._own(), tables.next_state.shape)
        tables.blocked_state, tables.blocked_reward = boards.outcomes(staying, tables.terminal)
    tables.next_state, tables.move_reward = boards.outcomes(tables.next_state, tables.terminal)
    if tables.observation is not None:
        tables.observation = tables.observation + (boards.mode * tiles).astype(np.int32)[:, None]
    actions, tables.action = tables.action, None
    if actions is not None and (actions != actions[:: stack.modes].repeat(stack.modes, 0)).any():
        names = ", ".join(layer.name for layer in stack.stateful)
        raise ValueError(f"tables.action cannot depend on the mode of {names}; use slips for that")
    joined: dict[str, Any] = {
        name: array.reshape(count, -1, *array.shape[2:]) for name, array in tables.arrays().items()
    }
    actions = None if actions is None else actions[:: stack.modes].copy()
    return replace(tables, **joined, action=actions)


def survey_of(stack: Stack, tables: Tables) -> Array | None:
    """What the observing layer works out from each board, as (lake, state, ...)."""
    if (layer := stack.observer) is None:
        return None
    boards = Lakes(tables.tiles.reshape(-1, tables.area), tables.shape)
    if (survey := layer.survey(boards)) is None:
        return None
    if survey.shape[:2] != boards.tiles.shape:
        raise ValueError(
            f"{layer.name}.survey must give an array that starts with the axes (lake, tile), "
            f"here {boards.tiles.shape}; got the shape {survey.shape}"
        )
    return np.array(survey, order="C").reshape(*tables.tiles.shape, *survey.shape[2:])


class _Boards:
    """A batch of lakes with one row per lake and mode."""

    def __init__(self, stack: Stack, lakes: Lakes) -> None:
        self._stack, self.now = stack, lakes
        self.mode = np.arange(len(lakes) * stack.modes) % stack.modes
        if stack.modes > 1:
            self.now = lakes._take(np.arange(len(lakes)).repeat(stack.modes))
        self.start = self.now
        for layer in stack.having("board_in_mode"):
            board = layer.board_in_mode(self.seen_by(layer))
            if not isinstance(board, Lakes) or board.tiles.shape != self.now.tiles.shape:
                raise TypeError(f"{layer.name}.board_in_mode must return the lakes")
            self.now = board

    def seen_by(self, layer: Layer) -> Lakes:
        if not self._stack.stateful and self.now is self.start:
            return self.now
        return replace(self.now, _mode=self._stack.mode_of(layer, self.mode), _start=self.start)

    def tables(self) -> Tables:
        """A row for each board. A hook that wants one slip matrix gets one board at a time."""
        try:
            return self._with_dynamics()
        except slips.SlipsVary:
            parts = [self._only(np.array([row]))._with_dynamics() for row in range(len(self.now))]
        arrays = [part.arrays() for part in parts]
        whole: dict[str, Any] = {k: np.concatenate([one[k] for one in arrays]) for k in arrays[0]}
        return replace(parts[0], **whole, slip=slips.joined([part.slip for part in parts]))

    def _with_dynamics(self) -> Tables:
        tables = plain_tables(self.now, self._stack.letters)
        authors = self._stack.having("dynamics")
        for layer in authors:
            layer.dynamics(self.seen_by(layer), tables)
        tables._finish([layer.name for layer in authors])
        return tables

    def _only(self, rows: Array) -> "_Boards":
        part = copy.copy(self)
        part.now, part.start = self.now._take(rows), self.start._take(rows)
        part.mode = self.mode[rows]
        return part

    def outcomes(self, reached: Array, terminal: Array) -> tuple[Array, Array | None]:
        """For (board, tile, direction) tiles `reached`: the states, and the pay for the moves."""
        stack, tiles = self._stack, reached.shape[1]
        moves = Moves(self.mode, np.arange(tiles)[None, :, None], np.arange(4)[None, None], reached)

        def ask(layer: Layer, hook: str, **known: Array) -> Array:
            lakes = self.seen_by(layer)
            own = replace(moves, mode=lakes.mode[:, None, None], **known)
            return answer_of(layer, hook, lakes, own, reached.shape)

        state = reached.astype(np.int32)
        for layer in stack.stateful:
            state += ask(layer, "next_mode") * np.int32(stack.stride(layer) * tiles)
        if not (payers := stack.having("move_reward")):
            return state, None
        ends = terminal.take(((np.arange(len(state)) - self.mode) * tiles)[:, None, None] + state)
        pay = np.zeros(state.shape)
        for layer in payers:
            pay += ask(layer, "move_reward", ends=ends)
        return state, pay


def answer_of(layer: Layer, hook: str, lakes: Lakes, moves: Moves, shape: tuple[int, ...]) -> Array:
    """What a hook makes of some moves, checked: modes or rewards, which broadcast to `shape`."""
    answer = np.asarray(getattr(layer, hook)(lakes, moves))
    if answer.ndim not in (0, len(shape)) or any(
        size not in (1, full) for size, full in zip(answer.shape, shape, strict=False)
    ):
        raise ValueError(
            f"{layer.name}.{hook} must give one value, or an array with the axes of `moves` that "
            f"broadcasts to {shape}; got the shape {answer.shape}"
        )
    if hook.endswith("reward"):
        if answer.dtype.kind not in "biuf" or not np.isfinite(answer).all():
            raise ValueError(f"{layer.name}.{hook} must give finite numbers")
        return answer
    if answer.dtype.kind not in "biu":
        raise ValueError(f"{layer.name}.{hook} must give integers, got {answer.dtype}")
    for mode in (answer.min(), answer.max()):
        if not 0 <= mode < layer.mode_count:
            raise ValueError(
                f"{layer.name}.{hook} gave the mode {int(mode)}, which is out of range: "
                f"mode_count={layer.mode_count} allows 0 to {layer.mode_count - 1}"
            )
    return answer.astype(np.int32, copy=False)
