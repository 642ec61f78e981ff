"""Tries ever fewer hints, until the bounds meet or the beliefs no longer fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym

from pfl.core import checks
from pfl.core.model.grid import Array
from pfl.core.stack.wrapping import WATCHERS
from pfl.core.wrapped import core_of, world_of
from pfl.oracle.bayes._agent import Agent
from pfl.oracle.bayes._beliefs import Hints, Outgrown
from pfl.oracle.bayes._graph import Graph
from pfl.oracle.bayes._model import Model
from pfl.oracle.bayes._plan import Plan
from pfl.oracle.bayes._prior import prior_lakes
from pfl.oracle.bayes._values import Values

_MAX_STEPS = 20_000  # time limit x episodes
_MAX_BELIEFS = 10**8
_ROUNDING = 1e-10  # bounds this close, relative to the rewards, have met
_PLAN_SHARE, _LEAST_WIDTH = 16, 256  # a plan holds that part of `max_beliefs`, or so many a step
_FINER_GRADES = 4, 16, 64, 256
_REFINING_SHARE = 10  # each of those is tried with a tenth of `max_beliefs`
_CLOSE_ENOUGH = 1e-4  # a relative gap that is not worth it


@dataclass(frozen=True, eq=False)
class BayesOptimal:
    """The highest expected total return lies from `lower` to `upper`.

    Attributes:
        lower: What the agent of `new_agent` is sure to earn, in expectation over the prior.
        upper: What no agent can beat.
        exact: Whether the two are equal.
        episode_returns: (episode,) `lower`, by the episode that earns it.
        new_agent: Makes a callable `(observation, reward, episode_over) -> action` for one trial.
    """

    lower: float
    upper: float
    exact: bool
    episode_returns: Array = field(repr=False)
    new_agent: Callable[[], Agent] = field(repr=False)

    def __str__(self) -> str:
        if self.exact:
            return f"Bayes-optimal return {self.upper:.4f}, exact"
        return f"Bayes-optimal return from {self.lower:.4f} to {self.upper:.4f}"


def bayes_optimal(
    env: gym.Env[Any, Any],
    prior: str | Sequence[Any] | None = None,
    weights: Sequence[float] | None = None,
    max_beliefs: int = 10**6,
) -> BayesOptimal:
    """The most that an agent can expect if it knows the prior, but not which lake was drawn.

    The return is undiscounted and under the time limit. The agent sees the stack's observations,
    its rewards, the time and when an episode ends, and no `info`.

    >>> env = gym.make("Procedural-FrozenLake-v1", fixed_map=["SFG"], max_episode_steps=4)
    >>> print(bayes_optimal(env, "actions"))
    Bayes-optimal return 0.7500, exact

    Args:
        env: A stack with a time limit, or `Trials` of one. It is left as it is.
        prior: "actions" for the current lake under each of the 24 action permutations, or a list
            of lakes, as `maps` takes them. By default the env's own lakes (`maps` or `num_maps`),
            or else "actions" if the stack permutes them.
        weights: One for each lake of the prior. By default those of the env's own list, or equal.
        max_beliefs: Where more are needed the result is two bounds, or else a `ValueError`.
    """
    world = world_of(env, WATCHERS)
    limit = checks.integer("max_beliefs", max_beliefs, 1, _MAX_BELIEFS)
    steps, episodes = world.time_limit, world.trial_episodes or 1
    if steps is None:
        raise ValueError("bayes_optimal needs a time limit: wrap the stack in TimeLimit")
    if steps * episodes > _MAX_STEPS:
        checks.refuse("the time limit x episodes", steps * episodes, f"at most {_MAX_STEPS:,}")
    tables, chances = prior_lakes(world, core_of(env).map_index, prior, weights)
    width = max(limit // (_PLAN_SHARE * steps * episodes), 4 * len(chances), _LEAST_WIDTH)

    def attempt(hints: Hints, most: int, before: BayesOptimal | None) -> BayesOptimal | None:
        try:
            graph = Graph(Model(world, tables, chances), hints, steps, episodes, most)
            values = Values(graph)
            return tighter(before, values, Plan(values, width if graph.is_hinted else None))
        except Outgrown:
            return None

    if (result := attempt(Hints(1, len(chances)), limit, None)) is None:
        raise ValueError(
            f"even bounds would take more than max_beliefs={limit:,} beliefs. Raise it, or use "
            "fewer lakes in the prior, a smaller lake or a shorter time limit"
        )
    has_fog = world.stack.observes_hidden and len(chances) > 1
    for hints in [Hints(1, lakes=1)] * has_fog + [Hints()]:
        if result.exact or (better := attempt(hints, limit, result)) is None:
            break
        result = better
    for grades in _FINER_GRADES:
        if result.upper - result.lower <= _CLOSE_ENOUGH * abs(result.upper):
            break
        if (
            better := attempt(Hints(grades, len(chances)), limit // _REFINING_SHARE, result)
        ) is None:
            break
        result = better
    return result


def tighter(before: BayesOptimal | None, values: Values, plan: Plan) -> BayesOptimal:
    model, upper, returns = values.graph.model, values.best, plan.returns
    new_agent: Callable[[], Agent] = partial(Agent, plan.stages, model.eyes, model.signals)
    if before is not None:
        upper = min(upper, before.upper)
        if before.lower > returns.sum():
            returns, new_agent = before.episode_returns, before.new_agent
    lower = float(returns.sum())
    scale = max(abs(upper), float(abs(model.moves["pay"]).max()))
    exact = abs(upper - lower) <= _ROUNDING * scale
    return BayesOptimal(upper if exact else lower, upper, exact, returns, new_agent)
