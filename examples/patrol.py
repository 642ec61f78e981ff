"""A layer with state: a hazard that moves on with every step. Q* knows when to wait for it."""

import numpy as np

import pfl
from pfl.testing import check_layer


class Patrol(pfl.Layer):
    """A bear, X, that walks to and fro on its track, =. Meeting it ends the episode."""

    letters = "X="
    mode_count = 4

    def __init__(self, env):
        super().__init__(env)

    def place(self, lakes, noise):
        ice, width = lakes.where("F"), lakes.shape[1]
        fits = ice & np.roll(ice, -1, axis=1) & np.roll(ice, -2, axis=1)
        den = noise.pick(fits & (np.arange(ice.shape[1]) % width < width - 2))
        track = np.roll(den, 1, axis=1) | np.roll(den, 2, axis=1)
        return (
            lakes.paint(den, "X").paint(track, "=").reject(~den.any(axis=1), "no room for a bear")
        )

    def next_mode(self, lakes, moves):
        return (moves.mode + 1) % 4

    def board_in_mode(self, lakes):
        den, ahead = lakes.where("X"), np.array([0, 1, 2, 1])[lakes.mode, None]
        bear = np.take_along_axis(den, np.arange(den.shape[1]) - ahead, axis=1)
        return lakes.paint(den, "=").paint(bear, "X")

    def dynamics(self, lakes, tables):
        tables.terminal |= lakes.where("X")


if __name__ == "__main__":
    check_layer(Patrol)
    env = Patrol(pfl.LakeEnv(fixed_map=["TSTT", "X==G"], render_mode="ansi"))
    state, ended = env.reset()[0], False
    q = env.unwrapped.compute_q_table()
    while not ended:
        state, reward, ended, _, _ = env.step(q[state].argmax())
        print(env.render())
    print("paid", reward)
