import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import pfl
from examples.cliff import BOARD, Cliff
from examples.goal_conditioned import CANVAS, TERRAIN, GoalConditioned
from pfl import oracle, shared_lake_v0
from pfl import wrappers as w
from tests.support import make, plain_move


def conditioned(*more, limit=12):
    env = w.RegenerateOnReset(GoalConditioned(pfl.LakeEnv(map_seed=0, **CANVAS)))
    for layer in more:
        env = layer(env)
    return gym.wrappers.TimeLimit(env, limit)


def toward_the_goal(seen):
    down, right = seen["goal"] - seen["agent"]
    if abs(down) > abs(right):
        return pfl.DOWN if down > 0 else pfl.UP
    return pfl.RIGHT if right > 0 else pfl.LEFT


def test_the_terrain_stays_and_the_start_and_goal_move():
    env, pairs = conditioned(), set()
    for seed in range(30):
        seen, lake = env.reset(seed=seed)[0], env.unwrapped.lake
        assert [row.replace("S", "F").replace("G", "F") for row in lake.board] == TERRAIN
        pair = tuple(divmod(lake.states(letter)[0], 7) for letter in "SG")
        assert (tuple(seen["agent"]), tuple(seen["goal"])) == pair
        pairs.add(pair)
    assert len(pairs) > 25


@pytest.mark.parametrize("more", [(), (w.ObserveLastStep,)])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_dicts_in_the_vector_env_equal_those_of_single_envs(mode, more):
    native = pfl.vectorize(conditioned(*more), 3, mode)
    sync = SyncVectorEnv([lambda: conditioned(*more)] * 3, autoreset_mode=mode)
    np.testing.assert_equal(native.reset(seed=0)[0], sync.reset(seed=0)[0])
    for step, actions in enumerate(np.random.default_rng(0).integers(4, size=(40, 3))):
        if step == 20:  # so that two worlds are in play
            native.set_attr("min_hops", 4), sync.set_attr("min_hops", 4)
        ours, theirs = native.step(actions), sync.step(actions)
        assert ours[0] in native.observation_space
        np.testing.assert_equal(ours[:4], theirs[:4])
        np.testing.assert_equal(
            list(ours[4].get("final_obs", ())), list(theirs[4].get("final_obs", ()))
        )


def test_dicts_on_shared_lakes():
    one = shared_lake_v0.parallel_env(2, stack=conditioned(), collisions="none")
    many = shared_lake_v0.vector_env(1, 2, stack=conditioned(), collisions="none")
    seen, batch = one.reset(seed=0)[0], many.reset(seed=0)[0]
    while len(one.agents) == 2:
        assert seen["agent_1"] in one.observation_space("agent_1")
        np.testing.assert_equal(seen["agent_1"], {key: batch[key][0, 1] for key in batch})
        seen = one.step({"agent_0": pfl.UP, "agent_1": pfl.LEFT})[0]
        batch = many.step([[pfl.UP, pfl.LEFT]])[0]
    assert oracle.exploitability(toward_the_goal, one)[0] >= 0


def test_the_oracle_scores_dicts_exactly():
    env, wins = conditioned(), []
    for number in range(30):
        seen, ended = env.reset(options={"map_index": number})[0], False
        while not ended:
            seen, _, terminated, truncated, _ = env.step(toward_the_goal(seen))
            ended = terminated or truncated
        wins.append(env.unwrapped.won)
    exact, played = (
        oracle.evaluate(toward_the_goal, env, 30, sampled=s, episodes=1) for s in (0, 1)
    )
    assert exact.exact
    assert exact.success.tolist() == played.success.tolist() == wins
    assert 0 < sum(wins) < 30


@pytest.mark.slow
def test_sb3_learns_from_dicts_and_is_scored():
    sb3, algorithms = pytest.importorskip("pfl.sb3"), pytest.importorskip("stable_baselines3")
    for envs in (
        sb3.make_vec_env(2, 0, stack=conditioned()),
        sb3.make_shared_vec_env(1, 0, stack=conditioned()),
    ):
        model = algorithms.PPO("MultiInputPolicy", envs, n_steps=32, n_epochs=1).learn(64)
        assert oracle.evaluate(model, conditioned(), 3).exact


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_the_mask_is_0_where_the_intended_move_is_a_bump(seed):
    env = make(
        map_seed=seed, tree_prob=0.2, mirror_prob=0.3, permute_actions=True, emit_action_mask=True
    )
    lake = env.unwrapped.lake
    env.reset()
    for state in lake.states("SFM"):
        env.unwrapped.s = state
        moves = [
            plain_move(lake.board, state, way) != state for way in lake.data["action_permutation"]
        ]
        assert env.get_wrapper_attr("action_masks")().tolist() == (
            moves if any(moves) else [True] * 4
        )


@pytest.mark.filterwarnings("ignore:fixed_map is unsolvable")
def test_the_mask_is_taxis_in_form_and_follows_doors_and_redirects():
    def mask(env):
        return w.EmitActionMask(env).reset()[1]["action_mask"]

    taxi = gym.make(next(name for name in gym.registry if name.startswith("Taxi"))).reset()[1]
    boxed_in = mask(pfl.LakeEnv(fixed_map=["STG"]))
    assert (boxed_in.dtype, boxed_in.tolist()) == (taxi["action_mask"].dtype, [1, 1, 1, 1])
    assert mask(Cliff(pfl.LakeEnv(fixed_map=BOARD))).tolist() == [0, 0, 1, 1]
    env = make(fixed_map=["KSDG"], emit_action_mask=True)
    assert env.reset()[1]["action_mask"].tolist() == [1, 0, 0, 0]
    env.step(pfl.LEFT)
    assert env.step(pfl.RIGHT)[4]["action_mask"].tolist() == [1, 0, 1, 0]


@pytest.mark.slow
def test_maskable_ppo_never_bumps_and_is_scored_with_its_masks():
    contrib, sb3 = pytest.importorskip("sb3_contrib"), pytest.importorskip("pfl.sb3")
    lake = {"fixed_map": ["SFG"], "emit_action_mask": True, "max_episode_steps": 2}
    for envs in (
        make(**lake),
        sb3.make_shared_vec_env(1, 0, n_agents=1, fixed_map=["SFG"], emit_action_mask=True),
        sb3.make_vec_env(2, 0, **lake),
    ):
        model = contrib.MaskablePPO(
            "MlpPolicy", envs, n_steps=32, batch_size=32, n_epochs=1, seed=0
        ).learn(32)
        assert set(model.rollout_buffer.actions.ravel()) == {pfl.LEFT, pfl.RIGHT}
    for sampled in (False, True):  # without the masks it would be about 1/16
        result = oracle.evaluate(model, make(**lake), sampled=sampled, episodes=1000)
        assert result.success[0] == pytest.approx(0.5, abs=0.15)
