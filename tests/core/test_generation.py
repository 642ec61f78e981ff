import hashlib
import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import pfl
from pfl import LakeEnv
from pfl.core.generate import flood as flood_module
from pfl.core.model.noise import Noise, mix, seed_keys
from tests.support import EVERYTHING, FIXTURES, lakes, make, plain_hops, reference

GOLDEN = json.loads((FIXTURES / "golden_lakes.json").read_text())


@pytest.mark.parametrize("golden", GOLDEN, ids=lambda golden: str(golden["settings"])[:50])
def test_a_map_seed_never_drifts(golden):
    """Users' seeds depend on this. Never regenerate the fixture: mend the change instead."""
    env = make(**golden["settings"])
    env.reset(options={"map_index": golden["index"]})
    assert json.loads(json.dumps(env.unwrapped.lake.blueprint())) == golden["blueprint"]
    first = json.dumps([lake.blueprint() for lake in lakes(env, 200)])
    assert hashlib.sha256(first.encode()).hexdigest() == golden["sha256_of_first_200"]


def test_drawn_lake_numbers_never_drift():
    env = make(map_seed=0, regenerate_on_reset=True, num_maps=1000)
    numbers = [env.reset(seed=seed) and env.unwrapped.map_index for seed in (3, None, None, None)]
    assert numbers == [636, 695, 47, 832]


def test_lakes_do_not_depend_on_the_process():
    code = f"import pfl; print(pfl.ProceduralFrozenLakeEnv(**{EVERYTHING}).lake.blueprint())"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == str(make(**EVERYTHING).unwrapped.lake.blueprint())


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"width": 5, "height": 5, "sleigh_pair_count": 3}])
def test_lakes_do_not_depend_on_the_batch(more):
    in_blocks = list(lakes(make(**EVERYTHING | more), 120))
    for number in range(119, 0, -7):
        alone = make(**EVERYTHING | more)
        alone.reset(options={"map_index": number})
        assert alone.unwrapped.lake == in_blocks[number]
        assert alone.unwrapped.lake.redrawn == in_blocks[number].redrawn


@pytest.mark.slow
def test_a_thousand_lakes_are_valid_with_and_without_their_sleighs():
    settings = {**EVERYTHING, "sleigh_pair_count": 2, "start_pos_prob": 0.05, "min_hops": 4}
    for lake in lakes(make(**settings), 1000):
        assert len(lake.states("W")) == 4
        for board in (lake.board, [row.replace("W", "F") for row in lake.board]):
            hops = plain_hops(board)
            assert None not in hops
            assert min(hops) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("case", range(4))
def test_statistics_match_the_reference(case):
    expected = reference("lake_statistics.jsonl")[case]
    boards = [lake.board for lake in lakes(make(map_seed=1, **expected["kwargs"]), 2000)]
    counts = Counter("".join(map("".join, boards)))
    means = {letter: count / 2000 for letter, count in counts.items()}
    assert means == pytest.approx(expected["mean_tiles"], rel=0.07)
    hops = np.mean([np.mean(plain_hops(board)) for board in boards])
    assert hops == pytest.approx(expected["mean_hops"], rel=0.07)


@given(st.integers(4, 14), st.integers(4, 14), st.integers(0, 6), st.integers(0, 99))
def test_the_carved_lake_is_one_piece(width, height, jaggedness, seed):
    env = LakeEnv(
        map_seed=seed, width=width, height=height, shoreline_jaggedness=jaggedness, min_hops=1
    )
    for lake in lakes(env, 5):
        assert ndimage.label(lake.desc != b"T")[1] == 1


def test_borders_and_jaggedness_shape_the_shore():
    def margins(**settings):
        env = LakeEnv(map_seed=0, width=20, height=20, **settings)
        return {int((lake.desc[:10, 10] == b"T").sum()) for lake in lakes(env, 200)}

    assert margins(shoreline_jaggedness=0) == {1, 2}
    assert margins(shoreline_jaggedness=0, min_border=3, max_border=5) == {3, 4, 5}
    assert margins(shoreline_jaggedness=0, max_border=0) == {0}
    assert margins(shoreline_jaggedness=2, min_border=4) == {2, 3, 4, 5, 6}


@pytest.mark.parametrize(
    ("name", "letter"),
    [("hole_prob", "H"), ("tree_prob", "T"), ("start_pos_prob", "S"), ("goal_pos_prob", "G")],
)
def test_probabilities_are_shares_of_the_lake(name, letter):
    plain = {"max_border": 0, "shoreline_jaggedness": 0, "hole_prob": 0, "min_hops": 0}
    env = LakeEnv(map_seed=0, width=30, height=30, **plain | {name: 0.1})
    share = np.mean([len(lake.states(letter)) / 900 for lake in lakes(env, 40)])
    assert share == pytest.approx(0.1, abs=0.01)


def test_positions_win_over_probabilities():
    env = LakeEnv(map_seed=0, start_pos=[18, np.int64(19)], goal_pos=45, start_pos_prob=0.9)
    assert {(*lake.states("S"), *lake.states("G")) for lake in lakes(env, 30)} == {(18, 19, 45)}
    assert {env.reset(seed=seed)[0] for seed in range(20)} == {18, 19}


@pytest.mark.slow
def test_splits_share_no_layout_whatever_the_seeds():
    tiny = {"width": 3, "height": 3, "max_border": 0, "shoreline_jaggedness": 0, "min_hops": 2}

    def layouts(split, seed):
        return [lake.board for lake in lakes(LakeEnv(map_seed=seed, split=split, **tiny), 3000)]

    train, test, mixed = set(layouts("train", 1)), set(layouts("test", 2)), set(layouts(None, 3))
    assert not train & test
    assert 0.06 < len(mixed & test) / len(mixed) < 0.14


@pytest.mark.parametrize("side", [2, 3, 4, 5])
def test_small_canvases_work_with_default_borders(side):
    assert min(plain_hops(LakeEnv(width=side, height=side, min_hops=min(side, 3)).lake.board)) >= 2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"hole_prob": 1}, "hole_prob"),
        ({"start_pos": 27, "goal_pos": 27}, "start is already on goal_pos"),
        ({"tree_prob": 1}, "tree_prob"),
        ({"goal_pos_prob": 0}, "goal_pos_prob"),
        ({"min_hops": 60}, "max_tries=10000.*min_hops"),
        ({"start_pos": 0, "shoreline_jaggedness": 0}, "tree or a start was on start_pos"),
        ({"hole_prob": 0.99, "min_hops": 9, "max_tries": 50}, "max_tries=50.*hole_prob"),
        ({"sleigh_pair_count": 30}, "too little ice"),
    ],
)
def test_impossible_settings_name_the_reason(settings, reason):
    with pytest.raises(RuntimeError, match=reason):
        make(map_seed=0, **settings).reset()


def test_a_lake_fails_only_when_it_is_asked_for():
    def works(env, number):
        try:
            return bool(env.reset(options={"map_index": number}))
        except RuntimeError:
            return False

    env = LakeEnv(map_seed=0, max_tries=3)
    outcomes = [works(env, number) for number in range(100)]
    assert outcomes == [works(LakeEnv(map_seed=0, max_tries=3), number) for number in range(100)]
    assert 0 < sum(outcomes) < 100


def test_large_lakes_are_valid():
    env = pfl.ProceduralFrozenLakeEnv(map_seed=0, width=300, height=260, sleigh_pair_count=3)
    assert np.isfinite(env.lake.tables.reward).all()
    assert ndimage.label(env.desc != b"T")[1] == 1
    assert pfl.oracle.best_success(env, 2) == 0
    assert pfl.oracle.best_success(env) == 1


@given(st.integers(1, 6), st.integers(1, 6), st.integers(0, 999), st.none() | st.integers(0, 4))
def test_flood_agrees_with_a_plain_loop(height, width, seed, moves):
    generator = np.random.default_rng(seed)
    sources, passable = generator.random((2, 3, height * width)) < [[[0.1]], [[0.7]]]
    expected = sources.copy()
    for _ in range(height * width if moves is None else moves):
        for lake, state in np.argwhere(expected):
            for other in np.flatnonzero(passable[lake]):
                if abs(state // width - other // width) + abs(state % width - other % width) == 1:
                    expected[lake, other] = True
    assert (flood_module.flood(sources, passable, (height, width), moves) == expected).all()
    if moves is None:
        assert (flood_module._flood_by_labels(sources, passable, (height, width)) == expected).all()


def test_mix_is_splitmix64():
    first_output_of_seed_zero = 0xE220A8397B1DCDAF
    assert mix(np.array([0x9E3779B97F4A7C15], np.uint64))[0] == first_output_of_seed_zero


def test_noise_is_uniform_and_new_on_each_call():
    def noise():
        return Noise(seed_keys(list(range(12_000))), "test", 6)

    twice = noise()
    assert abs(np.corrcoef(twice.per_tile().ravel(), twice.per_tile().ravel())[0, 1]) < 0.02
    assert (noise().chance(0.3) == (noise().per_tile() < 0.3)).all()
    assert noise().chance(1).all()
    assert not noise().chance(0).any()
    assert np.bincount(noise().integers(3)) == pytest.approx([4000] * 3, rel=0.05)
    orders = Counter(map(bytes, noise().permutation(3)))
    assert list(orders.values()) == pytest.approx([2000] * 6, rel=0.08)
    allowed = np.tile([True, False, True, True, True, False], (12_000, 1))
    for count in (0, 1, 2, 9):
        picked = noise().pick(allowed, count)
        assert (picked.sum(axis=1) == min(count, 4)).all()
        assert picked.mean(axis=0) == pytest.approx(allowed[0] * min(count, 4) / 4, abs=0.02)
