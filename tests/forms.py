"""Every way to run a stack, behind one small interface."""

import gymnasium as gym
import numpy as np
import pytest

import pfl
from pfl import shared_lake_v0


class Single:
    def __init__(self, stack):
        self.env = gym.wrappers.TimeLimit(stack, 1)
        self.env.reset(seed=0)

    def set(self, name, value):
        self.env.set_wrapper_attr(name, value)

    def set_maps(self, *args):
        self.env.get_wrapper_attr("set_maps")(*args)

    def next_episode(self):
        self.env.reset()

    def current(self):
        return [(self.env.unwrapped.map_index, self.env.unwrapped.lake)]


class Parallel:
    def __init__(self, stack):
        self.env = shared_lake_v0.parallel_env(2, 1, stack=stack)
        self.env.reset(seed=0)

    def set(self, name, value):
        self.env.set_attr(name, value)

    def set_maps(self, *args):
        self.env.set_maps(*args)

    def next_episode(self):
        self.env.reset()

    def current(self):
        return [(self.env.map_index, self.env.lake)]


class Vector(Parallel):
    """Each step ends every episode, so what follows it is an autoreset."""

    def __init__(self, stack):
        self.env = pfl.vectorize(gym.wrappers.TimeLimit(stack, 1), 3, "SameStep")
        self.env.reset(seed=0)

    def next_episode(self):
        self.env.step(np.zeros(self.env.action_space.shape, int))

    def current(self):
        return list(zip(self.env.get_attr("map_index"), self.env.get_attr("lake"), strict=True))


class SharedVector(Vector):
    def __init__(self, stack):
        self.env = shared_lake_v0.vector_env(3, 2, 1, stack=stack)
        self.env.reset(seed=0)


class Sb3(Vector):
    def __init__(self, stack):
        sb3 = pytest.importorskip("pfl.sb3")
        self.env = sb3.make_vec_env(3, 0, stack=gym.wrappers.TimeLimit(stack, 1))
        self.env.reset()

    def set_maps(self, *args):
        self.env.env_method("set_maps", *args)

    def next_episode(self):
        self.env.step(np.zeros(self.env.num_envs, int))


class SharedSb3(Sb3):
    def __init__(self, stack):
        sb3 = pytest.importorskip("pfl.sb3")
        self.env = sb3.make_shared_vec_env(3, 0, stack=stack, max_cycles=1)
        self.env.reset()


every_form = pytest.mark.parametrize(
    "form", [Single, Parallel, Vector, SharedVector, Sb3, SharedSb3]
)


def episodes(running, count):
    """The (map_index, lake) of each env, in each of the next `count` episodes."""
    met = []
    for _ in range(count):
        running.next_episode()
        met += running.current()
    return met
