"""A policy's score on each of many lakes."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_HORIZON, MAX_SCORED_EPISODES
from pfl.core.model.grid import Array
from pfl.core.model.observations import values_in
from pfl.core.model.tables import Tables
from pfl.core.solve.horizon import at_starts, best_values, paying_for_goals, policy_values
from pfl.core.solve.routes import reachable
from pfl.core.world import World
from pfl.core.wrapped import core_of
from pfl.oracle._copies import CopiedEpisodes, StackCopy, names_of, only_observe, world_and_wrappers
from pfl.oracle._evaluation import BEST_KNOWING_ALL, BEST_POSSIBLE, Evaluation
from pfl.oracle._exact import (
    batch_size,
    memoryless_chances,
    policy_table,
    reads_boards,
    values_per_view,
)
from pfl.oracle._expert import Expert
from pfl.oracle._horizon import horizon_of
from pfl.oracle._lakes import lake_numbers
from pfl.oracle._own_loop import OwnLoop
from pfl.oracle._policies import as_players, is_plain_callable, masked, takes_masks
from pfl.oracle._purity import Changed, NotMemoryless, check_hooks_are_pure
from pfl.oracle._runs import Runs, Tally
from pfl.oracle._sampled import Episodes, LayerEpisodes, play_runs
from pfl.wrappers import EmitActionMask

_MOST_SIDE_BY_SIDE, _MOST_COPIES = 4096, 256  # runs; those that each need a copy of the stack
_TRIED_HORIZON = 200  # for trying a callable out, where there is no time limit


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
    gamma: float = 1.0,
) -> Evaluation:
    """Scores a policy as its user's own loop would: exactly if it is memoryless, else by playing.

    Episodes are sampled where the policy has memory or answers at random, where the observation
    has memory (fog, the last step), and behind another library's observation wrapper. Lifted fog
    lasts for as many episodes as it does in `env`, which is left as it is.

    Args:
        policy: A table of actions or of action probabilities, indexed by observation; a callable
            that returns either for one observation, and is played one episode after another if
            that changes it; `WithMemory`, for a new agent in each episode or trial; an SB3 model,
            recurrent or not; or an `Expert`.
        env: Any stack, or `Trials` of one.
        maps: Values of `map_index`, or how many to take from `first_map` on. By default, the
            current lake.
        horizon: Overrides the env's time limit.
        deterministic: Play the likeliest action. A DQN is always greedy.
        episodes: Per lake, if the scores are sampled. For `Trials`, that many trials.
        seed: Seeds that sampling.
        sampled: Play episodes even where an exact score is possible.
        gamma: Discounts the returns, the best ones too.
    """
    task = _Task(env, lake_numbers(core_of(env), maps), horizon, gamma)
    episodes = checks.integer("episodes", episodes, 1, MAX_SCORED_EPISODES)
    generator = np.random.default_rng(checks.integer("seed", seed))
    sampled, deterministic = (
        checks.flag("sampled", sampled),
        checks.flag("deterministic", deterministic),
    )
    if isinstance(policy, Expert):
        if sampled:
            raise ValueError("an Expert is scored from the tables only; leave out sampled")
        return task.exactly(policy, deterministic)
    if is_plain_callable(policy) and (
        result := task.in_a_loop(policy, deterministic, episodes, generator)
    ):
        return result
    reason = "was asked"
    if not sampled:
        try:
            return task.exactly(policy, deterministic)
        except Changed:  # too late: being asked out of turn may have spoilt what it remembers
            raise
        except NotMemoryless as error:
            reason = str(error)
    return task.side_by_side(policy, deterministic, episodes, generator, reason)


def exact_evaluation(policy: Any, env: gym.Env[Any, Any], indices: Array) -> Evaluation:
    """Raises `NotMemoryless` where episodes have to be played."""
    return _Task(env, indices, None, 1.0).exactly(policy, False)


def best_name(env: gym.Env[Any, Any], lakes: int = 1) -> str:
    """What to call the optimum on that many lakes, which may know more than the agent can see."""
    world = world_and_wrappers(env)[0]
    return _best_name(world, world.lake(core_of(env).map_index).tables, lakes)


def _best_name(world: World, tables: Tables, lakes: int) -> str:
    stack = world.stack
    if stack.observes_hidden or tables.action is not None or tables.observation is not None:
        return BEST_KNOWING_ALL
    one_lake = lakes == 1 and stack.chooser is None
    whole_board = reads_boards(world, tables) and (one_lake or not tables.slip.varies)
    sees_all = whole_board or (one_lake and stack.observer is None)
    return BEST_POSSIBLE if sees_all else BEST_KNOWING_ALL


class _Task:
    """Some lakes of a stack, and the three ways to score a policy on them."""

    def __init__(
        self, env: gym.Env[Any, Any], indices: Array, horizon: int | None, gamma: float
    ) -> None:
        world, self._wrappers = world_and_wrappers(env)
        self._env, self._indices, self._gamma = env, indices, checks.discount("gamma", gamma)
        self._world = world = replace(world, time_limit=horizon_of(env, horizon))
        self._numbers = world.stack.numbers_of(indices)
        if world.trial_episodes and gamma != 1:
            checks.refuse("gamma", gamma, "1 for Trials, whose return is the plain total")
        check_hooks_are_pure(world, self._numbers.item(0))
        self._some_tables = world.compile(self._numbers[:1]).tables

    def exactly(self, policy: Any, deterministic: bool) -> Evaluation:
        """Raises `NotMemoryless` where episodes have to be played."""
        world, names, player = self._world, ", ".join(names_of(self._wrappers)), policy
        with_masks = self._masking(policy, deterministic)
        if not isinstance(policy, Expert):
            if self._wrappers:
                raise NotMemoryless(f"the observation comes through {names}")
            player = memoryless_chances(policy, world, deterministic and not with_masks)
        elif not only_observe(self._wrappers):
            raise ValueError(f"an Expert is scored from the tables only; take off {names}")
        parts = []
        for _, lakes in world.batches(self._numbers):
            tables = _in_reach(lakes.tables)
            table = policy_table(player, world, lakes.tables if player is policy else tables)
            if with_masks:
                masks = tables.by_canonical_action(lakes.infos["action_mask"])
                table = with_masks(table.reshape(-1, 4), masks.reshape(-1, 4)).reshape(table.shape)
            scores = self._scores(partial(policy_values, policy=table), tables)
            parts.append((*scores, *self._scores(best_values, tables), lakes.redrawn > 0))
        success, returns, *best = map(np.concatenate, zip(*parts, strict=True))
        by_episode = np.full(world.trial_episodes or 1, success.mean())
        return self._result(best, "exact", success=success, returns=returns, by_episode=by_episode)

    def in_a_loop(
        self, policy: Any, deterministic: bool, episodes: int, generator: np.random.Generator
    ) -> Evaluation | None:
        """None for a callable that turns out to be a function of the observation."""
        world, limit = self._world, self._world.time_limit
        if limit == 0:
            return None
        if limit is None or limit > MAX_HORIZON:  # it can only be tried out
            world = replace(world, time_limit=_TRIED_HORIZON)
        loop = OwnLoop(policy, StackCopy(self._env, world), deterministic, self._gamma, generator)
        if (need := loop.need(self._indices)) is None:
            return None
        (reason, lake, first), runs = need, self._runs(episodes)
        self._check_can_be_sampled(runs, reason)
        tally = Tally(len(self._indices), runs, world.trial_episodes)
        loop.play(self._indices, runs, tally, lake, first)
        return self._sampled_result(tally, runs, f"one after another, as {reason}")

    def side_by_side(
        self,
        policy: Any,
        deterministic: bool,
        episodes: int,
        generator: np.random.Generator,
        reason: str,
    ) -> Evaluation:
        world, runs, space = self._world, self._runs(episodes), self._env.observation_space
        self._check_can_be_sampled(runs, reason)
        with_masks = self._masking(policy, deterministic)
        new_player = as_players(policy, space, deterministic and not with_masks)
        tally, done = Tally(len(self._indices), runs, world.trial_episodes), 0
        for batch, lakes in world.batches(self._numbers) if world.time_limit else ():
            begin: Callable[[Array], Episodes]
            if self._wrappers:
                begin = partial(CopiedEpisodes, self._env, world, self._indices[done:], generator)
                size = min(_MOST_COPIES, batch_size(world.states + values_in(space)))
            else:
                begin = partial(LayerEpisodes, world, lakes, generator)
                size = min(_MOST_SIDE_BY_SIDE, batch_size(values_per_view(world, lakes.tables)))
            for first in range(0, len(batch) * runs.count, size):
                rows = np.arange(first, min(first + size, len(batch) * runs.count)) // runs.count
                playing = begin(rows)
                returns = play_runs(playing, new_player, with_masks, runs, self._gamma, generator)
                tally.add(done + rows, playing.wins, returns)
            done += len(batch)
        return self._sampled_result(tally, runs, f"as {reason}")

    def _runs(self, episodes: int) -> Runs:
        stack = self._world.stack
        drawn = self._wrappers and stack.hiders and core_of(self._env).render_mode
        return Runs.of(
            self._world, len(self._indices), episodes, stack.observes_hidden or bool(drawn)
        )

    def _check_can_be_sampled(self, runs: Runs, reason: str) -> None:
        total = len(self._indices) * runs.count * runs.length * (self._world.trial_episodes or 1)
        if total > MAX_SCORED_EPISODES:
            checks.refuse("maps x episodes", total, f"at most {MAX_SCORED_EPISODES:,}")
        if self._world.time_limit is None or self._world.time_limit > MAX_HORIZON:
            raise ValueError(
                f"episodes have to be sampled, as {reason}, which needs a time limit of at most "
                f"{MAX_HORIZON:,}; pass horizon"
            )

    def _masking(self, policy: Any, deterministic: bool) -> Any:
        emits = any(isinstance(layer, EmitActionMask) for layer in self._world.layers)
        return (
            partial(masked, deterministic=deterministic) if emits and takes_masks(policy) else None
        )

    def _scores(self, values: Callable[..., Array], tables: Tables) -> tuple[Array, Array]:
        """(lake,) success and return."""
        solve, goals = partial(values, horizon=self._world.time_limit), paying_for_goals(tables)
        returns = success = at_starts(solve(goals), tables)
        if goals is not tables or self._gamma != 1:
            returns = at_starts(solve(tables, gamma=self._gamma), tables)
        return success, returns * (self._world.trial_episodes or 1)

    def _sampled_result(self, tally: Tally, runs: Runs, how: str) -> Evaluation:
        parts = [
            (*self._scores(best_values, _in_reach(lakes.tables)), lakes.redrawn > 0)
            for _, lakes in self._world.batches(self._numbers)
        ]
        unit = "trials" if self._world.trial_episodes else "episodes"
        fog = f" in runs of {runs.length} that keep the fog lifted" * (runs.length > 1)
        method = f"sampled, {runs.count * runs.length} {unit} a lake{fog}, {how}"
        best = list(map(np.concatenate, zip(*parts, strict=True)))
        return self._result(best, method, **tally.results())

    def _result(self, best: list[Array], method: str, by_episode: Array, **own: Any) -> Evaluation:
        return Evaluation(
            self._indices,
            best_success=best[0],
            best_return=best[1],
            redrawn=best[2],
            exact=method == "exact",
            method=method,
            by_episode=by_episode if self._world.trial_episodes else None,
            best_name=_best_name(self._world, self._some_tables, len(self._indices)),
            **own,
        )


def _in_reach(tables: Tables) -> Tables:
    """Many states of a lake with modes never occur. As terminal ones, they cost nothing."""
    if tables.modes == 1:
        return tables
    return replace(tables, terminal=tables.terminal | ~reachable(tables))
