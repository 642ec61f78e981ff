"""One step of many shared lakes: from the moves that agents would make alone to what happens."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pfl.core.model.grid import GOAL, START, Array
from pfl.core.model.moves import Moves
from pfl.core.play.step import Luck, step
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.stack.dynamics import answer_of
from pfl.game.collisions import TieBreak, blocked_agents
from pfl.game.rules import Rules


class Game(NamedTuple):
    """All that the next step depends on."""

    state: Array  # (env, agent)
    playing: Array  # (env, agent)
    claimed: Array | None  # (env, tile) mask of the used goals, where goals are consumed


class Outcome(NamedTuple):
    """(env, agent) arrays. The action and direction of an agent that had finished are 0."""

    action: Array  # canonical
    direction: Array  # after any slip
    blocked: Array
    state: Array
    reward: Array  # received, after the payoff rule
    ends: Array  # whether this step finished the agent
    wins: Array  # likewise, on a goal. Under `Rules.consuming`, that claims it.


def joint_step(
    rules: Rules,
    lakes: CompiledLakes,
    rows: Array,
    game: Game,
    actions: Array,
    luck: Luck,
    tie_break: TieBreak,
) -> Outcome:
    """Pure. Each env plays `lakes[rows[env]]`. `luck` sees the playing agents only, in order."""
    tables, (before, playing, claimed) = lakes.tables, game
    shape, area = before.shape, tables.area
    # From here on, arrays have one entry per mover: in a large crowd, most have finished.
    movers = playing.ravel().nonzero()[0]
    envs, left = movers // shape[1], before.take(movers)
    origin = rows.take(envs) * tables.tiles.shape[1]

    def by_slot(values: Array, others: Array | None = None) -> Array:
        slots = np.zeros(shape, values.dtype) if others is None else others.copy()
        slots.reshape(-1)[movers] = values
        return slots

    action, direction, state, _, stops = step(tables, origin, left, actions.take(movers), luck)
    tile, reached = (left, state) if tables.modes == 1 else (left % area, state % area)
    blocked = np.zeros(len(movers), bool)
    if rules.blocking and shape[1] > 1:
        roomy, first = stops | (tables.tiles.take(origin + state) == START), envs * area
        blocked = blocked_agents(first + tile, first + reached, roomy, len(rows), area, tie_break)
    extra: Array | float = 0.0  # pay that is not the tile's
    if tables.blocked_state is None:
        state = reached = np.where(blocked, left, state)
    else:
        move = 4 * (origin + left) + direction
        state = np.where(blocked, tables.blocked_state.take(move), state)
        reached = state % area
        if tables.move_reward is not None and tables.blocked_reward is not None:
            extra = np.where(
                blocked, tables.blocked_reward.take(move), tables.move_reward.take(move)
            )
    after, direction = by_slot(state, before), by_slot(direction)
    if lakes.stack.stateful or lakes.stack.shares_rewards:
        (mode, tile), (alone, ended_on) = np.divmod(before, area), np.divmod(after, area)
        moves = Moves(mode, tile, direction, ended_on, alone=alone, playing=playing)
        mode, shared_pay = _together(lakes, rows, moves)
        after, extra = mode * area + ended_on, extra + shared_pay.take(movers)
        state = after.take(movers)

    arrival = origin + state
    earned, ends = tables.reward.take(arrival), tables.terminal.take(arrival)
    wins = tables.tiles.take(arrival) == GOAL
    if claimed is not None and wins.any():
        goals = envs[wins] * area + reached[wins]
        earned[wins] = np.where(claimed.take(goals), 0.0, earned[wins] / np.bincount(goals)[goals])
    reward = rules.paid(by_slot(earned + extra), playing)
    action, blocked, ends, wins = map(by_slot, (action, blocked, ends, wins))
    return Outcome(action, direction, blocked, after, reward, ends, wins)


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
