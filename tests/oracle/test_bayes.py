"""`bayes_optimal` against a plain expectimax, values by hand, and real play."""

import pickle
import random
import zlib
from fractions import Fraction
from functools import partial
from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, RecordEpisodeStatistics, TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from examples.bandit_goals import BanditGoals
from examples.cracking_ice import CrackingIce
from examples.noisy_tv import NoisyTV
from pfl import wrappers as w
from pfl.core.wrapped import world_of
from pfl.oracle import bayes_optimal, best_success
from pfl.oracle.bayes._beliefs import Beliefs, Hints, graded
from pfl.oracle.bayes._graph import Graph
from pfl.oracle.bayes._model import Model
from pfl.oracle.bayes._optimal import tighter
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


def random_case(seed, features, sight, clocks=((3, 1), (2, 2), (1, 3))):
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
    steps, episodes = rng.choice(clocks)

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
    world = world_of(env)
    model = Model(world, *prior_lakes(world, 0, prior, weights))
    values = Values(Graph(model, hints, world.time_limit, world.trial_episodes, 10**6))
    return tighter(None, values, Plan(values, width))


def check_against_expectimax(env, prior, weights, plain):
    best, result = float(plain.best()), bayes_optimal(env, prior, weights)
    assert result.exact
    assert result.lower == result.upper == pytest.approx(best, abs=1e-10)
    assert float(plain.earned_by(result.new_agent())) == pytest.approx(best, abs=1e-10)
    for hints, width in (Hints(1, len(prior)), 1), (Hints(3, 1), 2):
        bounds = with_hints(env, prior, weights, hints, width)
        assert bounds.lower - 1e-10 <= plain.earned_by(bounds.new_agent())
        assert best <= bounds.upper + 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "sight"), list(enumerate(SIGHTS)))
def test_each_feature_and_sight_agrees_with_expectimax(seed, sight):
    names = list(FEATURES)
    check_against_expectimax(*random_case(seed, [names[seed % 9], names[(seed + 4) % 9]], sight))


@pytest.mark.slow
@settings(max_examples=10)
@given(cases)
def test_random_cases_agree_with_expectimax(case):
    check_against_expectimax(*case)


def test_the_reference_values():
    for row in reference("bayes_values.jsonl"):
        result = bayes_optimal(w.Trials(make(**row["lake"]), row["episodes"]), row["prior"])
        assert result.exact
        assert result.upper == pytest.approx(float(Fraction(row["value"])), abs=1e-12)


def test_the_last_move_teaches_but_does_not_show_a_fall():
    """To the right is a hole, ice or the goal. Telling the first two apart would earn 4/3."""
    prior = [["GSH", "FFF"], ["FSF", "FGF"], ["FSG", "FFF"]]
    env = w.Trials(make(fixed_map=prior[0], max_episode_steps=1), 2)
    assert bayes_optimal(env, prior).episode_returns == pytest.approx([1 / 3, 2 / 3])
    env = w.Trials(make(fixed_map=prior[0], max_episode_steps=1, hole_reward=-0.03), 2)
    assert bayes_optimal(env, prior).upper == pytest.approx(4 / 3 - 0.01)


class Whims:
    """An arbitrary function of all that it has seen."""

    def __init__(self, seed):
        self.history = seed

    def __call__(self, observation, reward, episode_over):
        self.history = zlib.crc32(repr((observation, reward, episode_over)).encode(), self.history)
        return self.history >> 8 & 3


def test_no_policy_earns_more_than_the_upper_bound():
    env, prior, weights, plain = random_case(3, ["mirrors", "starts"], "index", [(2, 2)])
    upper = with_hints(env, prior, weights, Hints(1), 1).upper
    earned = [plain.earned_by(Whims(seed)) for seed in range(20)]
    assert min(earned) < max(earned) <= plain.best() <= upper + 1e-12


SLIP_RATES = [{"board": ["SMMG", "FFHF", "FFFF"], "success_rate": rate} for rate in (0.2, 0.6, 0.9)]


def slippery(steps, **settings):
    rates = {"slippery_success_rate": [0.2, 0.9], "mirror_prob": 0.1, "step_reward": -0.05}
    return make(width=4, height=3, max_episode_steps=steps, **rates, **settings)


@pytest.mark.slow
def test_more_beliefs_give_tighter_bounds_around_the_value():
    env = w.Trials(slippery(20), 3)
    loose, tight, exact = (bayes_optimal(env, SLIP_RATES, None, n) for n in (100, 5000, 10**6))
    assert (loose.exact, tight.exact, exact.exact) == (False, False, True)
    assert loose.lower <= tight.lower <= exact.upper + 1e-12 < tight.upper < loose.upper
    assert f"from {loose.lower:.4f} to {loose.upper:.4f}" in str(loose)


def test_beliefs_that_fit_give_an_exact_value_however_their_chances_round():
    env = make(map_seed=0, permute_actions=True, mirror_prob=0.3, max_episode_steps=30)
    env.reset(options={"map_index": 57})  # it takes 25,000 beliefs, some on a rounding boundary
    assert bayes_optimal(env).exact


def play(env, agent, **reset):
    """The return of each episode of one trial."""
    (seen, info), reward, done = env.reset(**reset), 0.0, False
    returns = np.zeros(world_of(env).trial_episodes)
    while not done:
        action = agent(seen, np.float32(reward), info["episode_over"])
        seen, reward, done, _, info = env.step(action)
        returns[info["episode_in_trial"]] += reward
    return returns


@pytest.mark.parametrize(
    "settings",
    [
        {"observe_last_step": True, "step_reward": -0.01},
        {"observation": "pixels", "observe_fog": True},
        {"permute_obs": True, "key_and_door": True},
    ],
    ids=str,
)
def test_the_agent_earns_the_value_in_real_trials(settings):
    settings |= {"permute_actions": True, "max_episode_steps": 7}
    env = w.Trials(make(map_seed=1, width=5, height=5, min_border=0, **settings), 2)
    result, lake = pickle.loads(pickle.dumps(bayes_optimal(env))), env.unwrapped.lake.blueprint()
    prior = [lake | {"action_permutation": order} for order in ORDERS]
    env = w.Trials(make(width=5, height=5, maps=prior, **settings), 2)
    returns = [play(env, result.new_agent(), options={"map_index": k}) for k in range(24)]
    assert result.exact
    assert np.mean(returns, axis=0) == pytest.approx(result.episode_returns)
    assert result.episode_returns[0] < result.episode_returns[1]
    assert result.episode_returns.sum() == pytest.approx(result.upper)


@pytest.mark.slow
def test_the_agent_of_two_bounds_earns_the_lower_one_by_monte_carlo():
    env = w.Trials(slippery(12, maps=SLIP_RATES), 2)
    result = bayes_optimal(env, max_beliefs=100)
    totals = [play(env, result.new_agent(), seed=None if k else 0).sum() for k in range(300)]
    assert not result.exact
    assert np.mean(totals) == pytest.approx(result.lower, abs=4 * np.std(totals) / 300**0.5)


def test_what_a_plan_gives_up_counts_as_the_worst_and_its_agent_plays_on(monkeypatch):
    monkeypatch.setattr("pfl.oracle.bayes._plan._NEGLIGIBLE", 0.2)
    env, prior, weights, plain = random_case(0, ["mirrors", "costs"], "index", [(3, 2)])
    result = with_hints(env, prior, weights, Hints(1), 1)
    assert result.lower + 0.01 < plain.earned_by(result.new_agent()) <= result.upper


def test_the_agent_takes_no_detour_for_having_time():
    env = w.Trials(make(fixed_map=["SFF", "FFF", "FFG"]), 1)
    agent, seen = bayes_optimal(env, [0]).new_agent(), env.reset()[0]
    for _ in range(4):
        seen, reward, *_ = env.step(agent(seen, 0.0, False))
    assert reward == 1


def test_an_agent_refuses_another_lake_and_another_trial():
    result = bayes_optimal(make(fixed_map=["SFG"], max_episode_steps=1), [0])
    with pytest.raises(ValueError, match="no lake of the prior gives"):
        result.new_agent()(1, 0.0, False)
    agent = result.new_agent()
    agent(int(agent(0, 0.0, False) == pfl.RIGHT), 0.0, True)
    with pytest.raises(ValueError, match="new_agent"):
        agent(0, 0.0, False)


def test_the_default_prior_is_the_envs_list_with_its_weights():
    sides = [["GSH", "TTT"], ["HSG", "TTT"]]
    env = make(width=3, height=2, maps=sides, map_weights=[1, 3], emit_map=True, emit_q_star=True)
    assert bayes_optimal(env).upper == pytest.approx(0.75)  # infos are not seen
    assert bayes_optimal(env, weights=[9, 1]).upper == pytest.approx(0.9)
    assert bayes_optimal(env, weights=[0, 1]).upper == pytest.approx(1)
    assert bayes_optimal(env, sides).upper == pytest.approx(0.5)
    assert bayes_optimal(env, "actions").upper == pytest.approx(0.5)
    some = make(
        regenerate_on_reset=True, num_maps=3, first_map=5, max_episode_steps=5, start_pos=27
    )
    by_default, others = bayes_optimal(some).upper, bayes_optimal(some, [0, 1, 2]).upper
    assert by_default == bayes_optimal(some, [5, 6, 7]).upper != others


def test_the_actions_are_those_of_the_current_lake_which_is_left_alone():
    env = RecordEpisodeStatistics(make(map_seed=0, mirror_prob=0.6, max_episode_steps=9))
    found = set()
    for number in (0, 1, 2):
        env.reset(seed=0, options={"map_index": number})
        known = bayes_optimal(env, "actions", [1] + [0] * 23)
        assert known.upper == pytest.approx(best_success(env))
        assert (env.unwrapped.map_index, env.unwrapped.lake.tables.action) == (number, None)
        found.add(round(known.upper, 6))
    assert len(found) > 1


def room(goals, side):
    letters = np.full((len(goals), side * side), "F")
    letters[:, side * side // 2], letters[np.arange(len(goals)), goals] = "S", "G"
    return [["".join(row) for row in lake.reshape(side, side)] for lake in letters]


def test_a_dark_room_is_exact_under_fog_too():
    """A corner is 4 steps away, and so is the next. A goal that was found is found again."""
    corners, sizes = room([0, 4, 20, 24], 5), {"width": 5, "height": 5, "max_episode_steps": 8}
    for sight in ({}, {"observation": "window", "observe_fog": True}):
        result = bayes_optimal(w.Trials(make(**sizes, **sight), 3), corners, max_beliefs=2000)
        assert result.exact
        assert result.episode_returns == pytest.approx([0.5, 1, 1])


def test_sweeps_that_are_not_kept_are_done_again(monkeypatch):
    env = w.Trials(slippery(11), 2)
    kept = bayes_optimal(env, SLIP_RATES, max_beliefs=100)
    monkeypatch.setattr("pfl.oracle.bayes._values._KEPT_VALUES", 0)
    again = bayes_optimal(env, SLIP_RATES, max_beliefs=100)
    assert (again.lower, again.upper) == (kept.lower, kept.upper)


@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=8), st.integers(1, 5))
def test_graded_pieces_add_up_to_their_belief(masses, grades):
    nodes, unit = np.arange(len(masses)), np.linspace(0.5, 1, len(masses))
    parent, pieces = graded(Beliefs.of(nodes // 4, nodes, np.array(masses)), unit, grades)
    assert np.bincount(pieces.node, pieces.mass) == pytest.approx(masses, rel=1e-9)
    assert (parent[pieces.owner] == pieces.node // 4).all()
    share = pieces.mass / unit[pieces.node]
    levels = grades * share / np.maximum.reduceat(share, pieces.first)[pieces.owner]
    assert levels == pytest.approx(np.rint(levels))


def test_growth_shows_early_that_beliefs_will_not_fit(monkeypatch):
    sizes, load = [], Graph._load
    monkeypatch.setattr(Graph, "_load", lambda graph: sizes.append(len(graph)) or load(graph))
    monkeypatch.setattr("pfl.oracle.bayes._graph._JUDGED_IF_FINITE", 100)
    with pytest.raises(ValueError, match="max_beliefs=5,000"):
        bayes_optimal(make(width=9, height=9), room([*range(40), *range(41, 81)], 9), None, 5000)
    assert max(sizes) < 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "say what the agent does not know"),
        ({"prior": "goals"}, 'prior must be "actions" or a list'),
        ({"prior": 3}, 'prior must be "actions" or a list'),
        ({"prior": []}, "prior must be a list of 1 to"),
        ({"prior": range(10**9)}, "number of lakes in the prior must be at most"),
        ({"prior": [["SG"]]}, r"prior\[0\] has height 1 and width 2"),
        ({"prior": [["SFG"], ["SMG"]]}, r"prior\[1\].*MirrorIce"),
        ({"prior": [0, 1]}, "as the map is fixed"),
        ({"prior": "actions", "weights": [1, 2]}, "each of 24 lakes"),
        ({"prior": [["SFG"]], "weights": [0]}, "above 0 for some lake"),
        ({"prior": [["SFG"]], "weights": [np.nan]}, "each of weights"),
        ({"prior": "actions", "max_beliefs": 0}, "max_beliefs must be"),
        ({"prior": "actions", "max_beliefs": 3}, "more than max_beliefs=3"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bayes_optimal(make(fixed_map=["SFG"]), **arguments)


def test_stacks_without_an_answer_are_refused():
    for env, message in (
        (pfl.LakeEnv(), "needs a time limit"),
        (w.Trials(make(), 101), "time limit x episodes"),
        (FrameStackObservation(make(), 2), "FrameStackObservation"),
    ):
        with pytest.raises(ValueError, match=message):
            bayes_optimal(env, "actions")
