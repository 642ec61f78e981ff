"""A layer whose slips depend on its state: sticky actions, as in the Atari benchmarks."""

import numpy as np

import pfl
from pfl.testing import check_layer


class StickyActions(pfl.Layer):
    """The last move repeats with `chance`, whatever the agent chose."""

    mode_count = 5  # 0 before the first move, then 1 + the last direction
    keeps_routes = True  # true while chance < 1

    def __init__(self, env, chance=0.25):
        super().__init__(env, chance=chance)

    def next_mode(self, lakes, moves):
        return 1 + moves.direction

    def dynamics(self, lakes, tables):
        last = np.maximum(lakes.mode - 1, 0)
        tables.slip.push(tables.letters, last, self.chance * (lakes.mode > 0))

    def shared_mode(self, lakes, moves):
        return moves.alone  # on a shared lake, each agent has its own last move

    def describe(self, lake):
        return f"Your last move repeats {self.chance:.0%} of the time, whatever you choose."


if __name__ == "__main__":
    check_layer(StickyActions)
    for chance in (0, 0.25, 0.5):
        env = StickyActions(pfl.LakeEnv(fixed_map=["SFH", "HFG"]), chance)
        print(f"chance {chance}: best success {pfl.oracle.best_success(env, horizon=100):.3f}")
