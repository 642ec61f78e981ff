"""The exact chances that a model's success on a task is read against."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import TimeLimit

from pfl import oracle
from pfl.core.solve.horizon import paying_for_goals
from pfl.core.stack.wrapping import WATCHERS, chain
from pfl.core.wrapped import core_of, world_of
from pfl.llm.tasks._task import Task
from pfl.llm.tasks._walkers import WALKERS, success
from pfl.llm.text._lake import TextLake
from pfl.wrappers import Trials

_PAY = ("step_reward", "hole_reward", "goal_reward_low", "goal_reward_high")


def yardsticks(env: TextLake) -> dict[str, Any]:
    """For an env that was just reset. None where a wrapper does what the tables do not show."""
    harmless = gym.RewardWrapper, gym.ObservationWrapper  # to who wins a game in words
    names = [type(wrapper).__name__ for wrapper in chain(env) if isinstance(wrapper, harmless)]
    try:
        world_of(env.env, (*WATCHERS, *names))
    except ValueError:
        return dict.fromkeys(("baselines", "best_success"))
    tables = core_of(env).lake.tables
    return {
        "baselines": {name: success(name, tables, env.moves_left) for name in WALKERS},
        "best_success": success("best", tables, env.moves_left),
    }


def paying_for_wins(task: Task) -> Task:
    """The same game, whose return is its number of wins."""
    settings = {name: value for name, value in task.settings.items() if name not in _PAY}
    settings |= {"coin_reward": 0.0} if "C" in "".join(task.board) else {}
    blueprint = {name: entry for name, entry in task.blueprint.items() if name != "rewards"}
    return replace(task, settings=settings, blueprint=blueprint)


def ceiling(lake: gym.Env[Any, Any], moves: int, attempts: int) -> float | None:
    """The highest share of wins for an agent that must find out how its actions are permuted.

    None if the lake pays for more than wins, or is beyond `bayes_optimal`.
    """
    tables = core_of(lake).lake.tables
    live = np.flatnonzero(~tables.terminal)
    if not np.array_equal(tables.outcomes(live).pay, paying_for_goals(tables).outcomes(live).pay):
        return None
    try:
        return (
            oracle.bayes_optimal(Trials(TimeLimit(lake, moves), attempts), "actions").upper
            / attempts
        )
    except ValueError:
        return None
