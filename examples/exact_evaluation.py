"""Score three policies with no sampling noise."""

import gymnasium as gym
import numpy as np

from pfl.oracle import Expert, evaluate


def towards_the_goal(observation):
    down, right = observation[-4:-2]
    weights = np.array([right < 0, down > 0, right > 0, down < 0]) + 0.05
    return weights / weights.sum()


env = gym.make("Procedural-FrozenLake-v1", map_seed=4, mirror_prob=0.3, observation="egocentric")
policies = {
    "random": lambda _: np.full(4, 0.25),
    "beeline": towards_the_goal,
    "expert": Expert(env),
}
for name, policy in policies.items():
    print(f"{name:>8}: {evaluate(policy, env, maps=100)}")
