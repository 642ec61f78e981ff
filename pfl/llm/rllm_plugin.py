"""A flow and an evaluator for rLLM, which finds both under the name `pfl`."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import rllm
from rllm.eval.types import EvalOutput, Signal
from rllm.types import AgentConfig, Episode, Step, Trajectory
from rllm.workflows.workflow import TerminationReason

from pfl._io import values
from pfl._io.atomic import write_json_lines
from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.evaluation._openai_agent import OpenAIAgent
from pfl.llm.evaluation._seeds import sample_seed
from pfl.llm.tasks._files import read_tasks, table_rows
from pfl.llm.tasks._task import Task
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import Message
from pfl.llm.text._episode import OVERFLOW, ContextOverflowError, play_episode
from pfl.llm.text._lake import TextLake, checked_options

__all__ = ["evaluator", "flow", "make_flow", "register_dataset"]

_NAME = "pfl"
_BARE_500 = re.compile(r"answered 500 for model .*: Internal Server Error \(tried")
_ENDINGS = {
    "success": TerminationReason.ENV_DONE,
    "hole": TerminationReason.ENV_DONE,
    "ended": TerminationReason.ENV_DONE,
    "max_steps_reached": TerminationReason.MAX_TURNS_EXCEEDED,
    OVERFLOW: TerminationReason.MAX_PROMPT_LENGTH_EXCEEDED,
}


def make_flow(*, timeout: float | None = None, retries: int = 6, **text: Any) -> Any:
    """A flow that plays a task row, ours or rLLM's own, with these `TextLake` options.

    Args:
        timeout: Seconds per request. By default $PFL_RLLM_TIMEOUT, or half an hour, since
            requests queue behind a whole training batch.
        retries: Further tries per request. After those the flow raises.
    """
    checked_options(text)

    async def play(task: Any, config: AgentConfig) -> Episode:
        lake_task = Task.from_row(task.metadata or {})
        usual = values.to_float("$PFL_RLLM_TIMEOUT", os.environ.get("PFL_RLLM_TIMEOUT", 1800))
        seconds = usual if timeout is None else timeout
        server = _client(config.base_url, config, seconds, retries)
        exchanges: list[tuple[list[Message], Reply]] = []

        async def agent(messages: list[Message], tools: Sequence[Any] = ()) -> Reply:
            try:
                reply = await server(messages, tools)
            except RuntimeError as error:
                if not _BARE_500.search(str(error)):
                    raise
                reply = await _unless_too_long(messages, tools, config, seconds)
            exchanges.append((messages, reply))
            return reply

        async with server:
            env = TextLake(lake_task.make_env(), **text)
            episode = await play_episode(
                env, agent, seed=sample_seed(lake_task.seed, _luck(config))
            )
        if episode.error:
            raise RuntimeError(f"task {lake_task.task_id}: {episode.error}")
        del exchanges[episode.turns :]  # the reply to a prompt that was cut short
        steps = [
            Step(
                chat_completions=[*messages, {"role": "assistant", "content": str(reply)}],
                model_response=str(reply),
                action=", ".join(ACTION_NAMES[action] for action in turn.actions) or None,
                done=turn is episode.steps[-1],
            )
            for (messages, reply), turn in zip(exchanges, episode.steps, strict=True)
        ]
        facts = ("won", "turns", "last_action", "terminate_reason", "reward")
        played = Episode(
            trajectories=[Trajectory(name=_NAME, steps=steps)],
            artifacts={name: getattr(episode, name) for name in facts},
            is_correct=episode.won,
            termination_reason=_ENDINGS[episode.terminate_reason],
        )
        if server.requests_sent > len(steps) and "/sessions/" in config.base_url:
            return await _with_own_traces(played, [reply for _, reply in exchanges], task, config)
        return played

    return rllm.rollout(name=_NAME)(play)


def _client(url: str, config: AgentConfig, timeout: float, retries: int, **sampling: Any) -> Any:
    options: dict[str, Any] = {"timeout": timeout, "retries": retries, "sampling": sampling}
    return OpenAIAgent(url, config.model, api_key_env="PFL_RLLM_KEY", **options)


async def _unless_too_long(
    messages: list[Message], tools: Sequence[Any], config: AgentConfig, timeout: float
) -> Reply:
    """Under Tinker, the gateway answers an overflow and an outage alike, with a bare 500.

    It is an overflow if a short prompt gets a reply, and this one then fails once more. The short
    one is asked outside the session, so that it leaves no trace to train on.
    """
    outside = re.sub(r"/sessions/.*", "/v1", config.base_url)
    async with _client(outside, config, timeout, 0, max_tokens=1) as server:
        await server([{"role": "user", "content": "Up"}], tools)
    try:
        async with _client(config.base_url, config, timeout, 0) as server:
            return await server(messages, tools)
    except RuntimeError as error:
        raise ContextOverflowError if _BARE_500.search(str(error)) else error from None


def _luck(config: AgentConfig) -> int:
    """rLLM names an attempt `task:number`. In training, the task's part changes every step."""
    number = config.session_uid.rpartition(":")[2]
    if number.isdecimal() and (config.is_validation or number == "0"):
        return int(number)
    return zlib.crc32(config.session_uid.encode())


async def _with_own_traces(
    played: Episode, replies: list[Reply], task: Any, config: AgentConfig
) -> Episode:
    """Pairs the steps with the gateway's traces of their replies, and takes the traces away.

    The gateway also traces failed requests, and rLLM pairs by position. Finding no traces, it
    keeps the steps as they are.
    """
    from rllm.engine.agentflow_engine import enrich_episode_with_traces
    from rllm_model_gateway.client import AsyncGatewayClient

    uid = config.session_uid
    async with AsyncGatewayClient(config.base_url.partition("/sessions/")[0]) as gateway:
        await gateway.flush()
        traces = await gateway.get_session_traces(uid)
        await gateway.delete_session(uid)
    kept: list[Any] = []
    for trace in traces:
        said = trace.response_message.get("content") or "", trace.finish_reason
        due = replies[len(kept) : len(kept) + 1]
        if trace.response_message and [said] == [(reply, reply.finish_reason) for reply in due]:
            kept.append(trace)
    if len(kept) < len(replies):
        raise RuntimeError(f"the gateway traced {len(kept)} of {len(replies)} replies")
    strict = not config.is_validation
    return enrich_episode_with_traces(played, kept, uid, task.metadata, strict=strict)


def _score(task: Any, episode: Episode) -> EvalOutput:
    won = bool(episode.artifacts.get("won"))
    signals = {"accuracy": won, "turns": episode.artifacts.get("turns", 0)}
    return EvalOutput(
        reward=float(won),
        is_correct=won,
        signals=[Signal(name=name, value=float(value)) for name, value in signals.items()],
    )


flow = make_flow()
evaluator = rllm.evaluator(_score)


def register_dataset(
    tasks: Iterable[Task] | str | os.PathLike[str],
    split: str,
    name: str = _NAME,
    *,
    overwrite: bool = False,
) -> Any:
    """Puts tasks, or a task file, into rLLM's dataset registry, and returns rLLM's dataset."""
    from rllm.data.dataset import DatasetRegistry

    if DatasetRegistry.dataset_exists(name, split) and not overwrite:
        raise FileExistsError(f"rLLM already has {name}/{split}; pass another name, or overwrite")
    loaded = read_tasks(Path(tasks)) if isinstance(tasks, str | os.PathLike) else tasks
    rows = [
        # Text, since rLLM's tables turn lists into arrays, which its JSON logs refuse.
        row | {"board": "/".join(row["board"]), "question": f"Frozen Lake {row['task_id']}"}
        for row in table_rows(loaded)
    ]
    dataset = DatasetRegistry.register_dataset(name, rows, split)
    folder = Path(dataset.get_data_path()).parent
    if (folder / "dataset.toml").exists():  # `rllm eval` copies the rows once, and reads the copy.
        write_json_lines(folder / "data" / f"{split}.jsonl", rows)
    return dataset
