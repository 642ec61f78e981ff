"""A policy's score on each of many lakes."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.limits import MAX_HORIZON, MAX_LAKE_NUMBER, MAX_SCORED_EPISODES, MAX_TEST_MAPS
from pfl.core.model.grid import Array
from pfl.core.model.lake_list import map_indices
from pfl.core.model.tables import Tables
from pfl.core.solve.horizon import at_starts, best_values, paying_for_goals, policy_values
from pfl.core.solve.routes import reachable
from pfl.core.world import World
from pfl.core.wrapped import core_of
from pfl.oracle._evaluation import Evaluation
from pfl.oracle._exact import (
    NotMemoryless,
    batch_size,
    memoryless_chances,
    policy_table,
    values_per_view,
)
from pfl.oracle._expert import Expert
from pfl.oracle._horizon import horizon_of
from pfl.oracle._policies import as_players
from pfl.oracle._sampled import Episodes, LayerEpisodes, sampled_scores
from pfl.oracle._wrapped import (
    WrappedEpisodes,
    Wrapper,
    names_of,
    only_observe,
    world_and_wrappers,
)

_MOST_SIDE_BY_SIDE, _MOST_COPIES = 4096, 256  # episodes; those that each need a copy of the stack
_Z = 1.959964  # for 95%


def evaluate(
    policy: Any,
    env: gym.Env[Any, Any],
    maps: int | Iterable[int] | None = None,
    *,
    horizon: int | None = None,
    deterministic: bool = False,
    episodes: int = 100,
    seed: int = 0,
    sampled: bool = False,
) -> Evaluation:
    """Scores a policy beside the best possible: exactly if it is memoryless, or else by playing.

    Episodes are sampled where the policy has memory or answers at random, where the observation
    has memory (fog, the last step), and behind another library's observation wrapper. Each begins
    with nothing remembered. `env` is left as it is.

    Args:
        policy: A table of actions or of action probabilities, indexed by observation; a callable
            that returns either for one observation, and is taken to have no memory; `WithMemory`
            for one that has; an SB3 model, recurrent or not; or an `Expert` (itself, not inside
            a callable, as it reads the env's own position).
        env: Any stack.
        maps: Values of `map_index`, or how many to take from 0 on. By default, the current lake.
        horizon: Overrides the env's time limit.
        deterministic: Play the likeliest action. A DQN is always greedy.
        episodes: Per lake, if the scores are sampled.
        seed: Seeds that sampling.
        sampled: Play episodes even where an exact score is possible.
    """
    core, horizon = core_of(env), horizon_of(env, horizon)
    (world, wrappers), indices = world_and_wrappers(env), lake_numbers(core, maps)
    episodes = checks.integer("episodes", episodes, 1, MAX_SCORED_EPISODES)
    seed, sampled = checks.integer("seed", seed), checks.flag("sampled", sampled)
    if sampled and isinstance(policy, Expert):
        raise ValueError("an Expert is scored from the tables only; leave out sampled")
    reason = "was asked"
    if not sampled:
        try:
            return exact_evaluation(policy, env, indices, horizon, deterministic)
        except NotMemoryless as error:
            reason = str(error)

    if horizon is None or horizon > MAX_HORIZON:
        raise ValueError(
            f"episodes have to be sampled, as {reason}, which needs a time limit of at most "
            f"{MAX_HORIZON:,}; pass horizon"
        )
    if (total := len(indices) * episodes) > MAX_SCORED_EPISODES:
        checks.refuse("maps x episodes", total, f"at most {MAX_SCORED_EPISODES:,}")
    new_player = as_players(policy, env.observation_space, deterministic)
    generator, parts = np.random.default_rng(seed), []
    play = partial(sampled_scores, episodes=episodes, horizon=horizon)
    for batch, lakes in world.batches(world.stack.numbers_of(indices)):
        begin: Callable[[Array], Episodes]
        if wrappers:
            begin = partial(WrappedEpisodes, world, wrappers, map_indices(batch), generator)
            size = min(_MOST_COPIES, batch_size(_values_per_copy(world, wrappers)))
        else:
            begin = partial(LayerEpisodes, world, lakes, generator)
            size = min(_MOST_SIDE_BY_SIDE, batch_size(values_per_view(world, lakes.tables)))
        scores = play(begin, new_player, generator, lakes=len(batch), side_by_side=size)
        best = _success_and_return(partial(best_values, horizon=horizon), _in_reach(lakes.tables))
        parts.append((*scores, *best, lakes.redrawn > 0))
    columns: Any = map(np.concatenate, zip(*parts, strict=True))
    success, returns, squares, *rest = columns
    variance = max(squares.mean() - returns.mean() ** 2, 0)
    return Evaluation(
        indices,
        success,
        returns,
        *rest,  # type: ignore[misc]
        exact=False,
        method=f"sampled, {episodes} episodes a lake, as {reason}",
        success_interval=_wilson_interval(float(success.mean()), total),
        returns_error=math.sqrt(variance / max(total - 1, 1)),
    )


def lake_numbers(core: LakeEnv, maps: Any) -> Array:
    if maps is None:
        maps = [core.map_index]
    elif not isinstance(maps, Iterable):
        maps = range(checks.integer("maps", maps, 1, MAX_TEST_MAPS))
    given = list(islice(maps, MAX_TEST_MAPS + 1))
    if not 0 < len(given) <= MAX_TEST_MAPS:
        checks.refuse("maps", maps, f"at least one lake number, and at most {MAX_TEST_MAPS:,}")
    numbers = [checks.integer("each of maps", number, 0, MAX_LAKE_NUMBER) for number in given]
    if core.world.fixed and numbers != [0]:
        checks.refuse("maps", maps, "left out with a fixed_map, which is a single lake")
    return np.array(numbers, np.int64)


def exact_evaluation(
    policy: Any,
    env: gym.Env[Any, Any],
    indices: Array,
    horizon: int | None = None,
    deterministic: bool = False,
) -> Evaluation:
    """Raises `NotMemoryless` where episodes have to be played."""
    (world, wrappers), horizon = world_and_wrappers(env), horizon_of(env, horizon)
    names, player = ", ".join(names_of(wrappers)), policy
    if not isinstance(policy, Expert):
        if wrappers:
            raise NotMemoryless(f"the observation comes through {names}")
        player = memoryless_chances(policy, world, deterministic)
    elif not only_observe(wrappers):
        raise ValueError(f"an Expert is scored from the tables only; take off {names}")
    parts = []
    for _, lakes in world.batches(world.stack.numbers_of(indices)):
        tables = _in_reach(lakes.tables)
        table = policy_table(player, world, lakes.tables if isinstance(player, Expert) else tables)
        scores = _success_and_return(partial(policy_values, policy=table, horizon=horizon), tables)
        best = _success_and_return(partial(best_values, horizon=horizon), tables)
        parts.append((*scores, *best, lakes.redrawn > 0))
    columns: Any = map(np.concatenate, zip(*parts, strict=True))
    return Evaluation(indices, *columns, exact=True, method="exact")  # type: ignore[misc]


def _in_reach(tables: Tables) -> Tables:
    """Many states of a lake with modes never occur. As terminal ones, they cost nothing."""
    if tables.modes == 1:
        return tables
    return replace(tables, terminal=tables.terminal | ~reachable(tables))


def _success_and_return(values: Callable[[Tables], Array], tables: Tables) -> tuple[Array, Array]:
    goals = paying_for_goals(tables)
    success = at_starts(values(goals), tables)
    return success, success if goals is tables else at_starts(values(tables), tables)


def _values_per_copy(world: World, wrappers: Sequence[Wrapper]) -> int:
    space = wrappers[-1].observation_space
    parts = space.values() if isinstance(space, gym.spaces.Dict) else [space]
    return world.states + sum(math.prod(part.shape or ()) for part in parts)


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    """It has a width at 0% and 100% too. Lakes that differ make it wider than it need be."""
    middle = (count * share + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))
