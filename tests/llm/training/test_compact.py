"""The compact engine, and its three methods."""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pfl.llm import Task, TextLake, baseline_success, evaluate, read_tasks
from tests.llm.training.support import adapter, corridors, metrics

# isort: split
import torch

from pfl.llm.training import LocalAgent, train
from pfl.llm.training._compact import _Sampler, exact_regrets
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._losses import (
    MOVE,
    NO_PROMPT,
    backed_up_values,
    grpo_loss,
    regret_loss,
    value_loss,
)
from pfl.llm.training._policy import Policy
from pfl.llm.training._tiny import tiny_model

pytestmark = pytest.mark.slow


def test_a_run_learns_draws_its_curve_and_saves_a_model_that_plays_the_same(llm, folder, tmp_path):
    run = tmp_path / "run"
    status, printed = llm(
        "train", "--model", "tiny", "--tasks", folder, "--out", run, "--steps", 60
    )
    assert (status, "blind_walker_success" in printed) == (0, True)
    summary = json.loads((run / "summary.json").read_text())
    test = read_tasks(folder / "test.jsonl")
    assert summary["blind_walker_success"] == baseline_success(test)["blind_walker"]
    assert summary["success_after"] > summary["success_before"] + 0.2
    assert (summary["method"], summary["best_success"]) == ("q_star", 1)
    assert (run / "curve.png").read_bytes().startswith(b"\x89PNG")

    moved = run.rename(tmp_path / "moved")
    local = ["--agent", "local", "--model", moved, "--tasks", folder / "test.jsonl"]
    assert llm("eval", *local, "--out", tmp_path / "eval")[0] == 0
    again = json.loads((tmp_path / "eval" / "summary.json").read_text())
    # Other batches round otherwise, which can turn a near tie.
    assert again["success_rate"] == pytest.approx(summary["success_after"], abs=0.06)
    hot = evaluate(test, LocalAgent(moved, temperature=50))
    assert hot["optimal_move_rate"] < again["optimal_move_rate"]


@pytest.mark.parametrize(
    ("choice", "method"), [({"q_star_weight": 0}, "value_fitting"), ({"method": "grpo"}, "grpo")]
)
def test_rewards_alone_teach_without_the_oracle(small, tmp_path, monkeypatch, choice, method):
    monkeypatch.setattr("pfl.llm.training._compact.exact_regrets", pytest.fail)
    sizes = {"steps": 15, "batch_size": 1, "group_size": 32, "entropy_bonus": 0}
    summary = train(tmp_path / "run", replace(small, tasks=corridors(tmp_path), **sizes, **choice))
    rows = metrics(tmp_path / "run")
    assert (summary["method"], rows[-1]["phase"], summary["q_star_weight"]) == (method, method, 0)
    assert max(row["reward"] for row in rows[5:]) > rows[1]["reward"] + 0.3


def test_values_backed_up_through_random_play_are_q_star_and_time_outs_do_not_bend_them():
    task = Task.from_row({"board": "SFF/FHG", "max_steps": 4})
    model, tokenizer = tiny_model(0)
    torch.nn.init.zeros_(model.lm_head.weight)
    sampler = _Sampler(Policy(model, tokenizer, constrained=True, max_new_tokens=1), 0)
    plays = [Play(task, seed) for seed in range(300)]
    play_all([plays], {"history": 0, "status": False}, sampler.respond, lanes=1)
    values = backed_up_values(sampler.moves(plays), 4, 0.5, 12)
    by_state = {0: [1, 0.5, 2, 1], 1: [1, 0, 4, 2], 2: [2, 8, 4, 4], 3: [0.5, 0.5, 0, 1]}  # eighths
    state_of = {prompt: state for play in plays for prompt, _, state in sampler.visits[play]}
    assert any(play.timed_out for play in plays)
    assert 8 * values == pytest.approx(np.array([by_state[state_of[n]] for n in range(4)]))


_PROMPTS = st.integers(0, 3)


@given(st.lists(st.tuples(_PROMPTS, _PROMPTS, st.integers(-2, 2), st.integers(NO_PROMPT, 3))))
def test_backing_up_agrees_with_a_plain_loop(moves):
    values = {}
    for _ in range(5):
        targets = defaultdict(list)
        for prompt, action, reward, following in moves:
            later = max((v for (p, _), v in values.items() if p == following), default=0)
            targets[prompt, action].append(reward + 0.8 * later)
        values = {move: np.mean(all_targets) for move, all_targets in targets.items()}
    expected = [
        [values.get((prompt, action), np.nan) for action in range(4)] for prompt in range(4)
    ]
    np.testing.assert_allclose(
        backed_up_values(np.array(moves, MOVE), 4, 0.8, 5), expected, atol=1e-12
    )


def test_untried_moves_and_prompts_that_tie_teach_nothing():
    logits = torch.zeros(4, 4, requires_grad=True)
    nan = np.nan
    values = np.array([[0.5, 0, nan, nan], [0.3, 0.3, nan, 0.3], [nan, 1, nan, nan], [nan] * 4])
    loss = value_loss(logits.log_softmax(1), values)
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2) + 4)
    assert logits.grad.flatten().tolist() == pytest.approx([-2.5, 2.5, *[0] * 14], abs=1e-6)
    assert value_loss(logits.log_softmax(1)[1:], values[1:]).item() == 0


def test_a_length_for_one_word_replies_is_called_idle(small, tmp_path):
    with pytest.warns(UserWarning, match="max_new_tokens has no effect"):
        train(tmp_path, replace(small, steps=1, max_new_tokens=5))


def test_advantages_by_hand():
    log_probs = torch.zeros(2, 4, requires_grad=True)
    grpo_loss(
        log_probs, *np.array([[0, 0, 0, 1], [2, 2, 3, 0]]), np.array([1, 0.5, 0, 1])
    ).backward()
    assert -2 * log_probs.grad.numpy() == pytest.approx(np.array([[0, 0, 1, -1], [0] * 4]) / 6)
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
    assert exact_regrets(env, 0.5)[1] == pytest.approx(expected)


def test_the_dense_loss_by_hand():
    regrets = np.array([[0.0, 0.0, 1.0, 1.0]])
    assert regret_loss(torch.full((1, 4), 0.25).log(), regrets).item() == pytest.approx(
        np.log(2) + 4
    )
    fitted = regret_loss(torch.tensor(-4 * regrets).log_softmax(1), regrets).item()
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
        {"seed": 2**32},
        {"method": "grpo"},
        {"method": "value_fitting"},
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
