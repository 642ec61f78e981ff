"""The suite as an Inspect AI task. It needs `pip install inspect-ai`.

inspect eval examples/llm_inspect.py -T tier=detour --model openai/MODEL
"""

import gymnasium as gym
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser
from inspect_ai.scorer import Score, accuracy, scorer, stderr
from inspect_ai.solver import solver

from pfl.llm import Reply, suite_tasks


@solver
def cross_the_lake():
    async def solve(state, generate):
        env = gym.make("pfl/TextLake-v1", task=state.metadata)
        text, _ = env.reset()
        state.messages = [ChatMessageSystem(content=env.system_prompt)]
        while env.terminate_reason is None:
            state.messages.append(ChatMessageUser(content=text))
            state = await generate(state)
            text, *_ = env.step(
                Reply(state.output.completion, finish_reason=state.output.stop_reason)
            )
        state.store.set("outcome", env.terminate_reason)
        return state

    return solve


@scorer(metrics=[accuracy(), stderr()])
def reached_a_goal():
    async def score(state, target):
        outcome = state.store.get("outcome")
        return Score(value=float(outcome == "success"), answer=outcome)

    return score


@task
def frozen_lake(tier="detour"):
    rows = [lake.to_row() for lake in suite_tasks()[tier]]
    samples = [Sample("Cross the lake.", id=row["task_id"], metadata=row) for row in rows]
    return Task(samples, solver=cross_the_lake(), scorer=reached_a_goal())
