"""A workflow for AgentJet: `user_workflow: pfl.llm.agentjet_plugin->FrozenLakeWorkflow`."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from ajet import AjetTuner, Workflow, WorkflowOutput, WorkflowTask

from pfl._io import values
from pfl.llm.evaluation._seeds import sample_seed
from pfl.llm.tasks._sets import make_tasks
from pfl.llm.tasks._task import Task
from pfl.llm.text._completions import Reply
from pfl.llm.text._episode import ContextOverflowError, play_episode
from pfl.llm.text._lake import Message, TextLake

__all__ = ["FrozenLakeWorkflow"]


class FrozenLakeWorkflow(Workflow):
    """Plays one episode with the model being tuned.

    A task from the `random_dummy` reader gets a lake of `frozen_lake.frozen_lake_size` and
    `frozen_lake.is_slippery`. A row from a task file brings its own lake and step limit.
    `ajet.rollout.multi_turn.max_steps` limits the turns of both, and `frozen_lake.text` may hold
    `TextLake`'s options. A failed request raises, so that AgentJet plays the episode again.
    """

    async def execute(self, workflow_task: WorkflowTask, tuner: AjetTuner) -> WorkflowOutput:
        lake = getattr(tuner.config, "frozen_lake", None)
        rollout = tuner.config.ajet.rollout
        max_turns = values.to_int("max_steps", rollout.multi_turn.max_steps)
        longest = getattr(rollout, "max_response_length_in_one_turn", math.inf)
        longest -= 16 if getattr(rollout, "name", "vllm") == "vllm" else 0  # It keeps these back.
        task = _task(workflow_task.task.metadata, lake, max_turns)
        text = getattr(lake, "text", None) or {}
        text = text if isinstance(text, Mapping) else vars(text)
        client = tuner.as_raw_openai_sdk_client()

        async def agent(messages: list[Message], tools: Sequence[Any] = ()) -> Reply:
            # AgentJet's tracker reads a null content as a message to drop.
            sent = [message | {"content": message["content"] or ""} for message in messages]
            completion = await client.chat.completions.create(messages=sent, tools=list(tools))
            if completion.id == "overflow_response":  # Its stand-in for an error.
                raise ContextOverflowError
            reply = Reply.from_completion(completion)
            if reply.usage.get("completion", 0) >= longest:  # It reports "stop" even then.
                reply.finish_reason = "length"
            return reply

        env = TextLake(task.make_env(), **{"max_turns": max_turns, **text})
        if env.image:
            raise ValueError("AgentJet drops every message that holds an image; turn image off")
        if env.tools and rollout.force_disable_toolcalls:
            raise ValueError("reply_format 'tool' needs ajet.rollout.force_disable_toolcalls off")
        first = workflow_task.task_tag.endswith("#R0")
        luck = 0 if first else zlib.crc32(workflow_task.episode_uuid.encode())
        episode = await play_episode(env, agent, seed=sample_seed(task.seed, luck))
        if episode.error:
            raise RuntimeError(f"task {task.task_id}: {episode.error}")
        metadata = {"terminate_reason": episode.terminate_reason, "step_count": episode.turns}
        return WorkflowOutput(reward=episode.reward, is_success=episode.won, metadata=metadata)


def _task(metadata: Mapping[str, Any], lake: Any, max_steps: int) -> Task:
    if "random_number" not in metadata:
        return Task.from_row(metadata, whole=True)
    (task,), _ = make_tasks(
        1,
        0,
        size=values.to_int("frozen_lake_size", lake.frozen_lake_size),
        is_slippery=values.to_bool("is_slippery", lake.is_slippery),
        max_steps=max_steps,
        seed=values.to_int("random_number", metadata["random_number"]),
    )
    return task
