"""The wrappers around a core, and what each does to the task."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

Wrapper = gym.Wrapper[Any, Any, Any, Any]
CHECKERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
# By name, as some are other libraries'.
WATCHERS = (
    "Monitor",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
    "DataCollector",
)


class Shortcut(Wrapper):
    """A wrapper that costs nothing per step, unless a subclass overrides `step` or `reset`."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        for method in ("step", "reset"):
            if not self._overrides(method):
                setattr(self, method, getattr(env, method))

    @classmethod
    def _overrides(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(gym.Wrapper, method)


class TrialWrapper(Wrapper):
    """Plays `episodes` episodes on one lake as one. Envs built from its stack do the same."""

    episodes: int


def chain(env: gym.Env[Any, Any]) -> Iterator[Wrapper]:
    """The wrappers around the core, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def is_foreign(wrapper: Wrapper) -> bool:
    """Whether it may do something which the tables know nothing of."""
    known = isinstance(wrapper, Shortcut | TrialWrapper) or type(wrapper) in CHECKERS
    return not (known or type(wrapper).__name__ in WATCHERS)


def changes_the_task(wrapper: Wrapper) -> bool:
    """Whether it changes observations, actions or rewards: by its class, or else on a copy."""
    kinds = gym.ObservationWrapper, gym.ActionWrapper, gym.RewardWrapper, TrialWrapper
    if isinstance(wrapper, kinds):
        return True
    if not is_foreign(wrapper):
        return False
    if wrapper.observation_space != wrapper.env.observation_space:
        return True
    try:
        with warnings.catch_warnings(action="ignore"):
            return not _passes_steps_on(wrapper)
    except Exception:  # such as a recorder's open file, which cannot be copied
        return False


def _passes_steps_on(wrapper: Wrapper) -> bool:
    beneath = _Marked(copy.deepcopy(wrapper.unwrapped))
    probe = copy.deepcopy(wrapper, {id(wrapper.env): beneath})
    for action in range(4):
        probe.reset()
        beneath.steps.clear()
        seen, reward, *_ = probe.step(action)
        if not data_equivalence(beneath.steps, [(action, seen, reward)]):
            return False
    return True


class _Marked(Wrapper):
    """Notes each step, and pays an amount that no scaling, shifting or clipping leaves alone."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.steps: list[tuple[Any, Any, float]] = []

    def step(self, action: Any) -> Any:
        seen, _, *rest = self.env.step(action)
        self.steps.append((action, copy.deepcopy(seen), 1234.5))
        return seen, 1234.5, *rest
