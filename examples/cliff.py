"""Gymnasium's CliffWalking as a layer: pay for the tile entered, and end up elsewhere."""

import numpy as np

import pfl
from pfl.testing import check_layer

BOARD = ["F" * 12] * 3 + ["S" + "^" * 10 + "G"]


class Cliff(pfl.Layer):
    """Each move costs 1. One onto the cliff, ^, costs 100, and takes you back to the start."""

    letters = "^"

    def __init__(self, env, prob=0.1):
        super().__init__(env, prob=prob)

    def place(self, lakes, noise):
        return lakes.paint(lakes.where("F") & noise.chance(self.prob), "^")

    def dynamics(self, lakes, tables):
        start = lakes.where("S").argmax(axis=1)[:, None]
        tables.redirect(np.where(lakes.where("^"), start, np.arange(lakes.tiles.shape[1])))
        tables.reward[:] = 0

    def pays(self):
        return {"G": (0.0, 0.0)}

    def move_reward(self, lakes, moves):
        return np.where(moves.at_entered(lakes.where("^")), -100, -1)


if __name__ == "__main__":
    check_layer(Cliff)
    env = Cliff(pfl.LakeEnv(fixed_map=BOARD))
    print("Q* at the start:", env.unwrapped.compute_q_table(gamma=1)[36])
