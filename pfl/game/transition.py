"""One step of many shared lakes: from the moves that agents would make alone to what happens."""

from dataclasses import replace
from typing import Any

import numpy as np

from pfl.core.model.grid import START, Array
from pfl.core.model.moves import Moves
from pfl.core.model.tables import BLOCKED
from pfl.core.play.luck import Luck
from pfl.core.play.state import EpisodeState, Move, after, aim, land
from pfl.core.stack.answers import answer_of
from pfl.core.stack.compiled import CompiledLakes
from pfl.game.collisions import TieBreak, blocked_agents
from pfl.game.rules import Rules


def joint_step(
    rules: Rules,
    lakes: CompiledLakes,
    rows: Array,
    now: EpisodeState,
    actions: Array,
    luck: Luck,
    tie_break: TieBreak,
) -> tuple[EpisodeState, Array]:
    """Pure: the episodes after the step, and what each (env, agent) receives.

    Each env plays `lakes[rows[env]]`. `luck` sees the playing agents only, in order.
    """
    tables, before, playing = lakes.tables, now.state, ~now.over
    shape, area = before.shape, tables.area
    # From here on, arrays have one entry per mover: in a large crowd, most have finished.
    movers = playing.ravel().nonzero()[0]
    envs, left = movers // shape[1], before.take(movers)
    origin = rows.take(envs) * tables.tiles.shape[1]
    places = origin + left

    def by_slot(values: Array, others: Array | None = None) -> Array:
        slots = np.zeros(shape, values.dtype) if others is None else others.copy()
        slots.reshape(-1)[movers] = values
        return slots

    direction, spare = aim(tables, places, actions.take(movers), luck)
    state = tables.next_state.take(4 * places + direction).astype(np.intp)
    blocked = np.zeros(len(movers), bool)
    if rules.blocking and shape[1] > 1:
        here, there = (left, state) if tables.modes == 1 else (left % area, state % area)
        roomy, first = _holds_many(lakes, origin, places, direction, state), envs * area
        blocked = blocked_agents(first + here, first + there, roomy, len(rows), area, tie_break)
    extra: Any = 0.0  # pay that is not the tile's
    if tables.event_state is None:
        state, cut = np.where(blocked, left, state), None
    else:
        state, extra, cut = land(tables, places, direction + BLOCKED * blocked, spare)
    states, direction = by_slot(state, before), by_slot(direction)
    if lakes.stack.stateful or lakes.stack.shares_rewards:
        (mode, tile), (alone, ended_on) = np.divmod(before, area), np.divmod(states, area)
        moves = Moves(mode, tile, direction, ended_on, alone=alone, playing=playing)
        mode, shared_pay = _together(lakes, rows, moves)
        states, extra = mode * area + ended_on, extra + shared_pay.take(movers)
        state = states.take(movers)

    arrival = origin + state
    earned, ends, wins = (t.take(arrival) for t in (tables.reward, tables.terminal, tables.success))
    if cut is not None:
        ends, wins = ends | cut, wins & ~cut
    if now.claimed is not None and wins.any():
        goals, claimed = envs[wins] * area + state[wins] % area, now.claimed.copy()
        earned[wins] = np.where(claimed.take(goals), 0.0, earned[wins] / np.bincount(goals)[goals])
        claimed.put(goals, True)
        now = now._replace(claimed=claimed)
    reward = rules.paid(by_slot(earned + extra), playing)
    if now.action is not None:
        actions = np.where(playing, actions, now.action)
    move = Move(direction, states, reward, by_slot(ends))
    stayed = now.trail is not None and by_slot(blocked)
    return after(tables, now, actions, move, by_slot(wins), stayed), reward


def _holds_many(
    lakes: CompiledLakes, origin: Array, places: Array, direction: Array, state: Array
) -> Array:
    """Whether each move is to a start, or surely to a terminal tile: any number fit there."""
    tables = lakes.tables
    stops = tables.terminal.take(origin + state)
    if tables.events > 1:
        moves = 2 * BLOCKED * places + direction
        states, chances = (
            table.reshape(-1, tables.events).take(moves, axis=0)
            for table in (tables.event_state, tables.event_chance)
        )
        stops = (tables.terminal.take(origin[:, None] + states) | (chances == 0)).all(axis=1)
    return stops | (tables.tiles.take(origin + state) == START)


def _together(lakes: CompiledLakes, rows: Array, moves: Moves) -> tuple[Array, Array]:
    """The stack's modes and the extra pay, by each layer's hooks for a shared lake."""
    stack, placed, shape = lakes.stack, lakes.layouts(rows), moves.tile.shape
    mode, pay = np.zeros(shape, np.intp), np.zeros(shape)
    for layer in stack.layers:
        pays = layer.implements("shared_reward")
        if pays or layer in stack.stateful:
            before, alone = stack.mode_of(layer, moves.mode), stack.mode_of(layer, moves.alone)
            own = replace(moves, mode=before, alone=alone)
            if layer in stack.stateful:
                mode += answer_of(layer, "shared_mode", placed, own, shape) * stack.stride(layer)
            if pays:
                pay += answer_of(layer, "shared_reward", placed, own, shape)
    return mode, pay
