from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Lake, Lakes, Layer, Noise, Tables, checks


class GoalRewards(Layer):
    """One reward per goal, uniform in [low, high]. Probes whether an agent settles for less.

    The rewards are drawn with the lake. A blueprint's rewards win.

    >>> env = GoalRewards(pfl.LakeEnv(fixed_map={"board": ["SG"], "rewards": {1: 0.7}}))
    >>> _ = env.reset()
    >>> env.step(pfl.RIGHT)[1]
    0.7
    """

    priority = 30
    blueprint_key = "rewards"
    keeps_routes = True

    def __init__(self, env: gym.Env[Any, Any], low: float = 1.0, high: float = 1.0) -> None:
        low, high = checks.interval("low", low, "high", high)
        super().__init__(env, low=low, high=high)

    def place(self, lakes: Lakes, noise: Noise) -> Lakes:
        return lakes.with_data(goal_rewards=self.low + (self.high - self.low) * noise.per_tile())

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        np.copyto(tables.reward, lakes.data["goal_rewards"], where=lakes.where("G"))

    def pays(self) -> Mapping[str, tuple[float, float]]:
        return {"G": (self.low, self.high)}

    def save(self, lake: Lake) -> Mapping[str, Any]:
        rewards = lake.data["goal_rewards"]
        return {"rewards": {goal: float(rewards[goal]) for goal in lake.states("G")}}

    def load(self, lakes: Lakes, entry: Any) -> Lakes:
        if entry is None:
            return lakes
        goals = np.flatnonzero(lakes.where("G")[0]).tolist()
        if not isinstance(entry, Mapping) or sorted(map(str, entry)) != sorted(map(str, goals)):
            allowed = f"a dict with one entry for each goal, {goals[:16]}"
            checks.refuse("fixed_map's rewards", entry, allowed)
        rewards = np.zeros(lakes.tiles.shape)
        for goal, reward in entry.items():
            rewards[:, int(goal)] = checks.number(f"fixed_map's reward for goal {goal}", reward)
        return lakes.with_data(goal_rewards=rewards)
