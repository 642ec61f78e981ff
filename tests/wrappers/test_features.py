from collections import Counter

import numpy as np
import pytest

from pfl import DOWN, LEFT, RIGHT, UP, LakeEnv
from pfl import wrappers as w
from tests.support import lakes, make, stack


def visits(env, actions):
    env.reset(seed=0)
    return [env.step(action)[0] for action in actions]


def test_mirrors_slip_at_the_stated_rate():
    env, ends = w.MirrorIce(LakeEnv(fixed_map=["SFF", "FMF", "FFG"]), success_rate=0.6), Counter()
    env.reset(seed=0)
    for _ in range(5000):
        env.unwrapped.s = 4
        ends[env.step(RIGHT)[0]] += 1 / 5000
    assert ends == pytest.approx({5: 0.6, 1: 0.2, 7: 0.2}, abs=0.02)
    assert len(env.unwrapped.P[0][RIGHT]) == 1


def test_mirror_share_of_the_ice():
    counts = Counter("".join("".join(x.board) for x in lakes(stack(["MirrorIce"]), 300)))
    assert counts["M"] / (counts["M"] + counts["F"]) == pytest.approx(0.3, abs=0.02)


def test_sleighs_warp_on_entry_only():
    assert visits(make(fixed_map=["SWFWG"]), [RIGHT, UP, UP]) == [3, 3, 3]
    assert visits(make(fixed_map=["SWTWFG"]), [RIGHT, LEFT, RIGHT, RIGHT]) == [3, 3, 4, 5]
    assert visits(make(fixed_map=["SWWG"]), [RIGHT, LEFT, RIGHT]) == [2, 2, 3]
    assert visits(make(fixed_map=["SWW", "WFW", "FFG"]), [DOWN]) == [5]


def test_goal_rewards_are_uniform_and_a_blueprints_win():
    rewards = [
        r for x in lakes(stack(["GoalRewards"]), 500) for r in x.blueprint()["rewards"].values()
    ]
    assert np.quantile(rewards, [0, 0.5, 1]) == pytest.approx([-0.5, 0.75, 2], abs=0.15)
    env = make(fixed_map={"board": ["SG"], "rewards": {"1": 7}}, goal_reward_low=0)
    env.reset()
    assert env.step(RIGHT)[1] == 7
    assert env.unwrapped.reward_range == (0, 7)


def test_step_pay_covers_bumps_and_not_goals():
    env = make(fixed_map=["SG"], step_reward=-0.1)
    env.reset()
    assert [env.step(action)[1] for action in (UP, RIGHT, RIGHT)] == [-0.1, 1, 0]


def test_permutations_change_with_the_lake_and_leave_the_truth_canonical():
    env = make(map_seed=0, permute_obs=True, permute_actions=True)
    blueprints = [lake.blueprint() for lake in lakes(env, 300)]
    assert len({tuple(b["action_permutation"]) for b in blueprints}) == 24
    assert len({tuple(b["obs_permutation"]) for b in blueprints}) == 300
    env.step(0)
    assert env.unwrapped.lastaction == blueprints[-1]["action_permutation"][0]


def test_each_emitted_map_is_a_fresh_copy():
    env = make(fixed_map=["SWFWG"], emit_map=True)
    env.reset()[1]["map"]["sleighs"]["pairs"][0].clear()
    assert env.step(UP)[4]["map"]["sleighs"] == {"pairs": [[1, 3]]}


def test_q_star_is_zero_at_the_end():
    env = make(fixed_map=["SG"], emit_q_star=True)
    env.reset()
    q = env.step(RIGHT)[4]["q_star"]
    assert (q.dtype, q.tolist()) == (np.float64, [0, 0, 0, 0])


def drawn(env, episodes, seed=0, steps=0):
    numbers = []
    for episode in range(episodes):
        env.reset(seed=None if episode else seed)
        numbers.append(env.unwrapped.map_index)
        for _ in range(steps):
            env.step(0)
    return numbers


def test_regeneration_follows_its_own_stream():
    env = w.RegenerateOnReset(LakeEnv(map_seed=0), every=3)
    numbers = drawn(env, 900)
    assert numbers[::3] == numbers[1::3] == numbers[2::3]
    assert len(set(numbers)) == 300
    assert drawn(env, 20, steps=5) == numbers[:20]
    assert not set(drawn(env, 20, seed=1)) & set(numbers)


def test_regeneration_draws_from_the_given_range():
    env = make(map_seed=0, regenerate_on_reset=True, num_maps=5, first_map=10)
    assert set(drawn(env, 100)) == {10, 11, 12, 13, 14}
    assert env.unwrapped.lake == list(lakes(make(map_seed=0), 15))[env.unwrapped.map_index]


def test_a_reset_option_overrides_one_draw():
    env = make(map_seed=0, regenerate_on_reset=True)
    numbers = drawn(env, 3)
    env.reset(seed=0)
    env.reset(options={"map_index": 5})
    assert env.unwrapped.map_index == 5
    env.reset()
    assert env.unwrapped.map_index == numbers[2]


def known(env):
    return env.unwrapped.scene().board


def test_fog_lifts_where_the_agent_stood_bumped_and_rode():
    env = make(fixed_map=["SWFT", "TFWF", "FFFG"])
    env.reset()
    assert known(env) == ("S???", "????", "????")
    visits(env, [DOWN, RIGHT])
    assert known(env) == ("SW??", "T?W?", "????")


def test_fog_shows_the_tree_that_a_slip_really_hit():
    env = make(fixed_map=["TTT", "TST", "TGT"], is_slippery=True, slippery_success_rate=0)
    visits(env, [UP])
    assert known(env) in (("???", "TS?", "???"), ("???", "?ST", "???"))


@pytest.mark.parametrize("radius", range(9))
@pytest.mark.parametrize("start", [0, 13, 39])
def test_fog_radius_is_a_square(radius, start):
    plain = {"max_border": 0, "shoreline_jaggedness": 0, "start_pos": start}
    env = w.FogOfWar(LakeEnv(width=10, height=4, **plain), radius=radius)
    env.reset()
    row, col = np.indices((4, 10))
    near = np.maximum(abs(row - start // 10), abs(col - start % 10)) <= radius
    assert ((np.array([list(line) for line in known(env)]) != "?") == near).all()


@pytest.mark.parametrize(
    ("persist", "observed", "seed", "kept"),
    [
        (True, False, None, True),
        (True, False, 1, True),
        (False, False, None, False),
        (True, True, None, True),
        (True, True, 1, False),
    ],
)
def test_when_fog_returns(persist, observed, seed, kept):
    env = w.GridObservation(w.FogOfWar(LakeEnv(fixed_map=["SFG"]), persist=persist), fog=observed)
    visits(env, [RIGHT])
    env.reset(seed=seed)
    assert known(env) == (("SF?",) if kept else ("S??",))


def test_a_new_lake_is_under_fog_again():
    env = make(map_seed=0)
    visits(env, [0, 1, 2, 3])
    env.reset(options={"regenerate_map": True})
    assert "".join(known(env)).replace("?", "") == "S"


def test_a_layer_may_begin_to_forget_the_trail_while_running():
    env = w.FogOfWar(LakeEnv(fixed_map=["SFFG"]))
    env.reset()
    env.step(RIGHT)
    env.reset()
    assert env.unwrapped.scene().board == ("SF??",)
    env.persist = False
    env.reset()
    assert env.unwrapped.scene().board == ("S???",)
