"""Players that need no model. Each is built on an env, and gives its next reply when called."""

import random
from collections.abc import Callable

from pfl import oracle
from pfl.core.solve.horizon import best_action_values, paying_for_goals
from pfl.core.wrapped import core_of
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
    chances = list(best_action_values(paying_for_goals(core.lake.tables), env.turns_left))

    def reply() -> str:
        by_action = chances[min(env.turns_left, len(chances)) - 1][0, core.s]
        action = unhurried()
        if by_action[action] < by_action.max() - _TIE:
            action = int(by_action.argmax())
        return format_reply([action], env.reply_format)

    return reply


BASELINES = {"expert": expert_player, "random": random_player}
