"""A policy's score on each of many lakes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.grid import Array
from pfl.core.limits import MAX_LAKE_NUMBER
from pfl.core.solve.horizon import at_starts, best_values, paying_for_goals, policy_values
from pfl.core.tables import Tables
from pfl.core.view import View
from pfl.core.world import World
from pfl.core.wrapped import core_of, world_of
from pfl.oracle._expert import Expert
from pfl.oracle._horizon import horizon_of
from pfl.oracle._policies import Chances, as_chances
from pfl.vector import VectorLakeEnv

_BATCH_TILES = 2**20  # observations x tiles, held at once
_REPEATS = 256  # calls that a policy must answer alike to count as memoryless
_WATCHERS = ("Monitor", "RecordEpisodeStatistics", "RecordVideo", "RenderCollection")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One entry per lake in each array. Returns are undiscounted, and under the time limit.

    Attributes:
        map_index: The lakes' numbers.
        success: The chance of reaching a goal.
        returns: The expected return.
        best_success: The highest chance that any policy has, knowing the lake.
        best_return: Likewise for the return.
        redrawn: Each lake's `redrawn` flag.
        exact: False if `success` and `returns` were sampled. The best scores are always exact.
        method: How the scores were obtained, in words.
    """

    map_index: Array
    success: Array
    returns: Array
    best_success: Array
    best_return: Array
    redrawn: Array
    exact: bool
    method: str

    @property
    def regret(self) -> Array:
        return self.best_return - self.returns

    def summary(self) -> dict[str, Any]:
        """The means over the lakes, ready for JSON."""
        names = ("success", "best_success", "returns", "best_return", "regret")
        means = {name: float(getattr(self, name).mean()) for name in names}
        return {"lakes": len(self.map_index), **means, "exact": self.exact, "method": self.method}

    def __str__(self) -> str:
        return (
            "success {success:.1%} (best possible {best_success:.1%}), return {returns:.3f}, "
            "regret {regret:.3f}, over {lakes} lakes; {method}"
        ).format(**self.summary())


class _NotMemoryless(Exception):
    pass


def evaluate(
    policy: Any,
    env: gym.Env[Any, Any],
    maps: int | Iterable[int] | None = None,
    *,
    horizon: int | None = None,
    deterministic: bool = False,
    episodes: int = 100,
    seed: int = 0,
) -> Evaluation:
    """Scores a memoryless policy exactly, from the tables. `env` is left as it is.

    Args:
        policy: A table of actions or of action probabilities, indexed by observation; a callable
            that returns either for one observation; an `Expert` (itself, not inside a callable,
            as it reads the env's own position); or an SB3 model.
        env: Any stack.
        maps: Lake numbers, or how many to take from lake 0 on. By default, the current lake.
        horizon: Overrides the env's time limit.
        deterministic: Play each state's likeliest action. A DQN is always greedy.
        episodes: Per lake, if the scores have to be sampled: when the observation has memory
            (fog; every episode starts in full fog), or a callable answers at random.
        seed: Seeds that sampling.
    """
    core, horizon = core_of(env), horizon_of(env, horizon)
    world, numbers = world_of(env, _WATCHERS), _lake_numbers(core, maps)
    episodes, seed = checks.integer("episodes", episodes, 1), checks.integer("seed", seed)
    chances = as_chances(policy, core.observation_space, deterministic)
    why_sampled = None
    if world.stack.observes_hidden and not isinstance(policy, Expert):
        why_sampled = "the observation has memory (fog)"

    if world.stack.reads_last_step and not isinstance(policy, Expert):
        why_sampled = "the observation has memory (the last step)"

    parts: list[tuple[Array, ...]] = []
    for batch, lakes in world.batches(numbers):
        goals_and_pay = paying_for_goals(lakes.tables), lakes.tables
        if not why_sampled:
            try:
                table = policy_table(policy, chances, world, lakes.tables)
                scores = [at_starts(policy_values(t, table, horizon), t) for t in goals_and_pay]
            except _NotMemoryless:
                why_sampled = "the policy gave different answers to one observation"
        if why_sampled:
            scores = _sample(
                chances, world, batch, horizon, episodes, seed + len(parts) * world.batch_size
            )
        best = [at_starts(best_values(tables, horizon), tables) for tables in goals_and_pay]
        parts.append((*scores, *best, lakes.redrawn > 0))
    method = f"sampled, {episodes} episodes a lake, as {why_sampled}" if why_sampled else "exact"
    success, returns, best_success, best_return, redrawn = map(
        np.concatenate, zip(*parts, strict=True)
    )
    return Evaluation(
        numbers, success, returns, best_success, best_return, redrawn, not why_sampled, method
    )


def policy_table(policy: Any, chances: Chances, world: World, tables: Tables) -> Array:
    """(lake, state, canonical action) probabilities."""
    if isinstance(policy, Expert):
        table = np.eye(4)[policy._table(tables)]
    else:
        table = np.zeros((*tables.tiles.shape, 4))
        lakes, states = np.nonzero(~tables.terminal)
        if not world.stack.observes:
            seen = states if tables.observation is None else tables.observation[lakes, states]
            distinct, inverse = np.unique(seen, return_inverse=True)
            table[lakes, states] = _asked_twice(chances, distinct)[inverse]
        else:
            size = max(1, _BATCH_TILES // world.tiles)
            for first in range(0, len(lakes), size):
                rows, at = lakes[first : first + size], states[first : first + size]
                seen = world.stack.observe(View(tables, rows, at))
                table[rows, at] = _asked_twice(chances, seen)
    return tables.by_canonical_action(table)


def _asked_twice(chances: Chances, seen: Array) -> Array:
    answers, again = chances(seen), np.arange(_REPEATS) % len(seen)
    # On average, since a network's near-ties can round either way in a batch of another size.
    if np.abs(chances(seen[again]) - answers[again]).sum() > 3:
        raise _NotMemoryless
    return answers


def _sample(
    chances: Chances, world: World, numbers: Array, horizon: int | None, episodes: int, seed: int
) -> list[Array]:
    if horizon is None:
        raise ValueError("this policy has to be sampled, which needs a time limit; pass horizon")
    world, generator = replace(world, time_limit=None), np.random.default_rng(seed)
    lakes = np.repeat(numbers, episodes)
    won, returns = np.zeros(len(lakes)), np.zeros(len(lakes))
    size = max(1, _BATCH_TILES // world.tiles)
    for first in range(0, len(lakes), size):
        part = slice(first, first + size)
        envs = VectorLakeEnv(world.pinned(), len(lakes[part]), "Disabled")
        options = None if world.fixed else {"map_index": lakes[part]}
        seen, _ = envs.reset(seed=int(generator.integers(2**62)), options=options)
        playing, actions = np.ones(envs.num_envs, bool), np.zeros(envs.num_envs, np.int64)
        for _ in range(horizon):
            cuts = chances(seen[playing]).cumsum(axis=1)[:, :3]
            actions[playing] = (generator.random((len(cuts), 1)) >= cuts).sum(axis=1)
            seen, rewards, terminated, _, _ = envs.step(actions)
            returns[part] += rewards
            if not (playing := ~terminated).any():
                break
        won[part] = envs.on_goal
    return [scores.reshape(-1, episodes).mean(axis=1) for scores in (won, returns)]


def _lake_numbers(core: LakeEnv, maps: Any) -> Array:
    if maps is None:
        maps = [core.map_index]
    elif not isinstance(maps, Iterable):
        maps = range(checks.integer("maps", maps, 1))
    numbers = [checks.integer("each of maps", number, 0, MAX_LAKE_NUMBER) for number in maps]
    if not numbers:
        checks.refuse("maps", maps, "at least one lake number")
    if core.world.fixed and numbers != [0]:
        checks.refuse("maps", maps, "left out with a fixed_map, which is a single lake")
    return np.array(numbers, np.int64)
