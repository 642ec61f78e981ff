"""A score is what the user's own loop would get."""

import importlib
import itertools
import random
from collections import defaultdict
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

import pfl
from examples.shaping import Shaping
from pfl import oracle
from pfl import wrappers as w
from tests.support import make

RING = ["SFF", "FHF", "FFG"]
VISITS = {}


class Persistent:
    def __init__(self):
        self.tile, self.heading = None, 0

    def __call__(self, tile):
        self.heading, self.tile = (self.heading + (tile == self.tile)) % 4, tile
        return self.heading


class Slotted:
    __slots__ = ("__moves", "__weakref__")

    def __call__(self, tile):
        self.__moves = getattr(self, "_Slotted__moves", -1) + 1
        return pfl.RIGHT if self.__moves % 4 < 2 else pfl.DOWN


class SlottedHeir(Slotted):
    __slots__ = ()


def by_discovery(seen):
    """Right on the first two tiles that it meets, and down on all later ones."""
    return lambda tile: seen.setdefault(tile, pfl.RIGHT if len(seen) < 2 else pfl.DOWN)


def scripted():
    plan = itertools.cycle([pfl.RIGHT, pfl.RIGHT, pfl.DOWN, pfl.DOWN])
    return lambda tile: next(plan)


def by_a_global(tile):
    return by_discovery(VISITS)(tile)


def own_loop(policy, env, episodes):
    wins = 0
    for episode in range(episodes):
        seen, ended = env.reset(seed=None if episode else 0)[0], False
        while not ended:
            seen, reward, terminated, truncated, _ = env.step(policy(seen))
            ended = terminated or truncated
        wins += reward
    return wins / episodes


@pytest.mark.parametrize(
    "new", [Persistent, lambda: by_discovery({}), lambda: Persistent().__call__, scripted]
)
def test_a_callable_that_remembers_is_played_in_order(new):
    env = make(fixed_map=RING)
    result = oracle.evaluate(new(), env)
    assert result.success[0] == own_loop(new(), env, 100) == 1
    assert not result.exact
    assert "one after another" in result.method


@pytest.mark.parametrize("new", [Slotted, SlottedHeir])
def test_memory_in_a_private_or_inherited_slot_is_noticed(new):
    result = oracle.evaluate(new(), make(fixed_map=RING))
    assert result.success[0] == 1
    assert "changes something" in result.method


def test_a_library_outside_the_environment_may_cache(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()  # as under `pip install --user`
    (folder / "elsewhere.py").write_text(
        "seen = {}\ndef right(tile): return seen.setdefault(tile, 2)"
    )
    monkeypatch.syspath_prepend(folder)
    assert oracle.evaluate(
        importlib.import_module("elsewhere").right, make(fixed_map=["SFG"])
    ).exact


def test_memory_in_a_global_counts_too():
    VISITS.clear()
    result = oracle.evaluate(by_a_global, make(fixed_map=RING))
    assert (result.success[0], result.exact) == (1, False)


def test_memory_that_only_a_rare_state_touches_is_refused():
    seen = defaultdict(int)

    def policy(tile):
        if tile == 6:  # off its own way
            seen[tile] += 1
        return pfl.RIGHT if tile < 2 else pfl.DOWN

    with pytest.raises(ValueError, match="WithMemory"):
        oracle.evaluate(policy, make(fixed_map=RING))
    with pytest.raises(ValueError, match="WithMemory"):
        oracle.draw_policy(make(fixed_map=RING), Persistent())


def test_pure_functions_stay_exact():
    env, table = make(fixed_map=RING, is_slippery=True), np.array([2, 2, 1, 1, 0, 1, 2, 2, 0])
    expected = oracle.evaluate(table, env).success
    for policy in (
        lambda tile: table[tile],
        table.item,
        cache(lambda tile: table[tile]),
        lambda tile: np.eye(env.action_space.n)[table[tile]],
    ):
        result = oracle.evaluate(policy, env)
        assert result.exact
        assert result.success == pytest.approx(expected)


def test_a_callable_may_read_the_env_that_it_holds():
    env = make(map_seed=0)
    env.reset(seed=0, options={"map_index": 7})
    before, expert = (env.unwrapped.s, env.unwrapped.lake), oracle.Expert(env)
    for policy in (lambda seen: expert(seen), lambda seen: oracle.optimal_actions(env)[seen]):
        assert oracle.evaluate(policy, env, 4, episodes=2).success.min() == 1
    assert (env.unwrapped.s, env.unwrapped.lake) == before


def test_a_callable_that_draws_lots_is_sampled():
    env, dice = make(fixed_map=RING), random.Random(0)
    result = oracle.evaluate(lambda tile: dice.randrange(4), env, episodes=2000)
    exact = oracle.evaluate(np.full((9, 4), 0.25), env).success[0]
    assert not result.exact
    assert result.success[0] == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("dice", [random, random.Random(0), np.random, np.random.default_rng(0)])
def test_a_callable_that_only_rarely_strays_is_not_called_exact(dice):
    def policy(tile):
        return pfl.UP if dice.random() < 1e-9 else pfl.RIGHT

    assert "draws lots" in oracle.evaluate(policy, make(fixed_map=["SFG"]), episodes=2).method


@cache
def _odds(window):
    odds = [1e-9 if window[cell] in b"HT" else 1 for cell in (3, 7, 5, 1)]
    return [odd / sum(odds) for odd in odds]


def wary(window):
    """Chances that avoid the holes and trees that it can see."""
    return _odds(window.tobytes())


@pytest.mark.slow
@pytest.mark.parametrize(("every", "count"), [(20, 30), (2, 1)])
def test_fog_stays_lifted_for_as_long_as_the_env_keeps_it(every, count):
    lake = {"observation": "window", "view_radius": 1, "observe_fog": True, "hole_prob": 0.3}
    lake |= {"width": 4, "height": 4, "max_border": 0, "max_episode_steps": 25}
    env, dice = make(**lake, regenerate_on_reset=every, num_maps=count), random.Random(0)
    looped = own_loop(lambda seen: dice.choices(range(4), wary(seen))[0], env, 1200)
    kept = oracle.evaluate(wary, env, count, episodes=40).success.mean()
    fresh = make(**lake, regenerate_on_reset=True, map_seed=0)
    assert kept == pytest.approx(looped, abs=0.08)
    assert kept > oracle.evaluate(wary, fresh, count, episodes=900 // count).success.mean() + 0.15


def test_fog_that_every_reset_brings_back_needs_no_runs():
    env = w.WindowObservation(w.FogOfWar(pfl.LakeEnv(map_seed=0), persist=False), 1, fog=True)
    assert "runs" not in oracle.evaluate(wary, env, horizon=5, episodes=3).method


def test_a_count_of_lakes_starts_at_first_map():
    env = make(map_seed=0, regenerate_on_reset=True, num_maps=20, first_map=500)
    assert oracle.evaluate(oracle.Expert(env), env, 20).map_index.tolist() == list(range(500, 520))


def test_one_episode_claims_no_error_of_zero():
    result = oracle.evaluate(np.full((9, 4), 0.25), make(fixed_map=RING), episodes=1, sampled=True)
    assert result.returns_error is None
    assert np.ptp(result.success_interval) > 0.7


@pytest.mark.parametrize("hook", ["dynamics", "features"])
def test_a_layer_that_is_not_pure_gets_no_exact_score(hook):
    def dynamics(self, lakes, tables):
        tables.reward += random.random()

    hooks = {
        "dynamics": {"dynamics": dynamics},
        "features": {
            "features": lambda self, view: np.full((len(view.state), 1), random.random()),
            "feature_bounds": lambda self, agents: [(0, 1)],
        },
    }
    env = type("Moody", (pfl.Layer,), hooks[hook])(pfl.LakeEnv(fixed_map=RING))
    with pytest.raises(ValueError, match="Moody are not pure"):
        oracle.evaluate(lambda seen: 2, env, horizon=9)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "best possible"),
        ({"observation": "grid", "regenerate_on_reset": True}, "best possible"),
        ({"permute_actions": True}, "best with full knowledge"),
        ({"permute_obs": True}, "best with full knowledge"),
        ({"observation": "grid", "observe_fog": True}, "best with full knowledge"),
        ({"observation": "window"}, "best with full knowledge"),
        ({"regenerate_on_reset": True}, "best with full knowledge"),
    ],
)
def test_an_optimum_that_sees_more_is_called_so(settings, name):
    env = make(map_seed=0, **settings)
    assert f"{name} 100.0%" in str(oracle.evaluate(oracle.Expert(env), env))


def test_gamma_discounts_the_policy_and_the_optimum_alike():
    env = Shaping(w.MirrorIce(pfl.LakeEnv(map_seed=0), prob=0.3), gamma=0.9)
    expert = oracle.Expert(env, 0.9)
    result = oracle.evaluate(expert, env, 5, gamma=0.9)
    assert (
        np.abs(result.regret).max()
        < 1e-8
        < oracle.evaluate(expert, env, 5, horizon=200).regret.max()
    )
    corridor = gym.wrappers.TimeLimit(pfl.LakeEnv(fixed_map=["SFFG"]), 9)
    for sampled in (False, True):
        result = oracle.evaluate(np.full(4, 2), corridor, gamma=0.5, sampled=sampled, episodes=2)
        assert (result.success[0], result.returns[0], result.best_return[0]) == (1, 0.25, 0.25)
