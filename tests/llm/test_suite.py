"""Each tier's claim is checked by plain loops over the board or over `P`."""

from functools import cache
from itertools import islice

import pytest

import pfl
from pfl.llm import make_tasks, read_tasks, suite_tasks, suite_training_tasks
from pfl.llm.evaluation._run import fingerprint
from pfl.llm.tasks._suite import TIERS, draw_tier, upright

SUITE = suite_tasks()
PINNED = {
    "detour": "1b50682364a59451",
    "long": "e252173826c18521",
    "sleigh": "cc02700132e93328",
    "key": "d3ade67c1b788990",
    "slippery": "d0af95b4aa4cc3d8",
}


def walk(board, ice):
    """The shortest way from S to G over these letters."""
    tiles = {(r, c): tile for r, row in enumerate(board) for c, tile in enumerate(row)}
    far = {place: 0 for place, tile in tiles.items() if tile == "S"}
    for r, c in (queue := list(far)):
        for place in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
            if tiles.get(place) == "G":
                return far[r, c] + 1
            if tiles.get(place, "H") in ice and place not in far:
                far[place] = far[r, c] + 1
                queue.append(place)
    return float("inf")


def images(board):
    for _ in range(4):
        board = tuple("".join(column) for column in zip(*board[::-1], strict=True))
        yield from (board, board[::-1])


@pytest.mark.slow
def test_the_command_writes_the_pinned_tasks_and_walkers_lose_them(llm, tmp_path):
    status, printed = llm("suite", "--out", tmp_path, "--train-size", 3)
    assert status == 0
    written = {path.stem: read_tasks(path) for path in tmp_path.iterdir()}
    assert len(written.pop("train")) == 3
    assert {name: fingerprint(tasks) for name, tasks in written.items()} == PINNED
    for name in written:
        (line,) = (line for line in printed.splitlines() if line.startswith(name))
        count, _, blind, one_tile, best = map(float, line.replace("%", "").split()[1:])
        assert (count, blind <= 10, one_tile <= 35, best >= 90) == (100, True, True, True)
    assert "no effect" in llm("suite", "--out", tmp_path, "--seed", 1)[1]
    assert "train_size" in llm("suite", "--out", tmp_path, "--train-size", 10**9)[1]


def test_detours_long_ways_and_sleighs():
    for task in SUITE["detour"]:
        (r, c), (y, x) = (divmod("".join(task.board).index(tile), 6) for tile in "SG")
        assert abs(r - y) + abs(c - x) < walk(task.board, "F") <= task.max_steps
    assert all(20 <= walk(task.board, "F") <= task.max_steps for task in SUITE["long"])
    assert all(task.hops <= task.max_steps < walk(task.board, "FW") for task in SUITE["sleigh"])


def test_the_key_is_needed_and_off_the_way():
    for task in SUITE["key"]:
        assert walk(task.board, "FK") == float("inf")
        swap = str.maketrans("KG", "GH"), str.maketrans("SK", "FS")
        to_key, onward = ([row.translate(letters) for row in task.board] for letters in swap)
        assert task.hops == walk(to_key, "F") + walk(onward, "FD") <= task.max_steps
        assert task.hops >= walk(task.board, "FKD") + 4


def hurried_chance(task):
    """The most that aiming only along shortest paths can win."""
    moves, letters = task.make_env().unwrapped.P, "".join(task.board)

    @cache
    def far(state):
        if letters[state] in "GH":
            return 0 if letters[state] == "G" else float("inf")
        moved = letters.replace("S", "F")[:state] + "S" + letters.replace("S", "F")[state + 1 :]
        return walk([moved[first : first + 6] for first in range(0, 36, 6)], "FM")

    @cache
    def chance(state, left):
        if letters[state] in "GH" or not left:
            return letters[state] == "G"
        aims = [
            outcomes for outcomes in moves[state].values() if far(max(outcomes)[1]) < far(state)
        ]
        return max(sum(p * chance(to, left - 1) for p, to, *_ in outcomes) for outcomes in aims)

    return chance(letters.index("S"), task.max_steps)


@pytest.mark.slow
def test_on_slippery_ice_the_shortest_way_is_not_the_safest():
    for task in SUITE["slippery"]:
        assert hurried_chance(task) <= 0.65 + 1e-9 < 0.9 <= task.best_success


def test_no_terrain_comes_twice_however_it_is_turned():
    def terrain(board):
        return tuple(row.replace("S", "F") for row in board)

    test = [task.board for tasks in SUITE.values() for task in tasks]
    train = [task.board for task in suite_training_tasks(5, seed=3)]
    assert len({min(images(terrain(board))) for board in test + train}) == len(test) + 5
    assert {upright(image) for image in images(test[0])} == {upright(terrain(test[0]))}
    assert train[:1] != [task.board for task in suite_training_tasks(1, seed=4)]


def test_training_tasks_skip_the_suites_terrains():
    lakes = {"size": 6, "hole_prob": 0.35, "min_hops": 6, "max_steps": 24}  # These drew the tier.
    first, second = islice(draw_tier("detour", 0, set()), 2)
    assert next(draw_tier("detour", 0, {upright(first.board[::-1])})).board == second.board

    held_out = {task.board for task in SUITE["detour"]}
    env = pfl.ProceduralFrozenLakeEnv(
        width=6, height=6, hole_prob=0.35, min_hops=6, max_border=0, map_seed=0, split="train",
        min_border=0, shoreline_jaggedness=0,
    )  # fmt: skip
    catalogue = {env.unwrapped.world.lake(number).board for number in range(300)}
    assert held_out & catalogue
    assert held_out.isdisjoint(task.board for task in make_tasks(300, 0, **lakes)[0])
    assert all(task.is_test for tasks in SUITE.values() for task in tasks)


@pytest.mark.parametrize("tier", SUITE)
def test_a_tiers_rule_admits_its_test_tasks(tier):
    for task in SUITE[tier][:5]:
        lake = task.make_env().unwrapped.lake
        assert TIERS[tier].sieve(lake.tables)[0]
        assert TIERS[tier].step_limit(lake, task.hops) == task.max_steps
