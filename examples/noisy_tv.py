"""A noisy TV: a trap for agents that seek surprise. It changes nothing but what they see."""

import numpy as np

import pfl
from pfl.testing import check_layer


class NoisyTV(pfl.Layer):
    """A TV, V, shows a random channel after each move that ends on it."""

    letters = "V"
    keeps_routes = True

    def __init__(self, env, channels=4):
        self.event_count, self.mode_count = channels, 1 + channels  # mode 0 is a dark screen
        super().__init__(env, channels=channels)

    def place(self, lakes, noise):
        return lakes.paint(noise.pick(lakes.where("F")), "V")

    def event_chances(self, lakes, moves):
        return np.full(self.channels, 1 / self.channels)

    def next_mode(self, lakes, moves):
        return (1 + moves.event) * moves.at_reached(lakes.where("V"))

    def shared_mode(self, lakes, moves):
        return moves.alone

    def features(self, view):
        return view.own_mode[:, None] == 1 + np.arange(self.channels)

    def feature_bounds(self, agents):
        return [(0, 1)] * self.channels


if __name__ == "__main__":
    check_layer(NoisyTV)
    env = NoisyTV(pfl.LakeEnv(fixed_map=["VSG"]))
    env.reset(seed=0)
    print("channels:", [int(env.step(pfl.LEFT)[0][-4:].argmax()) for _ in range(12)])
