"""One fixed terrain, with a new start and goal each episode, and a Dict observation."""

import gymnasium as gym
import numpy as np

import pfl
from pfl.testing import check_layer
from pfl.wrappers import RegenerateOnReset

TERRAIN = ["FFFTFFF", "FHFTFFF", "FFFFFHF", "FFFTFFF"]


class GoalConditioned(pfl.Layer):
    """The agent is told where it is and where the goal is, each as a row and a column."""

    def __init__(self, env, terrain=tuple(TERRAIN)):
        super().__init__(env, terrain=list(terrain))

    def draw_terrain(self, lakes, noise):
        letters = np.array(list("".join(self.terrain)))
        return lakes.paint(letters == "T", "T").paint(letters == "H", "H")

    def space(self, shape, letters, goal_range, shared):
        return gym.spaces.Dict({key: gym.spaces.MultiDiscrete(shape) for key in ("agent", "goal")})

    def observe(self, view):
        tiles = {"agent": view.state, "goal": view.goals.argmax(axis=1)}
        return {key: np.stack(divmod(at, view.shape[1]), axis=1) for key, at in tiles.items()}


CANVAS = {"height": len(TERRAIN), "width": len(TERRAIN[0]), "hole_prob": 0}

if __name__ == "__main__":
    check_layer(GoalConditioned, CANVAS)
    env = RegenerateOnReset(GoalConditioned(pfl.LakeEnv(map_seed=0, **CANVAS)))
    for seed in range(3):
        print(env.reset(seed=seed)[0])
