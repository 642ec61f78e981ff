"""A new tile in one class. Q*, `P`, blueprints, pictures and every kind of env follow from it."""

import pfl
from pfl.testing import check_layer
from pfl.wrappers import EmitMap, EmitQStar


class Wind(pfl.Layer):
    """Gusty tiles that may push the agent to the right, whatever it chose."""

    letters = ">"

    def __init__(self, env, prob=0.2, strength=0.5):
        super().__init__(env, prob=prob, strength=strength)

    def place(self, lakes, noise):
        return lakes.paint(lakes.where("F") & (noise.per_tile() < self.prob), ">")

    def dynamics(self, lakes, tables):
        tables.slip.push(">", pfl.RIGHT, self.strength)


if __name__ == "__main__":
    check_layer(Wind, prob=0.3)
    env = EmitMap(EmitQStar(Wind(pfl.LakeEnv(map_seed=0, render_mode="ansi"), prob=0.3)))
    _, info = env.reset(seed=0)
    print(env.render(), info)
