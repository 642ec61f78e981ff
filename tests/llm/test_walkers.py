from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pfl.llm import Task, baseline_success, make_tasks

STEPS = [(0, -1), (1, 0), (0, 1), (-1, 0)]


def by_plain_loops(task, name):
    """The walker's definition, word for word, over `P`."""
    env = task.make_env()
    env.reset(seed=task.seed)
    width, transitions = len(task.board[0]), env.unwrapped.P
    area = width * len(task.board)

    def choices(tiles, row, column):
        goals = [place for place, tile in tiles.items() if tile == "G"]
        around = {a: (row + down, column + right) for a, (down, right) in enumerate(STEPS)}
        if name == "random":
            return list(around)
        around = {a: place for a, place in around.items() if tiles.get(place, "T") not in "TD"}
        if name == "one_tile_walker":
            around = {a: place for a, place in around.items() if tiles[place] != "H"} or around
        far = {a: min(abs(r - y) + abs(c - x) for y, x in goals) for a, (r, c) in around.items()}
        return [a for a in far if far[a] == min(far.values())]

    @cache
    def chance(state, left):
        board = env.unwrapped.lake.scene(((state, None),)).board
        tiles = {(r, c): tile for r, row in enumerate(board) for c, tile in enumerate(row)}
        if (tile := tiles[here := divmod(state % area, width)]) in "GH" or not left:
            return float(tile == "G")
        actions = choices(tiles, *here)
        outcomes = (outcome for action in actions for outcome in transitions[state][action])
        return sum(p * chance(to, left - 1) for p, to, _, _ in outcomes) / len(actions)

    return chance(env.unwrapped.s, task.max_steps)


@settings(max_examples=25)
@pytest.mark.slow
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_exact_success_agrees_with_the_definitions(seed, shuffled, stateful):
    layers = {"mirror_prob": 0.3, "sleigh_pair_count": 1, "tree_prob": 0.15, "goal_pos_prob": 0.08}
    layers |= {"permute_actions": shuffled, "permute_obs": shuffled}
    if stateful:
        layers |= {"key_and_door": True, "coin_count": 1, "thin_ice_count": 2, "max_steps": 12}
        layers |= {"slippery_success_rate": (0.4, 0.9)}
    (task,), _ = make_tasks(1, 0, width=6, height=4, seed=seed, **layers)
    exact = baseline_success([task])
    assert exact.pop("best") == task.best_success
    assert exact == pytest.approx({name: by_plain_loops(task, name) for name in exact})


def test_the_mean_and_a_lower_limit():
    tasks = [Task.from_row({"board": board}) for board in ("SFFG", "SHG/FFF")]
    assert baseline_success(tasks)["blind_walker"] == 0.5
    assert baseline_success(tasks, max_moves=3)["best"] == 0.5
    with pytest.raises(ValueError, match="one or more"):
        baseline_success([])
