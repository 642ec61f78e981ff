"""Runs the flow and the evaluator in rLLM's engine, with its gateway on loopback."""

import asyncio
import random
import socket
import threading
import time
from contextlib import contextmanager

import pytest

from pfl.llm import Task, make_tasks
from tests.llm.server import completion, play_well

pytest.importorskip("rllm", reason="rLLM is absent; see `make test-frameworks`")

import uvicorn
from omegaconf import OmegaConf
from rllm.data.dataset import DatasetRegistry
from rllm.data.utils import task_from_row
from rllm.engine.agentflow_engine import AgentFlowEngine
from rllm.eval.agent_loader import load_agent
from rllm.eval.evaluator_loader import load_evaluator
from rllm.eval.materialize import materialize_benchmark
from rllm.gateway.manager import GatewayManager
from rllm.tasks.loader import BenchmarkLoader
from rllm.types import AgentConfig, run_agent_flow
from rllm.workflows.workflow import TerminationEvent, TerminationReason
from rllm_model_gateway.models import GatewayConfig
from rllm_model_gateway.server import create_app

from pfl.llm import rllm_plugin


@contextmanager
def gateway_to(server, handler=None):
    """Not `GatewayManager.start`, which listens on every interface."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(GatewayConfig(store_worker="memory"), local_handler=handler)
        proxy = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
        thread = threading.Thread(target=proxy.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not proxy.started and thread.is_alive():
                time.sleep(0.01)
            address = {"host": "127.0.0.1", "port": listener.getsockname()[1]}
            manager = GatewayManager(OmegaConf.create({"rllm": {"gateway": address}}))
            manager.client.add_worker(url=server.url.removesuffix("/v1"))
            yield manager
        finally:
            proxy.should_exit = True
            thread.join()


def training_step(server, rows, ids=None, handler=None, flow=rllm_plugin.flow):
    """One try per episode, so that nothing hides behind the engine's own retries."""
    with gateway_to(server, handler) as gateway:
        parts = flow, rllm_plugin.evaluator, gateway, "m"
        engine = AgentFlowEngine(*parts, n_parallel_tasks=8, retry_limit=1)
        return asyncio.run(engine.execute_tasks(rows, ids))


def with_tokens(request, answer):
    """Token ids as vLLM gives them. They spell out which turn was answered, and how."""
    status, body = answer
    said = list(body["choices"][0]["message"]["content"].encode())
    logprobs = {"content": [{"logprob": -1.0}] * len(said)}
    body["choices"][0] |= {"token_ids": said, "logprobs": logprobs}
    return status, body | {"prompt_token_ids": [len(request["messages"])]}


def play(server, row, flow=rllm_plugin.flow):
    config = AgentConfig(base_url=server.url, model="m", session_uid="s:0")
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
        play(server, {"board": "SH/FG"}, rllm_plugin.make_flow(retries=0))


def test_a_busy_server_costs_no_episode_and_shifts_no_token(server):
    luck = random.Random(0)
    faults = [(429, {"error": {"message": "slow down"}}), completion("```Up", "abort")]
    server.answer = lambda r: (
        luck.choice(faults) if luck.random() < 0.15 else with_tokens(r, play_well(r))
    )
    tasks = make_tasks(0, 20)[1]
    episodes = training_step(server, [task.to_row() for task in tasks])
    assert server.calls > sum(task.hops for task in tasks) + 5
    for task, episode in zip(tasks, episodes, strict=True):
        (trajectory,) = episode.trajectories
        assert (episode.is_correct, trajectory.reward, len(trajectory.steps)) == (1, 1, task.hops)
        for turn, step in enumerate(trajectory.steps, 1):
            assert step.prompt_ids == [2 * turn]
            assert bytes(step.response_ids).decode().endswith(f"```{step.action}```")


@pytest.mark.parametrize("room", [0, 2])
def test_an_overflow_is_a_loss_with_the_steps_before_it(server, room):
    full = 400, {"error": {"message": "This model's maximum context length is 99 tokens."}}
    server.answer = lambda r: (
        full if len(r["messages"]) > 2 * room else with_tokens(r, play_well(r))
    )
    (episode,) = training_step(server, [{"board": "SFFFFG"}])
    (trajectory,) = episode.trajectories
    assert (episode.is_correct, trajectory.reward, len(trajectory.steps)) == (False, 0, room)
    assert episode.termination_reason.value == "max_prompt_length_exceeded"


@pytest.mark.parametrize("outage", [False, True])
def test_under_tinker_an_overflow_is_a_loss_and_an_outage_is_not(server, outage):
    """Tinker's engine runs inside the gateway, and raises this."""
    answered = []

    async def engine(request):
        if outage and len(answered) == 2:
            raise ConnectionError
        if len(request["messages"]) > 4:
            raise TerminationEvent(TerminationReason.MAX_PROMPT_LENGTH_EXCEEDED)
        answered.append(request)
        return with_tokens(request, completion("Right"))[1]

    flow = rllm_plugin.make_flow(retries=1)
    if outage:
        with pytest.raises(RuntimeError, match="500"):
            training_step(server, [{"board": "SFFFFG"}], handler=engine, flow=flow)
        return
    (episode,) = training_step(server, [{"board": "SFFFFG"}], handler=engine, flow=flow)
    (trajectory,) = episode.trajectories
    assert (trajectory.reward, [step.prompt_ids for step in trajectory.steps]) == (0, [[2], [4]])
    assert episode.termination_reason.value == "max_prompt_length_exceeded"


def test_each_attempt_meets_its_own_slips(server):
    server.answer = lambda request: with_tokens(request, completion("Right"))
    episodes = training_step(server, [{"board": "SFFG", "is_slippery": True}] * 8, ["a"] * 8)
    assert len({episode.artifacts["turns"] for episode in episodes}) > 3


def test_the_timeout_can_be_set(server, monkeypatch):
    server.answer = lambda request: server.closing.wait() and None
    with pytest.raises(RuntimeError, match="no reply in 0.1 s"):
        play(server, {"board": "SG"}, rllm_plugin.make_flow(timeout=0.1, retries=0))
    monkeypatch.setenv("PFL_RLLM_TIMEOUT", "0.2")
    with pytest.raises(RuntimeError, match="no reply in 0.2 s"):
        play(server, {"board": "SG"}, rllm_plugin.make_flow(retries=0))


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

    copy = materialize_benchmark("pfl", "train", rows, {}, tmp_path / "datasets")  # as `rllm eval`
    rllm_plugin.register_dataset(tasks[4:], "train", overwrite=True)
    assert [Task.from_row(t.metadata) for t in BenchmarkLoader.load(str(copy)).tasks] == tasks[4:]
