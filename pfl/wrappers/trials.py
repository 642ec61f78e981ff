from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from pfl.authoring import (
    MAX_TRIAL_EPISODES,
    LakeEnv,
    TrialWrapper,
    appended,
    appended_space,
    chain,
    checks,
)


class Trials(TrialWrapper, RecordConstructorArgs):
    """Plays `episodes` episodes on one lake as one, as in RL². Put it outside the time limit.

    The step that ends an inner episode has `info["episode_over"]`. The next ignores its action,
    pays 0 and returns the next start. The last inner episode ends the trial, as terminated. The
    lake and the lifted fog stay for the trial. Under `ObserveLastStep` the observation ends with
    one more value, which is `episode_over`.

    >>> env = Trials(pfl.LakeEnv(fixed_map=["SG"]), 2)
    >>> _ = env.reset()
    >>> [env.step(pfl.RIGHT)[:3] for _ in range(3)]
    [(1, 1.0, False), (0, 0.0, False), (1, 1.0, True)]

    Attributes:
        wins: Whether each finished episode of the running trial was a success.
    """

    def __init__(self, env: gym.Env[Any, Any], episodes: int) -> None:
        core = getattr(env, "unwrapped", None)
        if not isinstance(core, LakeEnv):
            raise ValueError(f"Trials must wrap a pfl.LakeEnv or a stack over one, got {env}")
        if any(isinstance(wrapper, TrialWrapper) for wrapper in chain(env)):
            raise ValueError("Trials is already in this stack; it can be used once")
        self.episodes = checks.integer("episodes", episodes, 1, MAX_TRIAL_EPISODES)
        RecordConstructorArgs.__init__(self, episodes=self.episodes)
        TrialWrapper.__init__(self, env)
        self._shows_the_end = core.world.stack.shows_last_step
        if self._shows_the_end:
            if env.observation_space != core.observation_space:
                raise ValueError(
                    "Trials adds a value to what ObserveLastStep shows, so put the wrapper that "
                    "changes observations outside it"
                )
            self.observation_space = appended_space(env.observation_space, [(0, 1)])
        self.wins: list[bool] = []
        self._number = 0

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        seen, info = self.env.reset(seed=seed, options={**(options or {}), "keep_trail": False})
        self.wins, self._number = [], 0
        return self._report(seen, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward: Any = 0.0
        if self._number < len(self.wins) < self.episodes:
            checks.action(action)
            seen, info = self.env.reset(options={"keep_lake": True, "keep_trail": True})
            self._number += 1
        else:
            seen, reward, terminated, truncated, info = self.env.step(action)
            if terminated or truncated:
                self.end_episode()
        seen, info = self._report(seen, info)
        return seen, reward, len(self.wins) == self.episodes, False, info

    def end_episode(self) -> None:
        """Ends the running inner episode without a move, as running out of time does."""
        core: Any = self.unwrapped
        if len(self.wins) == self._number:
            self.wins.append(core.won)

    def _report(self, seen: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        over = len(self.wins) > self._number
        if self._shows_the_end:
            seen = appended(seen, np.array([over]))
        return seen, info | {"episode_over": over, "episode_in_trial": self._number}
