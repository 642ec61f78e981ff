import copy
import json
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import pfl
from pfl import wrappers as w
from tests.forms import Single, Vector, episodes, every_form
from tests.support import make, play

SMALL = {"map_seed": 0, "width": 3, "height": 2, "min_hops": 1, "max_border": 0}
BOARDS = [["SFF", "FFG"], ["GFF", "FHS"]]


def preset(**settings):
    return pfl.ProceduralFrozenLakeEnv(**{"map_seed": 0, **settings})


def hand_built(**arguments):
    return w.RegenerateOnReset(w.MirrorIce(pfl.LakeEnv(map_seed=0), prob=0.2), **arguments)


@every_form
def test_numbers_are_lakes_of_the_catalogue_and_a_seed_repeats_the_draws(form):
    met, again = (episodes(form(hand_built(maps=[4, 900, 2**40])), 30) for _ in range(2))
    catalogue = hand_built().unwrapped.world
    assert met == again
    assert {number for number, _ in met} == {4, 900, 2**40}
    assert all(lake == catalogue.lake(number) for number, lake in set(met))


@every_form
def test_a_blueprints_index_is_its_place(form):
    met = episodes(form(preset(**SMALL, maps=[BOARDS[0], 7, {"board": BOARDS[1]}])), 30)
    seventh = preset(**SMALL).world.lake(7).board
    expected = {(0, tuple(BOARDS[0])), (7, seventh), (2, tuple(BOARDS[1]))}
    assert {(index, lake.board) for index, lake in met} == expected


@every_form
@pytest.mark.parametrize("build", [hand_built, lambda: preset(regenerate_on_reset=True)])
def test_a_new_list_holds_from_the_next_lake_on(form, build):
    running = form(build())
    episodes(running, 20)  # by now, lakes have been made ahead
    for maps, weights, expected in [([5, 6], [0, 2], 6), (np.array([8]), None, 8)]:
        playing = running.current()
        running.set_maps(maps, weights)
        assert running.current() == playing
        assert {number for number, _ in episodes(running, 5)} == {expected}
    running.set_maps(None)
    assert min(number for number, _ in episodes(running, 5)) > 1000


def test_draws_follow_the_weights():
    running = Vector(preset(maps=[1, 2, 3, 4], map_weights=[1, 0, 3, 6]))
    counts = Counter()
    for _ in range(1500):
        running.next_episode()
        counts.update(running.env.map_index.tolist())
    assert [counts[n] / 4500 for n in (1, 3, 4)] == pytest.approx([0.1, 0.3, 0.6], abs=0.025)
    assert not counts[2]


@every_form
def test_a_kept_lake_outlasts_its_list(form):
    running = form(w.RegenerateOnReset(pfl.LakeEnv(**SMALL), every=3, maps=BOARDS[:1]))
    running.set_maps(BOARDS[1:])
    boards = [list(episodes(running, 1)[0][1].board) for _ in range(3)]
    assert boards == [BOARDS[0], BOARDS[0], BOARDS[1]]


@every_form
def test_a_bad_list_is_refused_by_name_and_the_old_one_stays(form):
    running = form(w.RegenerateOnReset(pfl.LakeEnv(**SMALL), maps=[3]))
    for maps, weights, message in [
        ([], None, "maps must be a list of 1 to"),
        (5, None, "maps must be a list"),
        ([1, -1], None, r"maps\[1\]"),
        ([1, 2], [1, -1], "weights"),
        ([1, 2], [1, float("nan")], "weights"),
        ([1, 2], [0, 0], "weights.*above 0"),
        ([1, 2], [1], "one number for each of 2 maps"),
        (None, [1], "weights"),
        ([1, ["SG"]], None, r"maps\[1\] has height 1 and width 2"),
        ([["SMF", "FFG"]], None, r"maps\[0\].*MirrorIce"),
    ]:
        with pytest.raises(ValueError, match=message):
            running.set_maps(maps, weights)
        assert {number for number, _ in episodes(running, 2)} == {3}


def test_lakes_with_every_feature_can_be_listed():
    rich = {"mirror_prob": 0.3, "sleigh_pair_count": 1, "key_and_door": True, "coin_count": 1}
    rich |= {"goal_reward_low": 0.2, "permute_actions": True, "slippery_success_rate": (0.4, 0.9)}
    lakes = [preset(**rich, map_seed=9).world.lake(number) for number in range(4)]
    for place, lake in episodes(Single(preset(**rich, maps=lakes)), 12):
        assert lake == lakes[place]
        assert lake.P == lakes[place].P


def test_the_spec_holds_the_list():
    env = make(**SMALL)
    env.get_wrapper_attr("set_maps")([BOARDS[0], 5, BOARDS[1]], [1, 2, 3])
    twin = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert json.loads(env.spec.to_json())["kwargs"]["map_weights"] == [1, 2, 3]
    np.testing.assert_equal(play(twin), play(env))
    np.testing.assert_equal(play(copy.deepcopy(env), seed=1), play(env, seed=1))


def test_later_edits_of_the_users_list_change_nothing():
    maps = [3]
    running = Single(preset(maps=maps))
    maps[0] = 4
    running.set("hole_prob", 0.1)
    assert episodes(running, 1)[0][0] == 3


@every_form
def test_the_same_blueprints_can_be_weighted_anew(form):
    boards = [["SFFG"], ["GFFS"]]
    running = form(
        w.RegenerateOnReset(
            pfl.LakeEnv(width=4, height=2, map_seed=0, max_border=0),
            maps=[2 * board for board in boards],
        )
    )
    for chosen in (0, 1, 0):
        running.set_maps([2 * board for board in boards], [1 - chosen, chosen])
        assert {index for index, _ in episodes(running, 2)} == {chosen}
