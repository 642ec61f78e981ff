"""Players that need no model. Each is built on an env, and gives its next reply when called."""

import random
from collections.abc import Callable

import numpy as np

from pfl import oracle
from pfl.core.grid import GOAL, Array
from pfl.core.lift import core_of
from pfl.core.tables import Tables
from pfl.llm._replies import format_reply
from pfl.llm._text_lake import TextLake

Player = Callable[[], str]
_TIE = 1e-12


def random_player(env: TextLake, seed: int) -> Player:
    generator = random.Random(seed)
    return lambda: format_reply([generator.randrange(4)], env.reply_format)


def expert_player(env: TextLake, seed: int) -> Player:
    """Plays by Q*, except where the turns left make another move likelier to win.

    So its chance of winning is `best_success`. It sees through fog. Build it after the reset.
    """
    core = core_of(env)
    unhurried = oracle.Expert(env)
    chances = _winning_chances(core.lake.tables, env.turns_left)

    def reply() -> str:
        by_action = chances[min(env.turns_left, len(chances)) - 1][core.s]
        action = unhurried()
        if by_action[action] < by_action.max() - _TIE:
            action = int(by_action.argmax())
        return format_reply([action], env.reply_format)

    return reply


def _winning_chances(tables: Tables, turns: int) -> list[Array]:
    """(state, the agent's action) chances with 1, 2, ... turns left, until they stop changing."""
    slips = tables.slip.by_code[tables.tiles[0]]  # (state, action, direction)
    if tables.action is not None:
        slips = slips[:, tables.action[0]]
    values = goals = (tables.tiles[0] == GOAL).astype(np.float64)
    chances = []
    for _ in range(turns):
        chances.append(np.einsum("sad,sd->sa", slips, values[tables.next_state[0]]))
        values, before = np.where(tables.terminal[0], goals, chances[-1].max(axis=1)), values
        if np.abs(values - before).max() < _TIE:
            break
    return chances


BASELINES = {"expert": expert_player, "random": random_player}
