"""Plays a plan."""

from typing import Any

import numpy as np

from pfl.oracle.bayes._plan import Stage
from pfl.oracle.bayes._signals import Eyes, Signals


class Agent:
    """For one trial. Call it with what `reset` returned, 0 and False, and then after each step."""

    def __init__(self, stages: list[list[Stage]], eyes: Eyes, signals: Signals) -> None:
        self._stages, self._eyes, self._signals = stages, eyes, signals
        self._episode = self._step = self._memory = 0

    def __call__(self, observation: Any, reward: float = 0.0, episode_over: bool = False) -> int:
        if self._episode == len(self._stages):
            raise ValueError("this agent's trial is over; call new_agent() for each trial")
        if self._memory >= 0:
            stage = self._stages[self._episode][self._step]
            self._memory = self._following(stage, observation, reward, bool(episode_over))
        if episode_over:
            self._episode, self._step = self._episode + 1, 0
            return 0
        self._step += 1
        if self._memory < 0:
            return self._step % 4
        return int(self._stages[self._episode][self._step].action[self._memory])

    def _following(self, stage: Stage, observation: Any, reward: float, over: bool) -> int:
        links = np.arange(*stage.memory.searchsorted([self._memory, self._memory + 1]))
        signals, known = stage.signal[links], self._signals
        # The nearest reward, as vector envs round it to float32.
        misses = np.abs(known.reward.all[signals] - reward) if self._step else np.zeros(len(links))
        fits = known.sight.all[signals] == self._eyes.sight_of(observation)
        fits &= (known.over.all[signals] == over) & (misses <= 1e-6 * abs(reward or 1))
        if not fits.any():
            raise ValueError(
                "no lake of the prior gives this observation, reward and episode_over here. The "
                "agent needs a lake of the prior, in full fog, and every step from the reset on"
            )
        return int(stage.following[links[fits][misses[fits].argmin()]])
