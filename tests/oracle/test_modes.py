"""The oracle is exact on lakes with state beyond the position."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from pfl import wrappers as w
from pfl.oracle import Expert, best_success, evaluate
from tests.oracle.plain import by_induction, monte_carlo
from tests.support import make

SMALL = {"map_seed": 0, "width": 5, "height": 4, "min_border": 0, "max_border": 0, "hole_prob": 0.1}


class Toll(pfl.Layer):
    """Every third step costs, and then plain ice carries the agent to the right."""

    mode_count = 3

    def __init__(self, env):
        super().__init__(env)

    def next_mode(self, lakes, moves):
        return (moves.mode + 1) % 3

    def move_reward(self, lakes, moves):
        return -0.05 * (moves.mode == 2)

    def dynamics(self, lakes, tables):
        carried = (lakes.mode == 2).reshape(-1, 1, 1)
        tables.slip["F"] = np.where(carried, np.eye(4)[[pfl.RIGHT] * 4], np.eye(4))


FEATURES = {
    "key": w.KeyAndDoor,
    "coin": lambda env: w.Coins(env, 1),
    "thin": lambda env: w.ThinIce(env, 1),
    "toll": Toll,
    "mirrors": lambda env: w.MirrorIce(env, 0.3, (0.3, 0.9)),
    "pay": lambda env: w.StepRewards(env, -0.01, -0.5),
}


def lake_with(names, horizon, **more):
    env = make(**SMALL, max_episode_steps=horizon, **more)
    for name in names:
        env = FEATURES[name](env)
    return env


def scores(result, row):
    return [getattr(result, n)[row] for n in ("success", "returns", "best_success", "best_return")]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.sets(st.sampled_from(list(FEATURES)), min_size=1, max_size=4), st.integers(0, 10**6))
def test_scores_match_a_plain_loop(names, number):
    env = lake_with(sorted(names), 14)
    table = np.random.default_rng(number).dirichlet([1] * 4, env.observation_space.n)
    result = evaluate(table, env, [number + 1, number])
    env.reset(options={"map_index": number})
    assert result.exact
    assert scores(result, 1) == pytest.approx(by_induction(env, table, 14), abs=1e-12)
    assert best_success(env) == pytest.approx(result.best_success[1])


def test_a_lakes_score_does_not_depend_on_its_batch():
    """Lakes that have settled drop out of a large batch."""
    env = make(map_seed=0, mirror_prob=0.04, coin_count=1)
    table = np.random.default_rng(0).choice([1, 2], 128)
    together = evaluate(table, env, 300)
    for row in range(0, 300, 20):
        assert scores(together, row) == pytest.approx(scores(evaluate(table, env, [row]), 0))


def hashed(seen):
    """A policy that every observed value sways."""
    values = np.ravel(seen).astype(np.float64)
    weights = np.sin(values @ np.cos(np.arange(len(values))) * np.arange(11, 15) ** 2) + 1.3
    return weights / weights.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    "observer",
    [
        w.GridObservation,
        w.EgocentricObservation,
        w.WindowObservation,
        partial(w.PixelObservation, size=10),
    ],
)
def test_observed_modes_match_play(observer):
    env = observer(lake_with(["key", "coin", "thin", "toll"], 25, permute_actions=True))
    exact = evaluate(hashed, env, [2])
    sampled = evaluate(hashed, env, [2], sampled=True, episodes=600)
    assert exact.exact
    assert sampled.returns[0] == pytest.approx(exact.returns[0], abs=4 * sampled.returns_error)

    # A greedy policy on a lake without slips has one episode, which must match to the last digit.
    env = observer(lake_with(["key", "coin", "thin", "toll"], 25, step_reward=-0.01))
    greedy = evaluate(hashed, env, 30, deterministic=True)
    played = [monte_carlo(env, lambda: lambda s: hashed(s).argmax(), k, 1)[1] for k in range(30)]
    assert greedy.returns == pytest.approx(played)
    assert len(set(np.round(played, 6))) > 3


def test_a_table_over_modes_matches_monte_carlo():
    env = lake_with(["key", "coin", "thin", "mirrors"], 30, permute_obs=True, permute_actions=True)
    env.reset(options={"map_index": 1})
    table = 0.6 * np.eye(4)[pfl.oracle.optimal_actions(env)] + 0.1
    result = evaluate(table, env)
    assert 0.1 < result.success[0] < 0.9
    played = monte_carlo(env, lambda: table.__getitem__, 1, 2000)
    assert scores(result, 0)[:2] == pytest.approx(played, abs=0.035)


def test_the_expert_fetches_keys_and_coins():
    env = make(map_seed=0, key_and_door=True, coin_count=2, thin_ice_count=1)
    result = evaluate(Expert(env), env, 40)
    assert result.success.min() == 1
    np.testing.assert_allclose(result.regret, 0, atol=1e-12)
    assert result.returns.max() == pytest.approx(1.2)
