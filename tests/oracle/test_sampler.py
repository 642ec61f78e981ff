"""The regret sampler, against the plain scores and against what envs then play."""

import json
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from pfl.oracle import Expert, RegretSampler, WithMemory, evaluate
from tests.oracle.plain import by_induction
from tests.support import make

UNIFORM = np.full((64, 4), 0.25)


def training_env(**more):
    return make(**{"map_seed": 0, "regenerate_on_reset": True, "max_episode_steps": 20, **more})


def played(env, episodes):
    env.reset(seed=0)
    return Counter(env.reset() and env.unwrapped.map_index for _ in range(episodes))


def test_the_buffer_holds_the_true_regret_of_slippery_lakes_with_keys():
    env = training_env(key_and_door=True, mirror_prob=0.3, step_reward=-0.01)
    table = np.random.default_rng(0).dirichlet(np.ones(4), 128)
    sampler = RegretSampler(env, size=4)
    sampler.update(table)
    assert len(sampler.buffer) > 1
    for lake, regret in zip(sampler.buffer.tolist(), sampler.regret, strict=True):
        env.reset(options={"map_index": lake})
        _, returns, _, best = by_induction(env, table, 20)
        assert regret == pytest.approx(best - returns)


def test_the_worst_lakes_stay_and_are_scored_again():
    env = training_env(num_maps=30, first_map=100, mirror_prob=0.5)
    sampler = RegretSampler(env, size=5)
    for table in (UNIFORM, np.random.default_rng(0).dirichlet(np.ones(4), 64)):
        for _ in range(40):
            maps, _ = sampler.update(table)
        regret = evaluate(table, env, range(100, 130)).regret
        assert sampler.buffer.tolist() == (100 + np.argsort(-regret)[:5]).tolist()
        assert set(maps) <= set(range(100, 130))
        assert regret.min() < sampler.new_regret < regret.max()


@settings(max_examples=15)
@given(size=st.integers(1, 12), replay=st.floats(0, 1), seed=st.integers(0, 99))
def test_the_buffer_gets_its_share_in_proportion_to_regret(size, replay, seed):
    sampler = RegretSampler(env := training_env(), size, replay, seed=seed)
    maps, weights = sampler.update(UNIFORM)
    assert maps[:size] == sampler.buffer.tolist()
    assert weights[:size] == pytest.approx(replay * sampler.regret / sampler.regret.sum())
    assert sum(weights) == pytest.approx(1)
    env.get_wrapper_attr("set_maps")(maps, weights)


def test_the_env_that_trains_replays_the_buffer_between_new_lakes():
    sampler = RegretSampler(env := training_env(), size=10, replay=0.8)
    others = []
    for _ in range(2):
        env.get_wrapper_attr("set_maps")(*sampler.update(UNIFORM))
        counts = played(env, 1000)
        assert sum(counts[lake] for lake in sampler.buffer) == pytest.approx(800, abs=50)
        others.append(counts.keys() - set(sampler.buffer))
    assert len(others[0]) > 50
    assert not others[0] & others[1]


def test_a_policy_without_regret_gets_only_new_lakes():
    sampler = RegretSampler(env := training_env(), size=5, replay=1)
    sampler.update(UNIFORM)
    maps, weights = sampler.update(Expert(env))
    assert (len(sampler.buffer), sampler.new_regret) == (0, 0)
    assert len(set(weights)) == 1
    pfl.vectorize(env, 2).set_maps(maps, weights)


def test_a_list_of_blueprints_is_only_weighted_anew():
    boards = [["SG", "FF"], ["SH", "FG"], ["SF", "HG"], ["GS", "FF"]]
    env = training_env(width=2, height=2, min_hops=1, maps=boards)
    sampler = RegretSampler(env, size=4, replay=1)
    for _ in range(8):
        env.get_wrapper_attr("set_maps")(*sampler.update(np.array([2, 1, 2, 2])))
    assert played(env, 50).keys() == {1, 3}  # going right, then down, wins on the others


def test_more_episodes_estimate_regret_better():
    errors = []
    for episodes in (2, 200):
        sampler = RegretSampler(env := training_env(), size=30, episodes=episodes)
        sampler.update(UNIFORM)
        errors.append(np.abs(sampler.regret - evaluate(UNIFORM, env, sampler.buffer).regret).mean())
    assert 0 < errors[1] < errors[0] / 2
    sampler.update(WithMemory(lambda: lambda _: 0))


@pytest.mark.parametrize("episodes", [None, 2])
def test_a_seed_repeats_and_a_saved_state_goes_on(episodes):
    one, same, other = (
        RegretSampler(training_env(), 6, episodes=episodes, seed=seed) for seed in (1, 1, 2)
    )
    assert one.update(UNIFORM) == same.update(UNIFORM) != other.update(UNIFORM)
    other.load_state_dict(json.loads(json.dumps(one.state_dict())))
    assert one.update(UNIFORM) == other.update(UNIFORM)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (make(fixed_map=["SG"]), {}, "fixed_map"),
        (make(), {}, "map_seed"),
        (training_env(), {"size": 0}, "size"),
        (training_env(), {"size": 10**9}, "size"),
        (training_env(), {"replay": float("nan")}, "replay"),
        (training_env(), {"episodes": 0}, "episodes"),
        (training_env(observe_last_step=True), {}, "last step.*sampled-regret"),
        (gym.wrappers.FlattenObservation(training_env()), {}, "Flatten.*sampled-regret"),
    ],
)
def test_what_has_no_regret_to_go_by_is_refused(env, arguments, message):
    with pytest.raises(ValueError, match=message):
        RegretSampler(env, **arguments).update(lambda _: 0)


def test_learnability_keeps_the_lakes_nearest_an_even_chance():
    env = training_env(num_maps=30, first_map=100, width=4, height=4, hole_prob=0.1, min_hops=1)
    sampler, table = RegretSampler(env, size=5, score="learnability"), UNIFORM[:16]
    for _ in range(40):
        _, weights = sampler.update(table)
    chances = []
    for lake in range(100, 130):
        env.reset(options={"map_index": lake})
        chances.append(by_induction(env, table, 20)[0])
    scores = np.multiply(chances, np.subtract(1, chances))
    assert max(chances) > 0.6  # so that the easiest lakes are not the answer
    best = np.sort(scores)[::-1][:5]
    assert scores[sampler.buffer - 100] == pytest.approx(best)
    assert weights[:5] == pytest.approx(0.9 * best / best.sum())
