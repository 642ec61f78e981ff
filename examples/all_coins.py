"""A layer that defines success: take every coin, then leave."""

import pfl
from pfl.testing import check_layer
from pfl.wrappers import Coins


class AllCoins(pfl.Layer):
    """A goal ends the game, but pays and counts as a win only once no coin is left."""

    def __init__(self, env):
        super().__init__(env)

    def dynamics(self, lakes, tables):
        too_early = lakes.where("G") & lakes.where("C").any(axis=1, keepdims=True)
        tables.success[too_early] = False
        tables.reward[too_early] = 0

    def pays(self):
        return {"G": (0.0, 1.0)}


if __name__ == "__main__":
    check_layer(lambda env: AllCoins(Coins(env, count=2)))
    env = AllCoins(Coins(pfl.LakeEnv(fixed_map=["CFSG"])))
    for steps in (4, 5):
        print(f"best success in {steps} steps: {pfl.oracle.best_success(env, steps):.0f}")
