"""A workflow for AgentJet: `user_workflow: pfl.llm.agentjet_plugin->FrozenLakeWorkflow`."""

from collections.abc import Mapping
from typing import Any

from ajet import AjetTuner, Workflow, WorkflowOutput, WorkflowTask

from pfl._io import values
from pfl.llm._episode import play_episode
from pfl.llm._openai_agent import reply_text
from pfl.llm._task import Task
from pfl.llm._task_sets import make_tasks
from pfl.llm._text_lake import Message, TextLake

__all__ = ["FrozenLakeWorkflow"]


class FrozenLakeWorkflow(Workflow):
    """Plays one episode with the model being tuned.

    A task from the `random_dummy` reader gets a lake of `frozen_lake.frozen_lake_size` and
    `frozen_lake.is_slippery`. A row from a task file brings its own lake and step limit.
    `ajet.rollout.multi_turn.max_steps` limits the turns of both, and `frozen_lake.text` may hold
    `TextLake`'s options.
    """

    async def execute(self, workflow_task: WorkflowTask, tuner: AjetTuner) -> WorkflowOutput:
        lake = getattr(tuner.config, "frozen_lake", None)
        max_turns = values.to_int("max_steps", tuner.config.ajet.rollout.multi_turn.max_steps)
        task = _task(workflow_task.task.metadata, lake, max_turns)
        text = getattr(lake, "text", None) or {}
        text = text if isinstance(text, Mapping) else vars(text)
        client = tuner.as_raw_openai_sdk_client()

        async def agent(messages: list[Message]) -> str:
            return reply_text(await client.chat.completions.create(messages=messages))

        env = TextLake(task.make_env(), **{"max_turns": max_turns, **text})
        episode = await play_episode(env, agent, seed=task.seed)
        metadata = {"terminate_reason": episode.terminate_reason, "step_count": episode.turns}
        if episode.error:
            metadata["error"] = episode.error
        return WorkflowOutput(reward=episode.reward, is_success=episode.won, metadata=metadata)


def _task(metadata: Mapping[str, Any], lake: Any, max_steps: int) -> Task:
    if "random_number" not in metadata:
        return Task.from_row(metadata)
    (task,), _ = make_tasks(
        1,
        0,
        size=values.to_int("frozen_lake_size", lake.frozen_lake_size),
        is_slippery=values.to_bool("is_slippery", lake.is_slippery),
        max_steps=max_steps,
        seed=values.to_int("random_number", metadata["random_number"]),
    )
    return task
