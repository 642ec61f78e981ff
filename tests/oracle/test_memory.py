"""Whatever has memory, or sits behind another library's wrapper, is played and said to be."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers as gw
from scipy.stats import binomtest

from pfl import wrappers as w
from pfl.oracle import Expert, WithMemory, evaluate
from tests.oracle.plain import monte_carlo
from tests.support import make

DETOUR = ["SFH", "HFG"]  # right, down, right


class Script:
    def __init__(self):
        self.moves = iter([2, 1, 2])

    def __call__(self, seen):
        return next(self.moves, 0)


class ScriptModel:
    """The same, in the form of SB3's recurrent `predict`."""

    def predict(self, seen, state=None, episode_start=None, deterministic=False):
        state = np.zeros(len(seen), int) if state is None else state
        return np.array([2, 1, 2, 0])[state.clip(max=3)], state + 1


@pytest.mark.parametrize("policy", [WithMemory(Script), ScriptModel()])
def test_each_episode_has_its_own_memory(policy):
    env = make(fixed_map=DETOUR, is_slippery=True, slippery_success_rate=0.8, max_episode_steps=3)
    result = evaluate(policy, env, episodes=5000)
    low, high = result.success_interval
    assert low < 0.8**3 < high < low + 0.03
    assert result.best_success[0] == pytest.approx(0.8**3)
    assert not result.exact
    assert all(part in str(result) for part in ("95% interval", "best possible", "has memory"))


@pytest.mark.parametrize("rate", [0, 0.8, 1])
def test_the_interval_is_scipys_wilson_interval(rate):
    env = make(fixed_map=DETOUR, is_slippery=True, slippery_success_rate=rate, max_episode_steps=3)
    result = evaluate(WithMemory(Script), env, episodes=40)
    wilson = binomtest(round(40 * result.success[0]), 40).proportion_ci(method="wilson")
    assert result.success_interval == pytest.approx(wilson)


@pytest.mark.slow
def test_the_interval_covers_the_exact_score():
    env, table = make(map_seed=0, mirror_prob=0.3, max_episode_steps=20), np.full((64, 4), 0.25)
    exact = evaluate(table, env, 5).success.mean()
    runs = [evaluate(table, env, 5, sampled=True, episodes=40, seed=seed) for seed in range(100)]
    covered = sum(low <= exact <= high for low, high in (run.success_interval for run in runs))
    assert covered >= 90
    assert np.mean([np.diff(run.success_interval) for run in runs]) < 0.12
    again = evaluate(table, env, 5, sampled=True, episodes=40, seed=99)
    assert again.summary() == runs[99].summary() != runs[98].summary()


def after_last_action(seen):
    return [2, 2, 1, 2, 2][int(seen[-5:-1] @ np.arange(1, 5)) - 1]


def test_the_last_step_is_observed_as_in_the_env():
    env = make(map_seed=0, observe_last_step=True, step_reward=-0.1, max_episode_steps=9)
    result = evaluate(after_last_action, env, 30, episodes=1)
    assert "last step" in result.method
    played = [monte_carlo(env, lambda: after_last_action, k, 1)[1] for k in range(30)]
    assert result.returns == pytest.approx(played)
    assert evaluate(Expert(env), env, 3).exact


def checksum(seen):
    values = (
        np.concatenate([np.ravel(v) for v in seen.values()]) if isinstance(seen, dict) else seen
    )
    return int(abs(np.ravel(values) @ np.cos(np.arange(np.size(values)))) * 100) % 4


def reading_the_env(env):
    space = gym.spaces.Box(0, 64, (1,), int)
    return gw.TransformObservation(env, lambda _: np.array([env.unwrapped.s]), space)


@pytest.mark.parametrize(
    ("wrap", "observation"),
    [
        (lambda env: gw.FrameStackObservation(env, 3), "index"),
        (gw.FlattenObservation, "grid"),
        (lambda env: gw.FlattenObservation(gw.FrameStackObservation(env, 2)), "egocentric"),
        (lambda env: gw.TimeAwareObservation(env, flatten=False), "index"),
        (lambda env: gw.FlattenObservation(w.Coins(gw.RecordEpisodeStatistics(env), 0)), "index"),
        (reading_the_env, "index"),
    ],
)
def test_other_libraries_observation_wrappers_are_played_through(wrap, observation):
    settings = {"observation": observation, "observe_fog": observation == "grid"}
    env = wrap(make(map_seed=0, step_reward=-0.1, max_episode_steps=12, **settings))
    before = env.reset(seed=0)[0], env.unwrapped.s
    result = evaluate(checksum, env, 25, episodes=1)
    assert (env.unwrapped.map_index, env.unwrapped.s) == (0, before[1])
    assert "Observation" in result.method
    assert not result.exact
    played = [monte_carlo(env, lambda: checksum, k, 1)[1] for k in range(25)]
    assert result.returns == pytest.approx(played)
    assert len(set(np.round(played, 6))) > 1
    assert result.best_success.min() == 1


class Sticky(gym.Wrapper):
    def step(self, action):
        return self.env.step(0)


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (lambda _: 1, Sticky(make()), "Sticky changes more than the observation"),
        (lambda _: 1, gw.NormalizeReward(make(fixed_map=["S", "G"])), "NormalizeReward changes"),
        (WithMemory(Script), make(max_episode_steps=-1), "pass horizon"),
        (WithMemory(lambda agent=Script(): agent), make(), "one agent twice"),  # noqa: B008
        (WithMemory(lambda: 3), make(), "a callable"),
    ],
)
def test_what_cannot_be_played_is_refused(policy, env, message):
    with pytest.raises(ValueError, match=message):
        evaluate(policy, env)


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [True, False])
def test_recurrent_ppo_is_played_as_its_own_predict_plays(deterministic):
    contrib = pytest.importorskip("sb3_contrib")
    env = make(map_seed=0, step_reward=-0.1, max_episode_steps=8, observation="egocentric")
    network = {"lstm_hidden_size": 8, "net_arch": [], "ortho_init": False}
    model = contrib.RecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs=network)
    for weights in model.policy.parameters():
        weights.data *= 4 if deterministic else 1  # so that its memory decides
    model.policy.action_net.weight.data *= 1 if deterministic else 1e6  # and sampling does not

    def new_agent(remembers=True):
        state = None

        def act(seen):
            nonlocal state
            action, state = model.predict(seen, state if remembers else None, deterministic=True)
            return int(action)

        return act

    result = evaluate(model, env, 25, deterministic=deterministic, episodes=2)
    assert "has memory" in result.method
    played = [monte_carlo(env, new_agent, k, 1)[1] for k in range(25)]
    assert result.returns == pytest.approx(played)
    assert played != [monte_carlo(env, lambda: new_agent(False), k, 1)[1] for k in range(25)]
