"""A flow and an evaluator for rLLM, which finds both under the name `pfl`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rllm
from rllm.eval.types import EvalOutput, Signal
from rllm.types import AgentConfig, Episode, Step, Trajectory

from pfl.core.grid import ACTION_NAMES
from pfl.llm._episode import play_episode
from pfl.llm._openai_agent import OpenAIAgent
from pfl.llm._task import Task
from pfl.llm._task_files import read_tasks, table_rows
from pfl.llm._text_lake import Message, TextLake, checked_options

__all__ = ["evaluator", "flow", "make_flow", "register_dataset"]

_NAME = "pfl"


def make_flow(**text: Any) -> Any:
    """A flow that plays a task row, ours or rLLM's own, with these `TextLake` options."""
    checked_options(text)

    async def play(task: Any, config: AgentConfig) -> Episode:
        lake_task = Task.from_row(task.metadata or {})
        exchanges: list[list[Message]] = []
        # rLLM pairs steps with its gateway's traces by position, so a repeated request would
        # shift them. It retries the whole episode instead, when the flow raises.
        server = OpenAIAgent(config.base_url, config.model, retries=0, api_key_env="PFL_RLLM_KEY")

        async def agent(messages: list[Message]) -> str:
            reply = await server(messages)
            exchanges.append([*messages, {"role": "assistant", "content": reply}])
            return reply

        async with server:
            env = TextLake(lake_task.make_env(), **text)
            episode = await play_episode(env, agent, seed=lake_task.seed)
        if episode.error:
            raise RuntimeError(f"task {lake_task.task_id}: {episode.error}")
        steps = [
            Step(
                chat_completions=messages,
                model_response=messages[-1]["content"],
                action=", ".join(ACTION_NAMES[action] for action in turn.actions) or None,
                done=turn is episode.steps[-1],
            )
            for messages, turn in zip(exchanges, episode.steps, strict=True)
        ]
        facts = ("won", "turns", "last_action", "terminate_reason", "reward")
        return Episode(
            trajectories=[Trajectory(name=_NAME, steps=steps)],
            artifacts={name: getattr(episode, name) for name in facts},
            is_correct=episode.won,
        )

    return rllm.rollout(name=_NAME)(play)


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
    return DatasetRegistry.register_dataset(name, rows, split)
