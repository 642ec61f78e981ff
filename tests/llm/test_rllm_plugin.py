"""Runs the flow and the evaluator through rLLM's Python API, with no gateway."""

import asyncio

import pytest

from pfl.llm import Task, make_tasks
from tests.llm.server import completion

pytest.importorskip("rllm", reason="rLLM is not installed; it is not on PyPI")

from rllm.data.dataset import DatasetRegistry
from rllm.data.utils import task_from_row
from rllm.eval.agent_loader import load_agent
from rllm.eval.evaluator_loader import load_evaluator
from rllm.types import AgentConfig, run_agent_flow

from pfl.llm import rllm_plugin


def play(server, row, flow=rllm_plugin.flow):
    config = AgentConfig(base_url=server.url, model="m", session_uid="s")
    episode = asyncio.run(run_agent_flow(flow, task_from_row(row, "0"), config))
    return episode, rllm_plugin.evaluator.evaluate(row, episode)


def test_rllm_finds_the_entry_points():
    assert load_agent("pfl") is rllm_plugin.flow
    assert load_evaluator("pfl") is rllm_plugin.evaluator


def test_a_win_on_one_of_rllms_own_rows(server):
    row = {"uid": "a", "seed": 944904, "size": 7, "p": 0.8243, "index": 0, "question": "?"}
    episode, verdict = play(server, row, rllm_plugin.make_flow(history=0))
    assert (verdict.reward, verdict.is_correct, episode.is_correct) == (1.0, True, True)
    steps = episode.trajectories[0].steps
    assert len(steps) == episode.artifacts["turns"] == server.calls == Task.from_row(row).hops
    assert steps[-1].action == episode.artifacts["last_action"]
    assert len(steps[-1].chat_completions) == 3


def test_a_loss_scores_zero_and_a_failed_request_raises(server):
    server.answer = lambda request: completion("```Right```")
    episode, verdict = play(server, {"board": "SH/FG", "hole_reward": 5})
    assert (verdict.reward, verdict.is_correct) == (0.0, False)
    assert episode.artifacts["terminate_reason"] == "hole"
    server.answer = lambda request: (500, {})
    with pytest.raises(RuntimeError, match="500"):
        play(server, {"board": "SH/FG"})


def test_registered_rows_rebuild_their_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(DatasetRegistry, "_RLLM_HOME", str(tmp_path))
    monkeypatch.setattr(DatasetRegistry, "_REGISTRY_FILE", str(tmp_path / "registry.json"))
    monkeypatch.setattr(DatasetRegistry, "_DATASET_DIR", str(tmp_path / "datasets"))
    tasks = make_tasks(3, 0)[0] + make_tasks(3, 0, goal_reward_low=0.5, is_slippery=True)[0]
    rllm_plugin.register_dataset(tasks, "train")
    rows = DatasetRegistry.load_dataset("pfl", "train").get_data()
    assert [Task.from_row(row) for row in rows] == tasks
    with pytest.raises(FileExistsError):
        rllm_plugin.register_dataset(tasks, "train")
