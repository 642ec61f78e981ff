"""A layer that pays for moves: potential-based shaping, which leaves the best policy as it was."""

import numpy as np

import pfl
from pfl.testing import check_layer
from pfl.wrappers import MirrorIce


class Shaping(pfl.Layer):
    """Pays for getting nearer to a goal. `gamma` must be the learner's."""

    keeps_routes = True

    def __init__(self, env, gamma=0.99, scale=0.1):
        super().__init__(env, gamma=gamma, scale=scale)

    def potential(self, lakes):
        places = np.indices(lakes.shape).reshape(2, -1).T  # (tile, row and column)
        apart = (abs(places - places[goals, None]).sum(axis=2) for goals in lakes.where("G"))
        return -self.scale * np.array([to_each_goal.min(axis=0) for to_each_goal in apart])

    def move_reward(self, lakes, moves):
        potential = self.potential(lakes)
        return self.gamma * moves.at_reached(potential) * ~moves.ends - moves.at_tile(potential)


if __name__ == "__main__":
    check_layer(Shaping)
    plain, shaped = (MirrorIce(pfl.LakeEnv(map_seed=0), prob=0.3) for _ in range(2))
    q, shaped_q = (env.unwrapped.compute_q_table(gamma=0.99) for env in (plain, Shaping(shaped)))
    shift = shaped_q - q
    print(f"Values move by up to {abs(shift).max():.2f}, but by the same for all of a state's")
    print(f"actions, to {np.ptp(shift, axis=1).max():.0e}: the optimal policy is unchanged.")
    env = Shaping(MirrorIce(pfl.LakeEnv(map_seed=0), prob=0.3))
    result = pfl.oracle.evaluate(pfl.oracle.Expert(env, 0.99), env, maps=20, gamma=0.99)
    print(f"At that gamma, the expert's regret is {abs(result.regret).max():.3f}.")
