from functools import partial

import numpy as np
import pytest

pytest.importorskip("stable_baselines3")
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecVideoRecorder

import pfl.sb3
from pfl import LEFT, RIGHT, UP
from pfl.oracle import evaluate
from tests.support import EVERYTHING, LAYERS, PRESET, make, stack

FRESH = {"regenerate_on_reset": True, "map_seed": 0}
pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("observation", ["index", "grid", "egocentric"])
def test_sb3s_check_env(observation):
    settings = {**EVERYTHING, **FRESH, "permute_obs": observation == "index"}
    check_env(
        make(**settings, observation=observation, render_mode="rgb_array"), skip_render_check=False
    )


def lakes_of(envs):
    envs.reset()
    numbers = []
    for _ in range(30):
        envs.step(np.zeros(envs.num_envs, int))
        numbers.append(envs.get_attr("map_index"))
    envs.close()
    return np.array(numbers).T.tolist()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("hand_built", [False, True])
def test_workers_see_different_lakes_and_reruns_the_same(method, hand_built):
    if hand_built:
        vec = partial(make_vec_env, partial(stack, list(LAYERS), max_episode_steps=4), 2, seed=0)
    else:
        settings = {**FRESH, "max_episode_steps": 4}
        vec = partial(make_vec_env, f"pfl:{PRESET}", 2, seed=0, env_kwargs=settings)
    first, second = lakes_of(
        vec(vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": method})
    )
    assert len(set(first)) > 2
    assert not set(first) & set(second)
    assert lakes_of(vec()) == [first, second]


@pytest.mark.parametrize("observation", ["index", "egocentric"])
def test_the_native_vec_env_equals_dummy_vec_env(observation):
    settings = {**FRESH, "observation": observation, "emit_q_star": True, "emit_map": True}
    settings |= {"max_episode_steps": 5, "step_reward": -0.1, "min_hops": 1}
    ours, theirs = (
        pfl.sb3.make_vec_env(4, 3, **settings),
        make_vec_env(PRESET, 4, 3, env_kwargs=settings),
    )
    np.testing.assert_equal(ours.reset(), theirs.reset())
    endings = set()
    for actions in np.random.default_rng(0).integers(4, size=(150, 4)):
        lakes = theirs.get_attr("map_index")
        mine, expected = ours.step(actions), theirs.step(actions)
        for env in np.flatnonzero(mine[2]):
            del mine[3][env]["episode"]["t"], expected[3][env]["episode"]["t"]
            won = mine[3][env].pop("is_success")
            assert mine[3][env].pop("map_index") == lakes[env]
            assert won == (mine[1][env] == 1)
            endings.add((won, mine[3][env]["TimeLimit.truncated"]))
        np.testing.assert_equal(mine, expected)
    assert len(endings) == 3


def test_reset_options_per_env():
    envs = pfl.sb3.make_vec_env(2, stack=stack(["Wind"]))
    envs.set_options([{"map_index": 4}, {"map_index": 9}])
    envs.reset()
    assert envs.get_attr("map_index") == [4, 9]


@pytest.mark.filterwarnings("ignore:Training and eval env")
@pytest.mark.parametrize("native", [False, True])
def test_training_with_evaluation_and_video(native, tmp_path):
    def envs():
        settings = {**FRESH, "observation": "egocentric", "max_episode_steps": 10}
        if native:
            return pfl.sb3.make_vec_env(2, 0, render_mode="rgb_array", **settings)
        return make_vec_env(PRESET, 2, 0, monitor_dir=str(tmp_path), env_kwargs=settings)

    filmed = VecVideoRecorder(envs(), str(tmp_path), lambda step: step == 0, video_length=4)
    callback = EvalCallback(
        envs(), eval_freq=16, n_eval_episodes=2, log_path=str(tmp_path), verbose=0
    )
    model = PPO("MlpPolicy", filmed, n_steps=32, seed=0).learn(64, callback)
    filmed.close()
    assert len(callback.evaluations_results) == 2
    assert len(model.ep_info_buffer) > 3
    assert next(tmp_path.glob("*.mp4")).stat().st_size > 1000


@pytest.mark.parametrize("kind", [PPO, DQN])
def test_exact_scores_of_a_model_agree_with_sb3s_own(kind):
    settings = {"fixed_map": ["SFG", "FHF"], "is_slippery": True, "max_episode_steps": 8}
    envs = pfl.sb3.make_vec_env(64, 0, **settings)
    model = kind("MlpPolicy", envs, seed=1)
    sampled, _ = evaluate_policy(model, envs, 4000, deterministic=kind is DQN)
    assert evaluate(model, make(**settings)).returns[0] == pytest.approx(sampled, abs=0.025)


@pytest.mark.parametrize("finished", ["leave", "park"])
def test_shared_slots_end_together_and_only_the_late_are_truncated(finished):
    envs = pfl.sb3.make_shared_vec_env(2, fixed_map=["GSFF"], max_cycles=3, finished=finished)
    envs.reset()
    steps = [envs.step(np.array([LEFT, RIGHT, UP, UP])) for _ in range(3)]
    assert [step[1].tolist() for step in steps] == [[1, 0, 0, 0], [0] * 4, [0] * 4]
    assert [step[2].tolist() for step in steps] == [[False] * 4, [False] * 4, [True] * 4]
    assert [info["finished"] for info in steps[0][3]] == [True, False, False, False]
    seen, _, _, infos = steps[-1]
    assert seen.tolist() == [1] * 4
    assert [info["terminal_observation"] for info in infos] == [0, 3, 1, 1]
    assert [info["TimeLimit.truncated"] for info in infos] == [False, True, True, True]
    assert [(info["episode"]["r"], info["is_success"]) for info in infos[:2]] == [
        (1, True),
        (0, False),
    ]


def test_shared_lakes_are_seedable():
    def lakes(seed):
        return lakes_of(pfl.sb3.make_shared_vec_env(2, seed, max_cycles=3, **FRESH))

    first = lakes(0)
    assert first == lakes(0) != lakes(9)
    assert first[0] == first[1] != first[2]


def test_shared_slots_have_a_picture_each_and_tell_the_lake_that_ended():
    envs = pfl.sb3.make_shared_vec_env(2, 0, max_cycles=1, render_mode="rgb_array", **FRESH)
    envs.reset()
    assert len(envs.get_images()) == envs.num_envs == 4
    lakes = envs.get_attr("map_index")
    assert [info["map_index"] for info in envs.step(np.zeros(4, int))[3]] == lakes
    with pytest.raises(ValueError, match="takes no indices"):
        envs.set_attr("hole_prob", 0.1, indices=[0])


@pytest.mark.parametrize("rewards", ["individual", "team"])
def test_idle_slots_are_not_learnt_from_and_later_pay_goes_to_the_last_move(rewards):
    board = ["HSFG"]  # a finished agent stands on tile 0 or 3
    envs = pfl.sb3.make_shared_vec_env(4, 0, fixed_map=board, rewards=rewards, max_cycles=99)
    model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, gamma=0.9, gae_lambda=1, seed=0)
    model.learn(512, pfl.sb3.SkipIdleSlots())
    buffer = model.rollout_buffer
    used = np.concatenate([batch.observations.ravel() for batch in buffer.get(64)])
    playing = np.isin(buffer.observations.ravel(), [1, 2])
    assert set(used) == {1, 2}
    assert len(used) == playing.sum() < 400

    returns, paid, starts = buffer.returns.reshape(8, 64), buffer.rewards.T, buffer.episode_starts.T
    for slot, step in zip(*playing.reshape(8, 64).nonzero(), strict=True):
        if (later := starts[slot, step + 1 :]).any():
            rest = paid[slot, step : step + 1 + later.argmax()]
            assert returns[slot, step] == pytest.approx(
                rest @ 0.9 ** np.arange(len(rest)), abs=1e-5
            )


def test_skipping_idle_slots_is_refused_for_dqn():
    model = DQN("MlpPolicy", pfl.sb3.make_shared_vec_env(1), buffer_size=10)
    with pytest.raises(ValueError, match="PPO or A2C, not DQN"):
        model.learn(4, pfl.sb3.SkipIdleSlots())
