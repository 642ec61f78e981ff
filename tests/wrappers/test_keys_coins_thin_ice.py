"""Where the three built-in layers with state put their tiles, and how the preset brings them in.

Their rules of play are tested against plain loops in `tests/core/test_modes.py`.
"""

import json

import numpy as np
import pytest

from pfl import LEFT, RIGHT, UP, LakeEnv
from pfl import wrappers as w
from tests.plain_lake import PlainLake
from tests.support import make, plain_hops

ALL_THREE = {"key_and_door": True, "coin_count": 3, "thin_ice_count": 2}
OWN_TILES = {"key_and_door": "KD", "coin_count": "C", "thin_ice_count": "B"}
OWN_TILES |= {"sleigh_pair_count": "W", "mirror_prob": "M"}


def catalogue(count, **settings):
    world = make(**{"map_seed": 0, **settings}).unwrapped.world
    batches = [batch for _, batch in world.batches(np.arange(count))]
    return [batch.lake(row) for batch in batches for row in range(len(batch))]


def changed(board, **letters):
    return [row.translate(str.maketrans(letters)) for row in board]


@pytest.mark.parametrize(
    "settings",
    [{}, {"terrain": "maze", "hole_prob": 0}, {"start_pos_prob": 0.1, "goal_pos_prob": 0.1}],
)
def test_every_start_reaches_the_key_and_no_goal_without_it(settings):
    for lake in catalogue(200, key_and_door=True, **settings):
        assert len(lake.states("K")) == 1
        assert None not in plain_hops(lake.board)
        assert set(plain_hops(changed(lake.board, D="T"))) == {None}
        assert None not in plain_hops(changed(lake.board, D="T", G="H", K="G"))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"sleigh_pair_count": 1}, {"terrain": "rooms"}])
def test_every_coin_and_a_goal_can_be_reached(settings):
    for lake in catalogue(25, **ALL_THREE | {"coin_count": 2}, **settings):
        assert [len(lake.states(letter)) for letter in "KCB"] == [1, 2, 2]
        model = PlainLake(lake.blueprint(), 1, False, 0.1, 0, 0, 0, None).model()
        visited = {after.tile for actions in model.values() for [(_, after, _)] in actions}
        assert visited >= set(lake.states("CG"))


def test_the_key_is_within_reach_where_a_sleigh_leads_round_the_doors():
    for lake in catalogue(600, key_and_door=True, sleigh_pair_count=3):
        assert set(plain_hops(changed(lake.board, D="T", G="H", K="G"))) != {None}, lake


@pytest.mark.parametrize("letter", "KC")
def test_a_maps_own_tile_out_of_reach_does_not_stop_other_layers(letter):
    env = w.ThinIce(w.Coins(w.KeyAndDoor(LakeEnv(fixed_map=[letter + "TSFFFFFG"]))), 1)
    assert len(env.unwrapped.lake.states("B")) == 1


def test_keys_and_coins_favour_no_part_of_the_lake():
    fixed = LakeEnv(fixed_map=["SFFFFF", "FFFFFF", "FFFFFG"], map_seed=0)
    tiles = w.Coins(w.KeyAndDoor(fixed), 2).unwrapped.world.compile(range(1300)).placed
    free = (tiles != ord("D")).all(axis=0) & (np.arange(18) % 17 > 0)
    for letter, count in (("K", 1), ("C", 2)):
        np.testing.assert_allclose((tiles == ord(letter))[:, free].mean(0), count / 14, rtol=0.35)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "beside", "least"),
    [
        ("key_and_door", {}, 0.9),
        ("coin_count", {}, 0.9),
        ("thin_ice_count", {}, 0.9),
        *((name, ALL_THREE | {"mirror_prob": 0.3}, 0.75) for name in (*ALL_THREE, "mirror_prob")),
        *(
            (name, ALL_THREE | {"sleigh_pair_count": 1}, 0.3)
            for name in (*ALL_THREE, "sleigh_pair_count")
        ),
    ],
)
def test_ablations_are_paired(name, beside, least):
    full = beside or {name: ALL_THREE[name]}
    less = {key: value for key, value in full.items() if key != name}
    count = 100 if beside else 1000
    pairs = zip(catalogue(count, **full), catalogue(count, **less), strict=True)
    paired = [pair for pair in pairs if not any(lake.redrawn for lake in pair)]
    assert len(paired) >= least * count
    for with_it, without in paired:
        for mine, theirs in zip("".join(with_it.board), "".join(without.board), strict=True):
            assert mine == theirs or mine in OWN_TILES[name]


@pytest.mark.parametrize("number", range(4))
def test_the_preset_rebuilds_a_blueprint_from_its_letters(number):
    shared = {"coin_reward": 0.25, "emit_map": True}
    rates = {"mirror_prob": 0.3, "slippery_success_rate": (0.3, 0.9)}
    env = make(map_seed=1, terrain="rooms", permute_obs=True, **ALL_THREE, **rates, **shared)
    blueprint = env.reset(options={"map_index": number})[1]["map"]
    assert 0.3 < blueprint["success_rate"] < 0.9
    twin = make(fixed_map=json.loads(json.dumps(blueprint)), **shared)
    assert twin.reset()[1]["map"] == blueprint
    np.testing.assert_array_equal(twin.unwrapped.compute_q_table(), env.unwrapped.compute_q_table())


def test_each_lake_draws_its_own_slip_rate_and_keeps_its_tiles():
    drawn = catalogue(300, mirror_prob=0.3, slippery_success_rate=(0.2, 0.6))
    rates = np.sort([lake.blueprint()["success_rate"] for lake in drawn])
    np.testing.assert_allclose(rates, np.linspace(0.2, 0.6, 300), atol=0.04)
    plain = catalogue(300, mirror_prob=0.3)
    assert [lake.board for lake in drawn] == [lake.board for lake in plain]
    assert "success_rate" not in plain[0].blueprint()


def test_a_coin_pays_on_top_of_step_pay_and_thin_ice_bears_a_bump():
    env = make(fixed_map=["SCBFG"], step_reward=-0.25, hole_reward=-2, coin_reward=1)
    env.reset()
    outcomes = [env.step(action)[1:3] for action in (RIGHT, UP, RIGHT, UP, LEFT, RIGHT)]
    assert outcomes == [(0.75, False), *[(-0.25, False)] * 4, (-2, True)]
    assert (env.unwrapped.scene().board, env.unwrapped.lake.board) == (("SFH??",), ("SCBFG",))
    assert env.unwrapped.reward_range == (-2, 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make(width=3, height=3, coin_count=8), "Coins.*coin_count.*at most 7"),
        (lambda: w.Coins(LakeEnv(fixed_map=["SFFG"]), 3), "Coins.*at most 2"),
        (lambda: w.ThinIce(LakeEnv(fixed_map=["SFFG"]), 3), "ThinIce.*at most 2"),
        (lambda: make(coin_count=-1), "coin_count"),
        (lambda: make(thin_ice_count=1.5), "thin_ice_count"),
        (lambda: make(coin_count=1, coin_reward=float("nan")), "coin_reward"),
        (lambda: make(key_and_door="yes"), "key_and_door"),
        (lambda: make(slippery_success_rate=(0.9, 0.2)), "slippery_success_rate"),
        (lambda: make(slippery_success_rate=(0.1, 0.2, 0.3)), "slippery_success_rate"),
        (lambda: make(fixed_map={"board": ["SMG"], "success_rate": 2}), "success_rate"),
        (lambda: LakeEnv(fixed_map=["SKDG"]).reset(), "needs the KeyAndDoor layer"),
        (lambda: LakeEnv(fixed_map=["SCG"]).reset(), "needs the Coins layer"),
        (lambda: LakeEnv(fixed_map=["SBG"]).reset(), "needs the ThinIce layer"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {
                "coin_count": 10,
                "min_border": 2,
                "max_border": 2,
                "width": 7,
                "height": 7,
                "shoreline_jaggedness": 0,
            },
            "Coins found too few",
        ),
        (
            {"key_and_door": True, "width": 2, "height": 2, "min_hops": 2},
            "KeyAndDoor found no place",
        ),
    ],
)
def test_a_lake_with_no_room_names_the_layer(settings, message):
    with pytest.raises(RuntimeError, match=message):
        make(**settings).reset()


def test_a_door_without_a_key_is_a_warning():
    with (
        pytest.warns(UserWarning, match="unsolvable: a start"),
        pytest.warns(UserWarning, match=r"KeyAndDoor: the map has a door \(D\) but no key"),
    ):
        make(fixed_map=["SFDG"]).reset()


@pytest.mark.parametrize("board", ["SDKG", "KBSDG"])
def test_solvability_knows_of_modes(board):
    with pytest.warns(UserWarning, match="unsolvable"):
        make(fixed_map=[board]).reset()


def test_plain_rows_get_the_tiles_and_a_blueprint_does_not():
    def letters(fixed_map):
        env = w.ThinIce(w.Coins(w.KeyAndDoor(LakeEnv(fixed_map=fixed_map)), 2), 1)
        return "".join(sorted("".join(env.unwrapped.lake.board))).replace("F", "")

    assert letters(["SFFF", "FFFF", "FFFG"]) == "BCCDDGKS"
    assert letters(["SCFF", "FFFF", "FFFG"]) == "BCDDGKS"
    assert letters({"board": ["SFFF", "FFFF", "FFFG"]}) == "GS"
