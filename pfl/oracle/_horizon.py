"""The best that can be done under a time limit."""

from typing import Any

import gymnasium as gym

from pfl.core import checks
from pfl.core.limits import MAX_HORIZON
from pfl.core.solve.horizon import best_chances
from pfl.core.wrapped import core_of, time_limit


def best_success(env: gym.Env[Any, Any], horizon: int | None = None) -> float:
    """The highest possible chance of success on the current lake within `horizon` steps.

    It is averaged over the starts. `horizon` defaults to the env's time limit, if it has one.
    """
    return float(best_chances(core_of(env).lake.tables, horizon_of(env, horizon))[0])


def horizon_of(env: gym.Env[Any, Any], horizon: int | None) -> int | None:
    if horizon is None:
        return time_limit(env)
    return checks.integer("horizon", horizon, 0, MAX_HORIZON)
