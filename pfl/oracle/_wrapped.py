"""Episodes behind other libraries' observation wrappers, each on its own copy of the stack."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, OrderEnforcing, PassiveEnvChecker, TimeLimit

from pfl.core.env import LakeEnv
from pfl.core.model.grid import GOAL, Array
from pfl.core.stack.layer import Shortcut, chain
from pfl.core.world import World
from pfl.core.wrapped import core_of, world_of

Wrapper = gym.Wrapper[Any, Any, Any, Any]
_WATCHERS = (
    "Monitor",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
)
_CHECKERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)


def foreign_wrappers(env: gym.Env[Any, Any]) -> list[Wrapper]:
    """Those that may do something which the tables know nothing of, innermost first."""
    return [
        wrapper
        for wrapper in reversed(list(chain(env)))
        if not isinstance(wrapper, Shortcut)
        and type(wrapper) not in _CHECKERS
        and type(wrapper).__name__ not in _WATCHERS
    ]


def world_and_wrappers(env: gym.Env[Any, Any]) -> tuple[World, list[Wrapper]]:
    foreign = foreign_wrappers(env)
    for wrapper in foreign:
        if isinstance(wrapper, gym.RewardWrapper | gym.ActionWrapper):
            raise _changes_the_task([wrapper])
    return world_of(env, (*_WATCHERS, *names_of(foreign))), foreign


def only_observe(wrappers: Sequence[Wrapper]) -> bool:
    """Whether their classes promise it. Any others are watched while they are played."""
    return all(isinstance(w, gym.ObservationWrapper | FrameStackObservation) for w in wrappers)


def names_of(wrappers: Sequence[Wrapper]) -> list[str]:
    return [type(wrapper).__name__ for wrapper in wrappers]


class WrappedEpisodes:
    """One episode on each of the lakes `numbers[rows]`."""

    def __init__(
        self,
        world: World,
        wrappers: Sequence[Wrapper],
        numbers: Array,
        generator: np.random.Generator,
        rows: Array,
    ) -> None:
        self._wrappers, self._original = wrappers, core_of(wrappers[0])
        self._copies = [self._copy(replace(world, time_limit=None)) for _ in rows]
        self._seen = []
        for (env, witness), number in zip(self._copies, numbers[rows].tolist(), strict=True):
            options = None if world.fixed else {"map_index": number}
            with self._standing_in_for(witness.core):
                self._seen.append(
                    env.reset(seed=int(generator.integers(2**62)), options=options)[0]
                )
            if witness.steps or witness.core.map_index != number:
                raise _changes_the_task(wrappers)

    def observe(self, playing: Array) -> list[Any]:
        return [self._seen[episode] for episode in playing.tolist()]

    def step(self, playing: Array, actions: Array) -> tuple[Array, Array, Array]:
        outcomes = []
        for episode, action in zip(playing.tolist(), actions.tolist(), strict=True):
            env, witness = self._copies[episode]
            with self._standing_in_for(witness.core):
                self._seen[episode], reward, ended, truncated, _ = env.step(action)
            if truncated or witness.steps != [(action, reward, ended)]:
                raise _changes_the_task(self._wrappers)
            witness.steps.clear()
            on_goal = witness.core.lake.tables.tiles.item(witness.core.s) == GOAL
            outcomes.append((reward, on_goal, ended))
        rewards, on_goals, ends = map(np.array, zip(*outcomes, strict=True))
        return rewards, on_goals, ends

    def _copy(self, world: World) -> tuple[gym.Env[Any, Any], "_Witness"]:
        mode = self._original.render_mode
        core = LakeEnv(**world.settings, render_mode=None if mode == "human" else mode)
        core.world = world  # the core runs the layers' hooks, so they need not wrap it
        core.observation_space = self._original.observation_space
        env: gym.Env[Any, Any] = (witness := _Witness(core))
        copies: dict[int, Any] = {id(self._original): core}
        for wrapper in self._wrappers:
            copies[id(wrapper.env)] = env
            copies[id(wrapper.observation_space)] = wrapper.observation_space  # slow to copy
            try:
                env = copy.deepcopy(wrapper, copies)
            except TypeError as error:
                name = type(wrapper).__name__
                raise ValueError(f"{name} cannot be copied for each episode: {error}") from error
        return env, witness

    @contextmanager
    def _standing_in_for(self, core: LakeEnv) -> Iterator[None]:
        """A wrapper's function may hold the env that it was written for, and read its position."""
        own, self._original.__dict__ = self._original.__dict__, core.__dict__
        try:
            yield
        finally:
            self._original.__dict__ = own


class _Witness(gym.Wrapper[Any, Any, Any, Any]):
    """Notes what the lake really gets and gives."""

    def __init__(self, core: LakeEnv) -> None:
        super().__init__(core)
        self.core = core
        self.steps: list[tuple[Any, float, bool]] = []

    def step(self, action: Any) -> Any:
        result = self.core.step(action)
        self.steps.append((action, result[1], result[2]))
        return result


def _changes_the_task(wrappers: Sequence[Wrapper]) -> ValueError:
    return ValueError(
        f"{' or '.join(names_of(wrappers))} changes more than the observation, so the best "
        "possible score is unknown; take it off the stack, or write it as a pfl.Layer"
    )
