"""`bayes_optimal` against a plain expectimax, values by hand, and real play."""

import random
from fractions import Fraction
from functools import partial
from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from examples.bandit_goals import BanditGoals
from examples.cracking_ice import CrackingIce
from examples.noisy_tv import NoisyTV
from pfl import wrappers as w
from pfl.oracle import bayes_optimal
from pfl.oracle.bayes._beliefs import Hints
from pfl.oracle.bayes._graph import Graph
from pfl.oracle.bayes._model import Model
from pfl.oracle.bayes._optimal import _tighter
from pfl.oracle.bayes._plan import Plan
from pfl.oracle.bayes._prior import prior_lakes
from pfl.oracle.bayes._values import Values
from tests.oracle.plain_bayes import PlainBayes
from tests.support import make, reference

ORDERS = [list(order) for order in permutations(range(4))]


class Underfoot(pfl.Layer):
    """A dict: the letter underfoot, and the row. Many states look alike."""

    def __init__(self, env):
        super().__init__(env)

    def space(self, shape, letters, goal_range, shared):
        return gym.spaces.Dict(letter=gym.spaces.Discrete(128), row=gym.spaces.Discrete(shape[0]))

    def observe(self, view):
        letters = view.window(0)[:, 0, 0].astype(np.int64)
        return {"letter": letters, "row": view.state // view.shape[1]}


class Sonar(pfl.Layer):
    """Sees through the fog, but only once the agent has cleared three tiles."""

    reads_hidden = True

    def __init__(self, env):
        super().__init__(env)

    def space(self, shape, letters, goal_range, shared):
        return gym.spaces.Box(0, shape[0] * shape[1], (1,), np.int64)

    def observe(self, view):
        return (view.goals.argmax(axis=1) * ((~view.hidden).sum(axis=1) > 2))[:, None]


# The letters that each puts on a board, and its layer.
FEATURES = {
    "plain": ("", lambda env: env),
    "starts": ("S", lambda env: env),
    "mirrors": ("MM", partial(w.MirrorIce, prob=0, success_rate=0.5)),
    "sleighs": ("WW", partial(w.Sleighs, pairs=1)),
    "key": ("KD", w.KeyAndDoor),
    "costs": ("", partial(w.StepRewards, step=-0.125, hole=-0.5)),
    "cracks": ("%", partial(CrackingIce, risk=0.5)),
    "bandit": ("G", partial(BanditGoals, chances=(0.5, 1.0))),
    "tv": ("V", partial(NoisyTV, channels=2)),
}
SIGHTS = {
    "index": [],
    "permuted": [w.PermuteObservations],
    "last step": [w.ObserveLastStep],
    "underfoot": [partial(w.WindowObservation, radius=0)],
    "window": [partial(w.WindowObservation, radius=1)],
    "dict": [Underfoot, w.ObserveLastStep],
    "fogged window": [w.FogOfWar, partial(w.WindowObservation, radius=1, fog=True)],
    "fogged grid": [partial(w.FogOfWar, persist=False), partial(w.GridObservation, fog=True)],
    "fogged compass": [
        partial(w.FogOfWar, radius=1),
        partial(w.EgocentricObservation, radius=0, fog=True),
    ],
    "sonar": [w.FogOfWar, Sonar],
}


def random_case(seed, features, sight):
    """An env, a prior with weights, and the plain solver of that."""
    rng = random.Random(seed)
    letters = list(("SGH" + "".join(FEATURES[name][0] for name in features)).ljust(8, "F"))
    rng.shuffle(letters)
    prior = []
    for _ in range(rng.randint(2, 4)):
        one, other = rng.sample(range(8), 2)
        letters[one], letters[other] = letters[other], letters[one]
        lake = {"board": ["".join(letters[:4]), "".join(letters[4:])]}
        lake["action_permutation"] = rng.choice(ORDERS[:3])
        if sight == "permuted":
            lake["obs_permutation"] = [*rng.sample(range(3), 3), *range(3, 8)]
        prior.append(lake)
    steps, episodes = rng.choice([(4, 1), (2, 2), (3, 2), (1, 3)])

    def stack(lake):
        env = w.PermuteActions(pfl.LakeEnv(fixed_map=lake))
        for layer in [FEATURES[name][1] for name in features] + SIGHTS[sight]:
            env = layer(env)
        return env

    weights = [rng.randint(1, 3) for _ in prior]
    events = {"cracks", "bandit", "tv"} & set(features)
    grain = 2 ** max(len(events) + 2 * ("mirrors" in features), "starts" in features)
    plain = PlainBayes([stack(lake) for lake in prior], steps, episodes, weights, grain)
    return w.Trials(TimeLimit(stack(prior[0]), steps), episodes), prior, weights, plain


cases = st.builds(
    random_case,
    st.integers(0, 10**6),
    st.lists(st.sampled_from(list(FEATURES)), min_size=2, max_size=2, unique=True),
    st.sampled_from(list(SIGHTS)),
)
pytestmark = pytest.mark.filterwarnings("ignore:.*is unsolvable")


def with_hints(env, prior, weights, hints, width):
    """One attempt of `bayes_optimal`, which would go on to a better one."""
    world = pfl.core.wrapped.world_of(env)
    model = Model(world, *prior_lakes(world, 0, prior, weights))
    values = Values(Graph(model, hints, world.time_limit, world.trial_episodes, 10**6))
    return _tighter(None, values, Plan(values, width))


def check_against_expectimax(env, prior, weights, plain):
    best, result = float(plain.best()), bayes_optimal(env, prior, weights)
    assert result.exact
    assert result.lower == result.upper == pytest.approx(best, abs=1e-10)
    assert float(plain.earned_by(result.new_agent())) == pytest.approx(best, abs=1e-10)
    for hints, width in (Hints(1, len(prior)), 1), (Hints(3, 1), 2):
        bounds = with_hints(env, prior, weights, hints, width)
        assert bounds.lower - 1e-10 <= plain.earned_by(bounds.new_agent())
        assert best <= bounds.upper + 1e-10


@pytest.mark.parametrize(("seed", "sight"), list(enumerate(SIGHTS)))
def test_each_feature_and_sight_agrees_with_expectimax(seed, sight):
    names = list(FEATURES)
    check_against_expectimax(*random_case(seed, [names[seed % 9], names[(seed + 4) % 9]], sight))


@pytest.mark.slow
@settings(max_examples=12)
@given(cases)
def test_random_cases_agree_with_expectimax(case):
    check_against_expectimax(*case)


def test_the_reference_values():
    for row in reference("bayes_values.jsonl"):
        result = bayes_optimal(w.Trials(make(**row["lake"]), row["episodes"]), row["prior"])
        assert result.exact
        assert result.upper == pytest.approx(float(Fraction(row["value"])), abs=1e-12)
