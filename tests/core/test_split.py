"""A held-out lake is one that training never shows, wherever it lies and wherever it begins."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl import LakeEnv
from pfl.core.generate.split import is_test_lake, terrain_digests


def codes(grid):
    grid = np.array([list(row.encode()) for row in grid], np.uint8)
    return grid.reshape(1, -1), grid.shape


def terrain(board):
    grid = np.array([list(row.replace("S", "F")) for row in board])
    rows, cols = np.nonzero(grid != "T")
    return tuple(map("".join, grid[rows.min() : rows.max() + 1, cols.min() : cols.max() + 1]))


def boards(count, **settings):
    lakes = LakeEnv(map_seed=0, **settings).world.compile(range(count))
    return [lakes.lake(row).board for row in range(count)]


@pytest.mark.parametrize("side", [4, 5])
def test_no_test_lake_is_a_training_lake_moved_or_begun_elsewhere(side):
    size = {"width": side, "height": side}
    trained = set(map(terrain, boards(3000, split="train", **size)))
    assert not trained & set(map(terrain, boards(200, split="test", **size)))


@given(
    st.lists(st.text("FFHGT", min_size=4, max_size=4), min_size=1, max_size=4),
    st.tuples(*[st.integers(0, 3)] * 4),
)
def test_the_digest_ignores_starts_and_margins(rows, margins):
    top, bottom, left, right = margins
    trees = ["T" * (left + 4 + right)]
    moved = ["T" * left + row.replace("F", "S", 1) + "T" * right for row in rows]
    assert terrain_digests(*codes(trees * top + moved + trees * bottom)) == terrain_digests(
        *codes(rows)
    )


def test_other_terrains_get_other_digests_and_a_tenth_are_held_out():
    found = boards(4000)
    tiles = np.concatenate([codes(board)[0] for board in found])
    assert len(set(terrain_digests(tiles, (8, 8)))) == len(set(map(terrain, found)))
    assert 0.08 < is_test_lake(tiles, (8, 8)).mean() < 0.12
    turned = [["SHG", "FFF"], ["GHS", "FFF"], ["FFF", "SHG"], ["SF", "HF", "GF"]]
    assert len({terrain_digests(*codes(board)).item() for board in turned}) == 4


def test_an_empty_side_is_named():
    one_terrain = {"width": 3, "height": 3, "max_border": 0, "shoreline_jaggedness": 0}
    one_terrain |= {"hole_prob": 0, "goal_pos": 8}
    side = "train" if is_test_lake(*codes(["FFF", "FFF", "FFG"])) else "test"
    with pytest.raises(RuntimeError, match=f"split='{side}' is empty.*too few terrains"):
        LakeEnv(split=side, **one_terrain).reset()
