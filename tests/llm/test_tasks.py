import json
from contextlib import suppress
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl.llm import Task, TextLake, make_tasks
from tests.llm.server import route
from tests.support import reference


def frozen_lake(task):
    return gym.make("FrozenLake-v1", desc=list(task.board), is_slippery=bool(task.settings))


def best_chance(task):
    transitions = frozen_lake(task).unwrapped.P

    @cache
    def chance(state, left):
        return left and max(
            sum(p * (pay if end else chance(to, left - 1)) for p, to, pay, end in outcomes)
            for outcomes in transitions[state].values()
        )

    return chance("".join(task.board).index("S"), task.max_steps)


def test_rllm_rows_give_rllms_boards():
    rows = reference("text_tasks.jsonl")
    assert len(rows) == 100
    for row in rows:
        task = Task.from_row({name: row[name] for name in ("seed", "size", "p")})
        assert (list(task.board), task.hops) == (row["board"], row["hops"])


def test_rllm_defaults():
    explicit = {"seed": 42, "size": 4, "p": 0.8, "is_slippery": False, "max_steps": 16}
    assert Task.from_row({}) == Task.from_row(explicit) == Task.from_row({"extra_info": explicit})
    assert Task.from_row({"size": 9}).max_steps == 18


def test_a_slippery_row_replays_frozen_lake_v1():
    for seed in range(10):
        task = Task.from_row({"seed": seed, "size": 6, "p": 0.95, "is_slippery": True})
        ours, theirs = task.make_env(), frozen_lake(task)
        assert ours.reset(seed=task.seed)[0] == theirs.reset(seed=seed)[0]
        for action in np.random.default_rng(seed).integers(4, size=15).tolist():
            assert ours.step(action)[:3] == theirs.step(action)[:3]
        assert task.best_success == pytest.approx(best_chance(task))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"size": 1}, "size must be"),
        ({"size": 10**9}, "size must be"),
        ({"size": 128, "p": 0, "seed": 1}, "raise p"),
        ({"p": 80}, "p must be a probability"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 1.5}, "whole number"),
        ({"max_steps": 0}, "max_steps"),
        ({"is_slippery": "maybe"}, "is_slippery"),
        ({"is_slipery": True}, "did you mean 'is_slippery'"),
        ({"Seed": 3}, "did you mean 'seed'"),
        ({"seed": 1, "hole_prob": 0.5}, "no effect"),
        ({"seed": 1, "board": ""}, "no board"),
        ({"is_slippery": True, "slippery_success_rate": 2}, "probability"),
        ({"board": "SFF/FG"}, "ragged"),
        ({"board": "SFF FFG"}, "separated by '/'"),
        ({"board": "SZG"}, "unknown letter"),
        ({"board": "SG" + "F" * 127}, "limit of 128"),
        ({"board": "SG", "blueprint": {"rewards": {0: 1}}}, "rewards"),
        ({"version": 3, "seed": 1}, "upgrade"),
        ([1], "a row of names"),
    ],
)
def test_bad_rows(row, message):
    with pytest.raises(ValueError, match=message):
        Task.from_row(row)


def test_an_unwinnable_row_says_so_whatever_it_claims():
    task = Task.from_row({"board": "SFFG", "max_steps": 2, "best_success": 1.0, "hops": 1})
    assert (task.hops, task.best_success) == (3, 0)
    with pytest.warns(UserWarning):  # noqa: PT030
        assert Task.from_row({"board": "SHG"}).to_row()["hops"] is None


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 9)
    | st.floats()
    | st.text("SGFHW/[]{}:,.01 ", max_size=9),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("rewards"), inner),
    max_leaves=4,
)
names = st.sampled_from(["board", "blueprint", "seed", "size", "p", "is_slippery", "step_reward"])


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.dictionaries(names, anything, max_size=2))
def test_a_wild_row_raises_nothing_but_a_value_error(row):
    with suppress(ValueError):
        assert Task.from_row(row).max_steps > 0


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "board": st.sampled_from(["SG", "SFH/FFG", ["SW", "WG"]]),
            "seed": st.integers(0, 2**63 - 1),
            "size": st.integers(2, 6),
            "is_slippery": st.sampled_from([True, False, "yes", "0"]),
            "step_reward": st.floats(-1, 0),
            "max_steps": st.integers(1, 20),
        },
    )
)
def test_a_sound_row_is_read_and_survives_a_round_trip(row):
    task = Task.from_row(row)
    assert (task.seed, task.max_steps) == (row.get("seed", 42), row.get("max_steps", 16))
    assert Task.from_row(json.loads(json.dumps(task.to_row())), whole=True) == task


def terrain(task):
    return "/".join(task.board).replace("S", "F")


@pytest.mark.parametrize("size", [3, 4])
def test_no_test_board_is_a_training_board_with_the_player_elsewhere(size):
    train, test = make_tasks(400, 0, size=size, seed=7)[0], make_tasks(0, 60, size=size)[1]
    assert set(map(terrain, test)).isdisjoint(map(terrain, train))
    assert all(task.is_test for task in test)
    assert not any(task.is_test for task in train)


@pytest.mark.slow
@pytest.mark.parametrize("slippery", [False, True])
def test_task_sets_keep_their_promises(slippery):
    train, test = make_tasks(60, 20, size=(2, 5), max_steps=4, is_slippery=slippery)
    assert (len(train), len(test), len({task.board for task in test})) == (60, 20, 20)
    assert {len(task.board) for task in train} == {2, 3, 4, 5}
    for task in train + test:
        assert set("".join(task.board)) <= set("SFHG")
        assert 2 <= task.hops == len(route(TextLake(task.make_env()).reset()[0])) <= 4
        assert 0 < task.best_success == pytest.approx(best_chance(task))


def test_the_shortest_path_wins_and_rows_rebuild_layered_lakes():
    layers = {
        "sleigh_pair_count": 1,
        "goal_pos_prob": 0.1,
        "goal_reward_low": 0.1,
        "tree_prob": 0.1,
    }
    train, _ = make_tasks(15, 0, width=6, height=4, start_pos_prob=0.1, **layers)
    for made in train:
        for flat in (False, True):
            task = Task.from_row(json.loads(json.dumps(made.to_row(flat=flat))))
            assert task == made
        env = TextLake(task.make_env())
        env.reset(seed=task.seed)
        paid = sum(env.step(move)[1] for move in task.shortest_path)
        assert (len(task.board), "".join(task.board).count("W")) == (4, 2)
        assert paid == task.blueprint["rewards"][env.unwrapped.s] < 1


def test_presets_seeds_margins_and_fog():
    def first(**arguments):
        return make_tasks(1, 0, **arguments)[0][0]

    easy, hard = first(preset="easy"), first(preset="hard")
    assert (len(easy.board), easy.settings, easy.max_steps) == (4, {}, 20)
    assert (len(hard.board), hard.settings) == (6, {"is_slippery": True})
    assert first(preset="hard", is_slippery=False, size=3, max_steps=7).max_steps == 7
    assert (first(size=5).max_steps, first(size=5, is_slippery=True).max_steps) == (10, 20)
    assert first(size=8) == first(size=8) != first(size=8, seed=1)
    assert first(size=8, min_border=2, shoreline_jaggedness=0).board[1] == "T" * 8
    assert "?" in TextLake(first(fog_of_war=True).make_env()).reset()[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 2}, "of 100 test tasks could be made"),
        ({"size": 8, "start_pos": 0, "goal_pos": 63, "max_steps": 5}, "won in max_steps=5"),
        ({"max_steps": 1}, "max_steps"),
        ({"min_hops": 1}, "min_hops"),
        ({"hole_prob": 1}, "lower hole_prob"),
        ({"size": (5, 3)}, "greatest size"),
        ({"size": 4, "width": 4}, "either size"),
        ({"size": 128}, "ask for fewer"),
        ({"train_size": 10**9}, "train_size"),
        ({"preset": "medium"}, "'easy', 'hard'"),
        ({"fixed_map": ["SFG"]}, "cannot be split"),
        ({"hole_porb": 0.1}, "did you mean 'hole_prob'"),
    ],
)
def test_impossible_requests_give_the_reason(arguments, message, monkeypatch):
    monkeypatch.setattr("pfl.llm.tasks._sets._PATIENCE", 200)
    with pytest.raises(ValueError, match=message):
        make_tasks(**arguments)
