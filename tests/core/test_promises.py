"""Order is free, ablations are paired, and there is one truth: for any stack."""

import json
from itertools import combinations

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pfl import wrappers as w
from tests.support import (
    LAYERS,
    Lava,
    lake_numbers,
    lakes,
    layer_names,
    linear_program_q,
    plain_hops,
    plain_move,
    play,
    stack,
)

OWN_TILES = {"MirrorIce": "M", "Sleighs": "W", "Wind": ">"}
OWN_TILES |= {"KeyAndDoor": "KD", "Coins": "C", "ThinIce": "B"}
OWN_ENTRY = {"GoalRewards": "rewards", "Sleighs": "sleighs"}
OWN_ENTRY |= {"PermuteObservations": "obs_permutation", "PermuteActions": "action_permutation"}


def on_lake(names, number, **core):
    env = stack(names, **core)
    env.reset(seed=0, options={"map_index": number})
    return env


@pytest.mark.slow
@given(layer_names, st.data(), lake_numbers, st.sampled_from([None, "Grid", "Egocentric"]))
def test_order_is_free(names, data, number, observer):
    if observer:
        names = [observer, *(name for name in names if name != "PermuteObservations")]
    orders = names, data.draw(st.permutations(names))
    one, other = (on_lake(order, number, render_mode="rgb_array") for order in orders)
    assert one.observation_space == other.observation_space
    np.testing.assert_equal(play(one, 12, reset=False), play(other, 12, reset=False))


@example(["KeyAndDoor", "PermuteObservations"], 0)
@given(layer_names.filter(bool), lake_numbers)
def test_ablations_are_paired(names, number):
    full, less = (on_lake(n, number, goal_pos_prob=0.05).unwrapped.lake for n in (names, names[1:]))
    if full.redrawn or less.redrawn:
        return
    own = np.isin(full.desc.view(np.uint8), list(OWN_TILES.get(names[0], "").encode()))
    assert (full.desc[~own] == less.desc[~own]).all()
    for key, entry in full.blueprint().items():
        if key == "obs_permutation":  # it has an entry for each state, so modes lengthen it
            entry = entry[: len(less.P)]
        assert key in ("board", OWN_ENTRY.get(names[0])) or less.blueprint()[key] == entry


def test_terrain_is_redrawn_only_where_no_sleigh_placement_is_valid():
    small = {"width": 5, "height": 5}
    plain = lakes(stack([], **small), 300)
    redrawn = 0
    for terrain, lake in zip(plain, lakes(w.Sleighs(stack([], **small), 2), 300), strict=True):
        assert lake.redrawn == (
            [row.replace("W", "F") for row in lake.board] != list(terrain.board)
        )
        redrawn += lake.redrawn
        for spots in combinations(terrain.states("F"), 4) if lake.redrawn else ():
            letters = "".join(
                "W" if s in spots else x for s, x in enumerate("".join(terrain.board))
            )
            assert (plain_hops([letters[i : i + 5] for i in range(0, 25, 5)])[0] or 0) < 3
    assert redrawn > 10


def test_ablated_variants_meet_the_same_luck():
    many = {"start_pos_prob": 0.2, "min_hops": 1}
    starts = [
        [
            (env.reset(seed=0 if i == 0 else None), env.unwrapped.s, env.step(0))[1]
            for i in range(30)
        ]
        for env in (stack([], **many), stack(["MirrorIce", "PermuteActions"], **many))
    ]
    assert starts[0] == starts[1]
    assert len(set(starts[0])) > 1


@pytest.mark.slow
@given(layer_names, lake_numbers)
def test_steps_and_p_and_q_star_tell_one_truth(names, number):
    env = on_lake({*names, "EmitQStar"} - {"RegenerateOnReset"}, number)
    core, blueprint = env.unwrapped, env.unwrapped.lake.blueprint()
    meaning = blueprint.get("action_permutation", range(4))
    seen_as = blueprint.get("obs_permutation", range(64))
    q = linear_program_q(core.P, 0.95)
    np.testing.assert_allclose(core.compute_q_table(), q, atol=1e-8, rtol=0)
    for tile, action in np.ndindex(64, 4):
        core.s = state = tile + 64 * ((tile + action) % core.world.modes)
        observation, reward, terminated, _, info = env.step(action)
        possible = [outcome[1:] for outcome in core.P[state][meaning[action]] if outcome[0] > 0]
        assert (core.s, reward, terminated) in possible
        assert observation == 64 * core.mode + seen_as[core.tile]
        np.testing.assert_allclose(info["q_star"], q[core.s, meaning], atol=1e-8, rtol=0)
        if core.desc.flat[tile] in b"SFW":
            board = [row.replace("D", "T") for row in core.lake.scene(((state, None),)).board]
            assert core.tile == plain_move(board, tile, meaning[action])


@pytest.mark.slow
@given(layer_names, lake_numbers)
def test_a_blueprint_rebuilds_its_lake(names, number):
    names = [name for name in names if name != "RegenerateOnReset"]
    core = on_lake(names, number).unwrapped
    saved = json.loads(json.dumps(core.lake.blueprint()))
    rebuilt = stack(names, fixed_map=saved, map_seed=99).unwrapped
    assert rebuilt.lake.blueprint() == core.lake.blueprint()
    assert rebuilt.P == core.P


@pytest.mark.slow
@pytest.mark.parametrize("number", [0, 1, 2])
def test_q_star_agrees_with_monte_carlo_returns(number):
    env, returns = on_lake([name for name in LAYERS if name != "RegenerateOnReset"], number), []
    promised = env.reset(seed=0)[1]["q_star"].max()
    for _ in range(2000):
        info, total, weight, terminated = env.reset()[1], 0.0, 1.0, False
        while not terminated and weight > 1e-4:
            _, reward, terminated, _, info = env.step(info["q_star"].argmax())
            total, weight = total + weight * reward, weight * 0.95
        returns.append(total)
    assert np.mean(returns) == pytest.approx(promised, abs=4 * np.std(returns) / 2000**0.5 + 1e-3)


@pytest.mark.parametrize("other", ["MirrorIce", "Sleighs"])
def test_other_layers_do_not_move_the_tiles_of_a_layer_that_needs_retries(other):
    pairs = list(zip(lakes(Lava(stack([other])), 200), lakes(Lava(stack([])), 200), strict=True))
    assert all(plain_hops([row.replace("L", "H") for row in x.board])[0] >= 3 for x, _ in pairs)
    paired = [(full, less) for full, less in pairs if not (full.redrawn or less.redrawn)]
    assert len(paired) > 150
    for full, less in paired:
        assert ((full.desc == less.desc) | (full.desc == OWN_TILES[other].encode())).all()
