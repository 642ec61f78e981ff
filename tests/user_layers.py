"""Layers as users write them, on the public API alone. More are in `examples/`."""

import numpy as np

import pfl


class Switch(pfl.Layer):
    """Moving onto the switch, !, opens the shut gates, |, and shuts the open ones, _."""

    letters = "!|_"
    mode_count = 2

    def __init__(self, env, gates=2):
        super().__init__(env, gates=gates)

    def place(self, lakes, noise):
        for letter, count in (("!", 1), ("|", self.gates), ("_", self.gates)):
            lakes = lakes.paint(noise.pick(lakes.where("F"), count), letter)
        return lakes

    def next_mode(self, lakes, moves):
        return moves.mode ^ (moves.moved & moves.at_reached(lakes.where("!")))

    def board_in_mode(self, lakes):
        thrown = (lakes.mode == 1)[:, None]
        return lakes.paint(thrown & lakes.where("|"), "_").paint(thrown & lakes.where("_"), "|")

    def dynamics(self, lakes, tables):
        tables.block(lakes.where("|"))


class Gale(pfl.Layer):
    """A wind over the whole lake, which pushes down. Each lake has its own strength."""

    blueprint_key = "gale"
    keeps_routes = True

    def __init__(self, env, most=0.4):
        super().__init__(env, most=most)

    def place(self, lakes, noise):
        return lakes.with_data(gale=self.most * noise.per_lake())

    def dynamics(self, lakes, tables):
        tables.slip.push(tables.letters, pfl.DOWN, lakes.data["gale"])

    def save(self, lake):
        return {"gale": float(lake.data["gale"])}

    def load(self, lakes, entry):
        return lakes if entry is None else lakes.with_data(gale=np.full(len(lakes), entry))


class Pillars(pfl.Layer):
    """A terrain: trees on some of the tiles whose row and column are both odd."""

    def __init__(self, env):
        super().__init__(env)

    def draw_terrain(self, lakes, noise):
        odd = (np.indices(lakes.shape) % 2).all(axis=0).ravel()
        return lakes.paint(odd & noise.chance(0.7), "T")


class MatrixWind(pfl.Layer):
    """The wind of `examples/custom_layer.py`, which changes one slip matrix in place."""

    name = "Wind"
    letters = ">"

    def __init__(self, env, prob=0.2, strength=0.5):
        super().__init__(env, prob=prob, strength=strength)

    def place(self, lakes, noise):
        return lakes.paint(lakes.where("F") & (noise.per_tile() < self.prob), ">")

    def dynamics(self, lakes, tables):
        tables.slip[">"] *= 1 - self.strength
        tables.slip[">"][:, pfl.RIGHT] += self.strength
