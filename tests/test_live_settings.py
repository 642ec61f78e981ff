"""Settings that are assigned while an env runs."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import pfl
from pfl import wrappers as w
from pfl.preset import setting_names
from tests.forms import episodes, every_form
from tests.support import PRESET, Lava, make, play, stack
from tests.test_vector import comparable


def preset(**settings):
    return pfl.ProceduralFrozenLakeEnv(**{"map_seed": 0, **settings})


def hand_built(prob=0.1, lava=0.0, **core):
    env = Lava(w.MirrorIce(pfl.LakeEnv(map_seed=0, **core), prob=prob), prob=lava)
    return w.RegenerateOnReset(env)


@pytest.mark.slow
@every_form
@pytest.mark.parametrize(
    ("build", "name", "value", "as_argument"),
    [
        (hand_built, "MirrorIce.prob", 1.0, "prob"),
        (hand_built, "Lava.prob", 0.1, "lava"),
        (hand_built, "hole_prob", 0.0, "hole_prob"),
        (preset, "hole_prob", 0.4, "hole_prob"),  # no new lake is due, so this one is rebuilt
        (preset, "mirror_prob", 0.5, "mirror_prob"),  # a layer that was not in the stack
        (lambda **more: preset(regenerate_on_reset=True, **more), "min_hops", 6, "min_hops"),
    ],
)
def test_a_setting_holds_from_the_next_reset_on(form, build, name, value, as_argument):
    running, expected = form(build()), form(build(**{as_argument: value}))
    assert episodes(running, 20) != episodes(expected, 20)
    playing = running.current()
    running.set(name, value)
    assert running.current() == playing
    assert episodes(running, 5) == episodes(expected, 5)


@every_form
def test_a_refused_setting_changes_nothing(form):
    running, expected = (form(preset(regenerate_on_reset=True)) for _ in range(2))
    for name, value, message in [
        ("width", 9, "would change the canvas or the observation space"),
        ("key_and_door", True, "would change the canvas or the observation space"),
        ("observation", "grid", "would change the canvas or the observation space"),
        ("hole_prob", 2, "hole_prob must be"),
        ("coin_reward", 0.5, "no effect without coin_count"),
    ]:
        with pytest.raises(ValueError, match=message):
            running.set(name, value)
        assert episodes(running, 2) == episodes(expected, 2)


CHANGES = {
    "map_seed": 5,
    "min_border": 0,
    "max_border": 0,
    "shoreline_jaggedness": 0,
    "hole_prob": 0.05,
    "tree_prob": 0.2,
    "mirror_prob": 0.6,
    "sleigh_pair_count": 1,
    "start_pos": 27,
    "start_pos_prob": 0.2,
    "goal_pos": 36,
    "goal_pos_prob": 0.2,
    "min_hops": 6,
    "slippery_success_rate": 0.9,
    "goal_reward_low": 0.2,
    "goal_reward_high": 3.0,
    "emit_map": "json",
    "emit_q_star": False,
    "q_star_gamma": 0.5,
    "permute_obs": True,
    "permute_actions": True,
    "fog_of_war": False,
    "split": "test",
    "is_slippery": True,
    "step_reward": -0.1,
    "hole_reward": -1.0,
    "regenerate_on_reset": 2,
    "num_maps": 2,
    "first_map": 50,
    "terrain": "maze",
    "fog_radius": 2,
    "emit_action_mask": True,
    "maps": [3, 4],
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value"), CHANGES.items())
def test_each_argument_of_the_preset_is_live_and_shows_in_the_spec(name, value):
    base = {"map_seed": 0, "regenerate_on_reset": True, "mirror_prob": 0.2, "emit_q_star": True}
    base["render_mode"] = "ansi"
    env, expected = make(**base), play(make(**base | {name: value}), 40)
    before = play(env, 40)
    assert name not in env.spec.kwargs or name in base
    env.set_wrapper_attr(name, value)
    assert env.get_wrapper_attr(name) == env.unwrapped.spec.kwargs[name] == value
    np.testing.assert_equal(play(env, 40), expected)
    np.testing.assert_equal(play(gym.make(env.unwrapped.spec, 200), 40), expected)
    assert repr(before) != repr(expected)


def test_every_argument_can_be_read():
    env = make(map_seed=3, coin_count=2)
    values = {name: env.get_wrapper_attr(name) for name in setting_names()}
    assert pfl.ProceduralFrozenLakeEnv(**values).world == env.unwrapped.world


def test_a_layers_own_attribute_is_a_setting():
    layer = stack(["MirrorIce"])
    env = w.EmitMap(gym.wrappers.RecordEpisodeStatistics(layer))
    assert env.spec.additional_wrappers[0].kwargs["prob"] == 0.3
    env.reset(seed=0)
    world = env.unwrapped.world
    layer.prob = 1.0
    assert layer.prob == env.spec.additional_wrappers[0].kwargs["prob"] == 1.0
    assert env.reset()[1]["map"] == gym.make(env.spec).reset()[1]["map"]
    assert not env.unwrapped.lake.states("F")
    assert world.lake().states("F")  # a value, which stays as it was
    twin = copy.deepcopy(env)
    twin.set_wrapper_attr("prob", 0.0)
    twin.reset()
    assert (layer.prob, twin.unwrapped.lake.states("M")) == (1.0, [])


def test_an_ambiguous_or_unknown_name_is_refused():
    envs = pfl.vectorize(hand_built(), 2)
    with pytest.raises(ValueError, match=r"Lava\.prob or MirrorIce\.prob|MirrorIce\.prob or Lava"):
        envs.set_attr("prob", 0.5)
    with pytest.raises(AttributeError, match="hole_prob"):
        envs.set_attr("hole_porb", 0.5)
    with pytest.raises(ValueError, match="give each the same value"):
        envs.set_attr("hole_prob", [0.1, 0.2])
    with pytest.raises(ValueError, match="no effect on a fixed_map"):
        make(fixed_map=["SG"]).set_wrapper_attr("hole_prob", 0.5)


def test_settings_that_only_fit_together_are_changed_together():
    env = preset(goal_reward_low=0.5)
    env.unwrapped.change({"goal_reward_low": 2.0, "goal_reward_high": 3.0})
    env.reset()
    assert 2 <= env.reward_range[1] <= 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("every", [0, 1, 3])
def test_a_schedule_on_the_vector_env_equals_one_on_sync(mode, every):
    settings = {"map_seed": 0, "regenerate_on_reset": every, "max_episode_steps": 7}
    settings |= {"observation": "window", "observe_fog": True, "emit_q_star": True}
    native = gym.make_vec(PRESET, 6, autoreset_mode=mode, **settings)
    sync = SyncVectorEnv([lambda: make(**settings)] * 6, autoreset_mode=mode)
    assert comparable(native.reset(seed=0)) == comparable(sync.reset(seed=0))
    generator = np.random.default_rng(0)
    for step in range(40):
        if step % 3 == 0:  # more often than episodes end, so that several worlds are in play
            name = ["hole_prob", "step_reward", "q_star_gamma", "permute_actions"][step // 3 % 4]
            value = step % 24 < 12 if name == "permute_actions" else generator.uniform(0.1, 0.4)
            native.set_attr(name, value)
            sync.set_attr(name, value)
        actions = generator.integers(4, size=6)
        ours = native.step(actions)
        assert comparable(ours) == comparable(sync.step(actions))
        if mode is AutoresetMode.DISABLED and (ended := ours[2] | ours[3]).any():
            results = [envs.reset(options={"reset_mask": ended}) for envs in (native, sync)]
            assert comparable(results[0]) == comparable(results[1])
    assert native.spec.kwargs["hole_prob"] == sync.get_attr("spec")[0].kwargs["hole_prob"] != 0.2


def test_a_schedule_through_sb3s_own_vec_env():
    env_util = pytest.importorskip("stable_baselines3.common.env_util")
    envs = env_util.make_vec_env(PRESET, 2, 0, env_kwargs={"map_seed": 0})
    envs.env_method("set_wrapper_attr", "hole_prob", 0.0)
    envs.env_method("set_maps", [7])
    envs.reset()
    assert envs.get_attr("lake") == [preset(hole_prob=0.0).world.lake(7)] * 2


def test_a_layer_that_keeps_its_arguments_to_itself_is_built_again_with_them():
    class Hot(Lava):
        name = "Lava"

        def __init__(self, env, percent):
            super().__init__(env, prob=percent / 100)

    env = Hot(pfl.LakeEnv(map_seed=0), 10)
    env.set_wrapper_attr("hole_prob", 0.0)
    assert (
        env.unwrapped.lake.board
        == Lava(pfl.LakeEnv(map_seed=0, hole_prob=0), 0.1).unwrapped.lake.board
    )
    with pytest.raises(ValueError, match="constructor of Lava.*prob"):
        env.prob = 0.5


def test_an_assignment_that_no_hook_would_see_is_refused():
    env = w.FogOfWar(pfl.LakeEnv())
    with pytest.raises(AttributeError, match="would not reach the hooks of FogOfWar"):
        env.forgets_trail = True
    with pytest.raises(AttributeError, match="a World is immutable"):
        env.unwrapped.world.layers[0].radius = 2
    for note in (1, 2):  # what others keep on a wrapper is theirs
        env.note = note
    assert env.note == 2
