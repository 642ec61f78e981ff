"""The compact engine, with and without the dense signal."""

import json
from dataclasses import replace

import numpy as np
import pytest

from pfl.llm import Task, TextLake, baseline_success, evaluate
from tests.llm.training.support import adapter, corridors, metrics

# isort: split
import torch

from pfl.llm.training import LocalAgent, TrainConfig, train
from pfl.llm.training._compact import _regrets, advantage_weights, q_star_loss
from pfl.llm.training._data import load_tasks
from pfl.llm.training._lanes import Play


def test_tiny_beats_the_blind_walker_and_the_saved_model_plays_the_same(llm, folder, tmp_path):
    run = tmp_path / "run"
    status, printed = llm(
        "train", "--model", "tiny", "--tasks", folder, "--out", run, "--steps", 120
    )
    assert (status, "blind_walker_success" in printed) == (0, True)
    summary = json.loads((run / "summary.json").read_text())
    test = load_tasks(TrainConfig(tasks=folder))[1]
    assert summary["blind_walker_success"] == baseline_success(test)["blind_walker"]
    assert summary["success_after"] >= summary["blind_walker_success"] + 0.1
    assert (summary["success_before"] < 0.3, summary["best_success"]) == (True, 1)
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")

    moved = run.rename(tmp_path / "moved")
    local = ["--agent", "local", "--model", moved, "--tasks", folder / "test.jsonl"]
    assert llm("eval", *local, "--out", tmp_path / "eval")[0] == 0
    again = json.loads((tmp_path / "eval" / "summary.json").read_text())
    assert again["success_rate"] == pytest.approx(summary["success_after"])
    hot = evaluate(test, LocalAgent(moved, temperature=50))
    assert hot["success_rate"] < summary["success_after"] - 0.15


def test_rewards_alone_teach_too(small, tmp_path):
    config = replace(small, tasks=corridors(tmp_path), steps=12, batch_size=1, group_size=32)
    train(tmp_path / "run", replace(config, q_star_weight=0))
    rows = metrics(tmp_path / "run")
    assert "q_star_loss" not in rows[1]
    assert rows[1]["reward"] < 0.5 < 0.8 < rows[-1]["reward"]


def test_a_length_for_one_word_replies_is_called_idle(small, tmp_path):
    with pytest.warns(UserWarning, match="max_new_tokens has no effect"):
        train(tmp_path, replace(small, steps=1, max_new_tokens=5))


def test_advantages_by_hand():
    weights = advantage_weights(*np.array([[0, 0, 0, 1], [2, 2, 3, 0]]), np.array([1, 0.5, 0, 1]))
    assert weights == pytest.approx(np.array([[0, 0, 0.5 / 3, -0.5 / 3], [0, 0, 0, 0]]))
    assert Play(None, 0, [-1, 0, 4]).returns(0.5) == [0, 2, 4]


@pytest.mark.parametrize("permuted", [False, True])
def test_regrets_by_hand(permuted):
    task = Task.from_row({"board": "FSG/FHF", "permute_actions": permuted})
    by_tile_reached = {0: 0.75, 1: 0.5, 2: 0, 4: 1}  # a step back, a bump, the goal, the hole
    env, expected = TextLake(task.make_env()), []
    for move in ("Left", "Down", "Right", "Up"):
        env.reset(seed=0)
        env.step(move)
        expected.append(by_tile_reached[env.unwrapped.s])
    assert (expected == [0.75, 1, 0, 0.5]) != permuted
    assert _regrets(env, 0.5)[1] == pytest.approx(expected)


def test_the_dense_loss_by_hand():
    regrets = torch.tensor([[0.0, 0.0, 1.0, 1.0]])
    assert q_star_loss(torch.full((1, 4), 0.25).log(), regrets) == pytest.approx(np.log(2) + 4)
    fitted = q_star_loss((-4 * regrets).log_softmax(1), regrets)
    assert fitted == pytest.approx(np.log(1 + np.exp(-4)), abs=1e-6)


@pytest.fixture(scope="module")
def baseline(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("baseline")
    train(out, replace(small, steps=2))
    return adapter(out), metrics(out)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"group_size": 5},
        {"batch_size": 2},
        {"lora_rank": 2},
        {"learning_rate": 1e-2},
        {"discount": 0.5},
        {"entropy_bonus": 0.5},
        {"q_star_weight": 0.3},
        {"optimizer": "adamw"},
        {"eval_every": 1},
        {"text": {"status": True, "history": 1}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_setting_has_an_effect(small, baseline, tmp_path, change):
    train(tmp_path, replace(small, steps=2, **change))
    assert torch.equal(adapter(tmp_path), baseline[0]) == ("eval_every" in change)
    assert "eval_every" not in change or "held_out_success" in metrics(tmp_path)[1]
