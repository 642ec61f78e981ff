"""One env's observations are made ahead, for many states at once. It must not show."""

import copy
import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

import pfl
from pfl import wrappers as w
from pfl.core.play import sights


class Compass(pfl.Layer):
    """A Dict, with an entry that has no axis and one that reads the whole board."""

    calls = 0

    def __init__(self, env):
        super().__init__(env)

    def space(self, shape, letters, goal_range, shared):
        board = gym.spaces.Box(0, 127, (shape[0] * shape[1],), np.uint8)
        return gym.spaces.Dict({"place": gym.spaces.Discrete(2**20), "board": board})

    def observe(self, view):
        Compass.calls += 1
        return {"place": view.state + 100 * view.mode, "board": view.tiles}


class Reads(pfl.Layer):
    def __init__(self, env, read):
        super().__init__(env)
        self.read = read

    def space(self, shape, letters, goal_range, shared):
        return gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def observe(self, view):
        return self.read(view)[:, None].astype(float)


OBSERVERS = {
    "window": w.WindowObservation,
    "egocentric": w.EgocentricObservation,
    "grid": w.GridObservation,
    "dict": Compass,
    "fog": lambda env: w.WindowObservation(w.FogOfWar(env), fog=True),
    "last step": lambda env: w.ObserveLastStep(w.WindowObservation(env)),
}


def changing_lakes():
    return w.RegenerateOnReset(w.Coins(w.MirrorIce(pfl.LakeEnv(map_seed=0), 0.3), count=1))


def play(env, steps, seed=0):
    """Yields the observations."""
    if seed is not None:
        yield env.reset(seed=seed)[0]
    for action in np.random.default_rng(0).integers(4, size=steps).tolist():
        seen, _, over, _, _ = env.step(action)
        yield seen
        if over:
            yield env.reset()[0]


def one_at_a_time(monkeypatch, env, steps):
    with monkeypatch.context() as patch:
        patch.setattr(sights, "_MAX_BYTES", 0)
        return list(play(env, steps))


@pytest.mark.parametrize("observer", OBSERVERS.values(), ids=OBSERVERS)
def test_they_equal_those_made_one_at_a_time(observer, monkeypatch):
    expected = one_at_a_time(monkeypatch, observer(changing_lakes()), 200)
    monkeypatch.setattr(sights, "_BLOCK_BYTES", 2**16)  # so that blocks end within a batch
    assert data_equivalence(list(play(observer(changing_lakes()), 200)), expected, exact=True)


def test_a_users_hook_is_seldom_called(monkeypatch):
    monkeypatch.setattr(Compass, "calls", 0)
    assert len(list(play(Compass(changing_lakes()), 1000))) > 1000
    assert 0 < Compass.calls < 30


@pytest.mark.parametrize("name", ["window", "dict"])
def test_editing_one_changes_no_later_one(name, monkeypatch):
    expected = one_at_a_time(monkeypatch, OBSERVERS[name](pfl.LakeEnv(map_seed=0)), 50)
    for seen, right in zip(
        play(OBSERVERS[name](pfl.LakeEnv(map_seed=0)), 50), expected, strict=True
    ):
        assert data_equivalence(seen, right, exact=True)
        (seen["board"] if name == "dict" else seen)[...] = 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_of_the_env_goes_on_alike(duplicate):
    env = Compass(changing_lakes())
    list(play(env, 30))
    twin = duplicate(env)
    assert data_equivalence(list(play(twin, 50, None)), list(play(env, 50, None)), exact=True)


def test_they_follow_a_setting():
    env = w.WindowObservation(pfl.LakeEnv(map_seed=0, hole_prob=0.4), radius=8)
    assert all(b"H" in seen.tobytes() for seen in play(env, 5))
    env.set_wrapper_attr("hole_prob", 0.0)
    assert not any(b"H" in seen.tobytes() for seen in play(env, 5))


def test_a_hook_may_fail_in_a_state_that_never_comes():
    def read(view):
        if (view.state == 4).any():
            raise ZeroDivisionError
        return view.state

    env = Reads(pfl.LakeEnv(fixed_map=["SFGTF"]), read)
    assert [env.reset()[0], env.step(pfl.RIGHT)[0], env.step(pfl.RIGHT)[0]] == [0, 1, 2]


def test_a_hook_that_reads_the_trail_gets_it():
    env = Reads(w.FogOfWar(pfl.LakeEnv(fixed_map=["SFFG"])), lambda view: view.stood.sum(axis=1))
    assert [env.reset()[0], env.step(pfl.RIGHT)[0], env.step(pfl.LEFT)[0]] == [1, 2, 2]


def test_a_large_lake_takes_bounded_memory(monkeypatch):
    monkeypatch.setattr(sights, "_STEP_BYTES", 2**40)  # as if the lake had been played for long
    env = Compass(pfl.LakeEnv(map_seed=0, width=100, height=100))  # 100 MB for all its states
    assert env.unwrapped.lake.states("S")
    tracemalloc.start()
    try:
        list(play(env, 5))
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
