"""A hazard that strikes with some chance. The best route weighs that against a detour."""

import numpy as np

import pfl
from pfl.testing import check_layer


class CrackingIce(pfl.Layer):
    """Cracked ice: each time that you step onto it, it may give way and end the game."""

    letters = "%"
    event_count = 2  # it holds, or it gives way

    def __init__(self, env, prob=0.2, risk=0.25):
        super().__init__(env, prob=prob, risk=risk)

    def place(self, lakes, noise):
        return lakes.paint(lakes.where("F") & noise.chance(self.prob), "%")

    def event_chances(self, lakes, moves):
        risk = self.risk * (moves.moved & moves.at_reached(lakes.where("%")))
        return np.stack([1 - risk, risk], axis=-1)

    def move_ends(self, lakes, moves):
        return moves.event == 1


if __name__ == "__main__":
    check_layer(CrackingIce)
    env = CrackingIce(pfl.LakeEnv(fixed_map=["S%%G", "FFFF"]))
    for steps in (3, 5):
        print(f"best success in {steps} steps: {pfl.oracle.best_success(env, steps):.4f}")
