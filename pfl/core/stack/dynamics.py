"""From layouts to tables. Each lake becomes one board per mode, and `next_mode` joins them up."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from pfl.core.model.grid import GOAL, Array, flat_places
from pfl.core.model.lakes import Lakes
from pfl.core.model.moves import Moves
from pfl.core.model.tables import Tables, plain_tables
from pfl.core.stack.answers import answer_of, event_chances_of
from pfl.core.stack.layer import Layer
from pfl.core.stack.stack import Stack

_DIRECTIONS = np.arange(4)[None, None]


def compile_tables(stack: Stack, lakes: Lakes, shared: bool = False) -> Tables:
    """With `shared`, also what becomes of a move that another agent blocks."""
    count, tiles = lakes.tiles.shape
    boards = _Boards(stack, lakes)
    tables, branches = boards.tables, bool(stack.eventful or stack.ends_moves)
    if not (stack.stateful or branches or stack.having("move_reward")):
        return tables

    moves = boards.moves(tables.next_state, tables.entered())
    if branches or shared:
        staying = np.broadcast_to(tables._own(), tables.next_state.shape)
        ways = [moves, boards.moves(staying, staying)] if shared else [moves]
        parts = zip(*map(boards.by_event, ways), strict=True)
        state, ends, pay, chance = (np.concatenate(part, axis=2) for part in parts)
        tables.event_state, tables.event_ends = state, ends
        tables.event_reward, tables.event_chance = pay, chance
        tables.next_state, tables.move_reward = (a[:, :, :4, 0].copy() for a in (state, pay))
    else:
        tables.next_state, _, tables.move_reward = boards.outcomes(moves, {})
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


def route_tables(stack: Stack, lakes: Lakes) -> Tables:
    """Tables for judging routes: without the modes that keep them, unless success needs those."""
    tables = compile_tables(stack.for_routes, lakes)
    if stack.for_routes is stack or np.array_equal(tables.success, tables.tiles == GOAL):
        return tables
    return compile_tables(stack, lakes)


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
    """A batch of lakes with one row per lake and mode, and their tables before they are joined."""

    def __init__(self, stack: Stack, lakes: Lakes) -> None:
        self._stack, self._now = stack, lakes
        self.mode = np.arange(len(lakes) * stack.modes) % stack.modes
        if stack.modes > 1:
            self._now = lakes._take(np.arange(len(lakes)).repeat(stack.modes))
        self._start = self._now
        for layer in stack.having("board_in_mode"):
            board = layer.board_in_mode(self._seen_by(layer))
            if not isinstance(board, Lakes) or board.tiles.shape != self._now.tiles.shape:
                raise TypeError(f"{layer.name}.board_in_mode must return the lakes")
            self._now = board
        self.tables, authors = plain_tables(self._now, stack.letters), stack.having("dynamics")
        for layer in authors:
            layer.dynamics(self._seen_by(layer), self.tables)
        self.tables._finish([layer.name for layer in authors])

    def moves(self, reached: Array, entered: Array) -> Moves:
        tiles = np.arange(reached.shape[1])[None, :, None]
        return Moves(self.mode, tiles, _DIRECTIONS, reached, entered=entered)

    def outcomes(self, moves: Moves, events: dict[str, int]) -> tuple[Array, Any, Array | None]:
        """(board, tile, direction) states, `move_ends` and pay, given each layer's event."""
        stack, (boards, tiles, _) = self._stack, moves.reached.shape

        def ask(layer: Layer, hook: str, **known: Any) -> Array:
            event = np.full((1, 1, 1), events.get(layer.name, 0))
            lakes, own = self._own_moves(layer, replace(moves, event=event, **known))
            return answer_of(layer, hook, lakes, own, moves.reached.shape)

        state, cut = moves.reached.astype(np.int32), np.zeros((1, 1, 1), bool)
        for layer in stack.stateful:
            state += ask(layer, "next_mode") * np.int32(stack.stride(layer) * tiles)
        for layer in stack.having("move_ends"):
            cut = cut | ask(layer, "move_ends")
        if not (payers := stack.having("move_reward")):
            return state, cut, None
        by_lake = state.reshape(boards // stack.modes, -1)
        ends = self.tables.terminal.take(flat_places(by_lake, stack.modes * tiles))
        ends, pay = ends.reshape(state.shape) | cut, np.zeros(state.shape)
        for layer in payers:
            pay += ask(layer, "move_reward", ends=ends)
        return state, cut, pay

    def by_event(self, moves: Moves) -> list[Array]:
        """`outcomes` and their chances, with a last axis for each combination of events."""
        layers, shape = self._stack.eventful, moves.reached.shape
        chances = {one.name: event_chances_of(one, *self._own_moves(one, moves)) for one in layers}
        columns = []
        for numbers in itertools.product(*(range(layer.event_count) for layer in layers)):
            events, chance = dict(zip(chances, numbers, strict=True)), np.ones(shape)
            for name, event in events.items():
                chance *= chances[name][..., event]
            state, cut, pay = self.outcomes(moves, events)
            pay = np.zeros(shape) if pay is None else pay
            columns.append((state, np.broadcast_to(cut, shape), pay, chance))
        return [np.stack(column, axis=-1) for column in zip(*columns, strict=True)]

    def _own_moves(self, layer: Layer, moves: Moves) -> tuple[Lakes, Moves]:
        lakes = self._seen_by(layer)
        return lakes, replace(moves, mode=lakes.mode[:, None, None])

    def _seen_by(self, layer: Layer) -> Lakes:
        if not self._stack.stateful and self._now is self._start:
            return self._now
        return replace(self._now, _mode=self._stack.mode_of(layer, self.mode), _start=self._start)
