"""Players that need no model. Each is built on an env, and gives its next reply when called."""

import random
from collections.abc import Callable
from functools import partial

import numpy as np

from pfl import oracle
from pfl.core.solve.horizon import best_action_values, paying_for_goals
from pfl.core.wrapped import core_of
from pfl.llm.tasks._walkers import walker_policy
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import call_of_move
from pfl.llm.text._lake import TextLake
from pfl.llm.text._replies import format_reply

Player = Callable[[], str]
_TIE = 1e-12


def walker(name: str, env: TextLake, seed: int) -> Player:
    core, generator = core_of(env), random.Random(seed)
    tables = core.lake.tables
    policy = tables.by_agent_action(walker_policy(name, tables)[None])[0]
    return lambda: _reply(env, generator.choices(range(4), policy[core.s])[0])


def random_player(env: TextLake, seed: int) -> Player:
    generator = random.Random(seed)
    return lambda: _reply(env, generator.randrange(4))


def expert_player(env: TextLake, seed: int) -> Player:
    """Plays by Q*, except where the turns left make another move likelier to win.

    So its chance of winning is `best_success`. It sees through fog. Build it after the reset.
    """
    core = core_of(env)
    unhurried = oracle.Expert(env)
    # A table for each number of turns could take gigabytes, so only their differences are kept.
    best, flips = np.zeros((core.lake.tables.tiles.size, 4), bool), []  # (state, action)
    for (chances,) in best_action_values(paying_for_goals(core.lake.tables), env.turns_left):
        best, before = chances >= chances.max(axis=1, keepdims=True) - _TIE, best
        flips.append(np.flatnonzero(best != before))

    def reply() -> str:
        while len(flips) > env.turns_left:
            best.flat[flips.pop()] ^= True
        action = unhurried()
        return _reply(env, action if best[core.s, action] else int(best[core.s].argmax()))

    return reply


def _reply(env: TextLake, action: int) -> str:
    if env.tools:
        return Reply(tool_calls=[call_of_move([action], env.moves_per_turn)])
    return format_reply([action], env.reply_format)


BASELINES: dict[str, Callable[[TextLake, int], Player]] = {
    "expert": expert_player,
    "random": random_player,
    "blind_walker": partial(walker, "blind_walker"),
    "one_tile_walker": partial(walker, "one_tile_walker"),
}
