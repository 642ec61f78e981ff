"""Goals that pay with some chance. Q* is the expected pay, which a learner has to estimate."""

import numpy as np

import pfl
from pfl.testing import check_layer


class BanditGoals(pfl.Layer):
    """Each goal pays 1 or nothing. Their chances are `chances`, in turn, in row-major order."""

    event_count = 2  # nothing, or a prize
    keeps_routes = True

    def __init__(self, env, chances=(0.2, 0.8)):
        super().__init__(env, chances=list(chances))

    def dynamics(self, lakes, tables):
        tables.reward[lakes.where("G")] = 0

    def pays(self):
        return {"G": (0.0, 1.0)}

    def event_chances(self, lakes, moves):
        goals = lakes.where("G")
        prize = moves.at_reached(goals * np.take(self.chances, goals.cumsum(1) - 1, mode="wrap"))
        return np.stack([1 - prize, prize], axis=-1)

    def move_reward(self, lakes, moves):
        return moves.event


if __name__ == "__main__":
    check_layer(BanditGoals)
    env = BanditGoals(pfl.LakeEnv(fixed_map=["GSFG"]))
    print("Q* at the start:", env.unwrapped.compute_q_table(gamma=0.9)[1])
