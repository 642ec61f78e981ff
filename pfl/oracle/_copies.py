"""Episodes on copies of a stack, for other libraries' wrappers and for a policy's own loop."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from pfl.core.env import LakeEnv
from pfl.core.model.grid import Array
from pfl.core.stack.wrapping import WATCHERS, TrialWrapper, Wrapper, chain, is_foreign
from pfl.core.world import World
from pfl.core.wrapped import core_of, world_of


def foreign_wrappers(env: gym.Env[Any, Any]) -> list[Wrapper]:
    """Those that may do something which the tables know nothing of, innermost first."""
    return [wrapper for wrapper in reversed(list(chain(env))) if is_foreign(wrapper)]


def world_and_wrappers(env: gym.Env[Any, Any]) -> tuple[World, list[Wrapper]]:
    foreign = foreign_wrappers(env)
    for wrapper in foreign:
        if isinstance(wrapper, gym.RewardWrapper | gym.ActionWrapper):
            raise _changes_the_task([wrapper])
    return world_of(env, (*WATCHERS, *names_of(foreign))), foreign


def only_observe(wrappers: Sequence[Wrapper]) -> bool:
    """Whether their classes promise it. Any others are watched while they are played."""
    return all(isinstance(w, gym.ObservationWrapper | FrameStackObservation) for w in wrappers)


def names_of(wrappers: Sequence[Wrapper]) -> list[str]:
    return [type(wrapper).__name__ for wrapper in wrappers]


class StackCopy:
    """Plays `world` as `env` would, less its monitors. It refuses wrappers that change the task.

    Functions in wrappers and policies may hold `env` and read its position: call them, and so
    this, within `shown()`.
    """

    def __init__(self, env: gym.Env[Any, Any], world: World) -> None:
        self._original, self._foreign = core_of(env), foreign_wrappers(env)
        mode, self._episodes = self._original.render_mode, world.trial_episodes
        with warnings.catch_warnings(action="ignore"):  # they were given for `env`
            self.core = LakeEnv(**world.settings, render_mode=None if mode == "human" else mode)
        # The core runs the layers' hooks, so they need not wrap it.
        self.core.world = replace(world, time_limit=None, trial_episodes=None)
        self.core.observation_space = self._original.observation_space
        self._witness = _Witness(TimeLimit(self.core, world.time_limit or 2**62))
        self._env: gym.Env[Any, Any] = self._witness
        copies: dict[int, Any] = {id(self._original): self.core}
        for wrapper in reversed(list(chain(env))):
            if is_foreign(wrapper) or isinstance(wrapper, TrialWrapper):
                copies[id(wrapper.env)] = self._env
                copies[id(wrapper.observation_space)] = wrapper.observation_space  # slow to copy
                try:
                    self._env = copy.deepcopy(wrapper, copies)
                except TypeError as error:
                    name = type(wrapper).__name__
                    raise ValueError(
                        f"{name} cannot be copied for each episode: {error}"
                    ) from error
        self._index: int | None = None

    @property
    def wins(self) -> list[bool]:
        """Of each finished episode since `reset`."""
        return self._witness.wins

    def shown(self) -> Any:
        return self._original.showing(self.core)

    def reset(self, index: int, forget: bool, generator: np.random.Generator) -> Any:
        options: dict[str, Any] = {"keep_lake": True, "keep_trail": not forget}
        seed = None
        if index != self._index:
            options = {} if self.core.world.fixed else {"map_index": index}
            self._index, seed = index, int(generator.integers(2**62))
        self._witness.wins = []
        seen = self._env.reset(seed=seed, options=options)[0]
        if self._witness.steps or self.core.map_index != index:
            raise _changes_the_task(self._foreign)
        return seen

    def step(self, action: int) -> tuple[Any, Any, bool]:
        witness = self._witness
        expected = [] if witness.is_over else [action]  # between the episodes of a trial, no move
        seen, reward, terminated, truncated, _ = self._env.step(action)
        steps, paid, witness.steps, witness.paid = witness.steps, witness.paid, [], 0.0
        ended = len(witness.wins) == (self._episodes or 1)
        if (steps, paid, ended) != (expected, reward, terminated or truncated):
            raise _changes_the_task(self._foreign)
        return seen, reward, ended


class CopiedEpisodes:
    """A run on each of the lakes `indices[rows]`, each on its own copy of the stack."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        world: World,
        indices: Array,
        generator: np.random.Generator,
        rows: Array,
    ) -> None:
        self._copies, self._indices = [StackCopy(env, world) for _ in rows], indices[rows].tolist()
        self._generator, self._seen = generator, dict[int, Any]()
        self.wins = np.zeros((len(rows), world.trial_episodes or 1))

    def begin(self, forget: Array) -> None:
        for run, stack in enumerate(self._copies):
            with stack.shown():
                self._seen[run] = stack.reset(self._indices[run], forget.item(run), self._generator)

    def observe(self) -> list[Any]:
        return list(self._seen.values())

    def masks(self) -> Array:
        return np.array(
            [self._copies[run].core.current_info()["action_mask"] for run in self._seen]
        )

    def step(self, playing: Array, actions: Array) -> tuple[Array, Array]:
        rewards, ended = np.zeros(len(playing)), np.zeros(len(playing), bool)
        for row, (run, action) in enumerate(zip(playing.tolist(), actions.tolist(), strict=True)):
            with (stack := self._copies[run]).shown():
                self._seen[run], rewards[row], ended[row] = stack.step(action)
            if ended[row]:
                self.wins[run] += stack.wins
                del self._seen[run]
        return rewards, ended


class _Witness(Wrapper):
    """Notes what the lake really gets and gives."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.steps: list[Any] = []
        self.wins: list[bool] = []
        self.paid, self.is_over = 0.0, False

    def reset(self, **arguments: Any) -> Any:
        self.is_over = False
        return self.env.reset(**arguments)

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        self.steps.append(action)
        self.paid, self.is_over = result[1], result[2] or result[3]
        if self.is_over:
            self.wins.append(core_of(self).won)
        return result


def _changes_the_task(wrappers: Sequence[Wrapper]) -> ValueError:
    return ValueError(
        f"{' or '.join(names_of(wrappers))} changes more than the observation, so the best "
        "possible score is unknown; take it off the stack, or write it as a pfl.Layer"
    )
