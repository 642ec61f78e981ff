"""The exact chances that a model's success on a task is read against."""

from typing import Any

import gymnasium as gym

from pfl.core.stack.wrapping import WATCHERS, chain
from pfl.core.wrapped import core_of, world_of
from pfl.llm.tasks._walkers import WALKERS, success
from pfl.llm.text._lake import TextLake


def yardsticks(env: TextLake) -> dict[str, Any]:
    """For an env that was just reset. None where a wrapper does what the tables do not show."""
    harmless = gym.RewardWrapper, gym.ObservationWrapper  # to who wins a game in words
    names = [type(wrapper).__name__ for wrapper in chain(env) if isinstance(wrapper, harmless)]
    try:
        world_of(env.env, (*WATCHERS, *names))
    except ValueError:
        return dict.fromkeys(("baselines", "best_success", "ceiling"))
    tables = core_of(env).lake.tables
    return {
        "baselines": {name: success(name, tables, env.moves_left) for name in WALKERS},
        "best_success": success("best", tables, env.moves_left),
        "ceiling": None,
    }
