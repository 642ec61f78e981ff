"""A taskset and an env for `verifiers.v1`, which finds both under the id `pfl-lake`."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import verifiers.v1 as vf

from pfl.llm.evaluation._seeds import sample_seed
from pfl.llm.tasks._files import read_tasks
from pfl.llm.tasks._task import Task
from pfl.llm.text._completions import Reply
from pfl.llm.text._conversation import Message
from pfl.llm.text._episode import ContextOverflowError, play_episode
from pfl.llm.text._lake import TextLake, checked_options

__all__ = ["LakeTaskset", "TextEnv"]


class LakeTasksetConfig(vf.TasksetConfig):
    tasks: Path | None = None
    """A task file, or the suite's folder."""
    text: dict[str, Any] = {}
    """`TextLake`'s options."""


class LakeData(vf.TaskData):
    row: dict[str, Any]
    text: dict[str, Any]


class LakeTask(vf.Task[LakeData, vf.State, vf.TaskConfig]):
    pass


class LakeTaskset(vf.Taskset[LakeTask, LakeTasksetConfig]):
    def load(self) -> Iterator[LakeTask]:
        if self.config.tasks is None:  # No default, or training might take the test tasks.
            raise ValueError("give env.taskset.tasks, as written by `pfl llm tasks` or `suite`")
        text = checked_options(self.config.text)
        if text.get("history") is not None or text.get("reply_format") == "tool":
            raise ValueError("verifiers keeps the conversation, so history and tools cannot be set")
        for task in read_tasks(self.config.tasks):
            lake = TextLake(task.make_env(), **text)
            lake.reset(seed=task.seed)
            row, prompt = task.to_row(), lake.system_prompt or None
            data = LakeData(name=task.task_id, system_prompt=prompt, row=row, text=text)
            yield LakeTask(data, self.config.task)


class TextEnvConfig(vf.EnvConfig):
    # The model only talks, so it needs no tools, and none of the default cloud sandboxes.
    agent: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, runtime={"type": "subprocess"})


class TextEnv(vf.Env[TextEnvConfig]):
    """Records the episode's summed reward as "lake", and the metrics "won" and "turns"."""

    async def run(self, task: LakeTask, agents: Any) -> None:
        lake_task = Task.from_row(task.data.row)
        lake = TextLake(lake_task.make_env(), **task.data.text)
        async with agents.agent.interaction(task) as talk:

            async def agent(messages: list[Message]) -> Reply:
                opening = [message for message in messages if message["role"] != "system"]
                segment = await talk.turn(messages[-1:] if lake.turns else opening)
                if segment.terminated:  # by a limit, or by an error that the trace holds
                    raise ContextOverflowError
                return Reply(segment.last_reply, finish_reason=talk.trace.calls[-1].finish_reason)

            luck = zlib.crc32(talk.trace.id.encode())
            episode = await play_episode(lake, agent, seed=sample_seed(lake_task.seed, luck))
            if episode.error:
                raise RuntimeError(f"task {lake_task.task_id}: {episode.error}")
        if talk.trace.ok:
            talk.trace.record_reward("lake", episode.reward)
            talk.trace.record_metrics({"won": episode.won, "turns": episode.turns})
            talk.trace.info["terminate_reason"] = episode.terminate_reason
