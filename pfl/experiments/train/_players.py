"""Any policy as a function from one observation to one action."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.oracle import WithMemory, as_players

Player = Callable[[Any], int]


def new_players(
    policy: Any, space: gym.Space[Any], generator: np.random.Generator
) -> Callable[[], Player]:
    """Gives a player for each episode, with a new memory. Its actions are sampled."""
    if callable(own := policy) and not hasattr(policy, "predict"):
        policy = WithMemory(lambda: partial(own))  # it may change as it is asked, as in any loop
    batches = as_players(policy, space, deterministic=False)

    def new_player() -> Player:
        chances, only = batches(1), np.zeros(1, np.intp)
        return lambda seen: int(generator.choice(4, p=chances([seen], only)[0]))

    return new_player
