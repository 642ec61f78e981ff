"""Training turn by turn, for replies constrained to the four directions.

A step pools the moves that each prompt got, in whichever episode or turn. The model runs once per
distinct prompt, and that pass serves both the rollouts and the gradient. So a step costs about as
much as its tasks have tiles, however many episodes are played.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from pfl.core.model.grid import ACTION_NAMES, Array
from pfl.core.wrapped import core_of
from pfl.llm.tasks._task import Task
from pfl.llm.text._lake import TextLake
from pfl.llm.training._chat import Conversation, conversation_of
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._losses import (
    MOVE,
    NO_PROMPT,
    backed_up_values,
    grpo_loss,
    regret_loss,
    regrets_of,
    value_loss,
)
from pfl.llm.training._policy import Policy
from pfl.llm.training._run import Run, outcome_figures

_LANES = 8  # envs per task: more make fewer and larger calls to the model
_LEAST_SWEEPS = 12


def compact_loss(run: Run, step: int) -> tuple[torch.Tensor, dict[str, float]]:
    config, generator = run.config, run.generator(step)
    groups = [
        [Play(task, seed) for seed in generator.integers(2**31, size=config.group_size).tolist()]
        for task in run.draw_tasks(generator)
    ]
    sampler = _Sampler(run.policy, int(generator.integers(2**63)))
    play_all(groups, config.text, sampler.respond, _LANES)

    plays = [play for group in groups for play in group]
    log_probs = torch.cat(sampler.log_probs)
    entropy = -(log_probs.exp() * log_probs).sum(dim=1).mean()
    figures = outcome_figures(plays) | {"entropy": entropy.item(), "prompts": len(log_probs)}
    if config.method == "value_fitting":
        sweeps = max(_LEAST_SWEEPS, *(len(play.rewards) for play in plays))
        values = backed_up_values(sampler.moves(plays), len(log_probs), config.discount, sweeps)
        loss = value_loss(log_probs, values)
    else:
        prompts, actions, _ = np.array([v for play in plays for v in sampler.visits[play]]).T
        returns = [value for play in plays for value in play.returns(config.discount)]
        loss = grpo_loss(log_probs, prompts, actions, np.array(returns))
    loss = loss - config.entropy_bonus * entropy
    if config.method == "q_star":
        dense = regret_loss(log_probs, sampler.exact_regrets(plays, config.discount)).mean()
        loss, figures["q_star_loss"] = loss + config.q_star_weight * dense, dense.item()
    return loss, figures


def exact_regrets(env: TextLake, discount: float) -> Array:
    """(state, the agent's action), by Q*."""
    core = core_of(env)
    (q,) = core.lake.tables.by_agent_action(core.compute_q_table(gamma=discount)[None])
    return regrets_of(q)


class _Sampler:
    def __init__(self, policy: Policy, seed: int) -> None:
        self.log_probs: list[torch.Tensor] = []  # (prompt, action) batches, with their graphs
        # (prompt, action, state)
        self.visits: dict[Play, list[tuple[int, int, int]]] = defaultdict(list)
        self.envs: dict[Task, TextLake] = {}
        self._policy, self._random = policy, random.Random(seed)
        self._known: dict[Conversation, tuple[int, list[float]]] = {}
        self._tokens = 0

    def respond(self, waiting: Sequence[tuple[Play, TextLake]]) -> list[str | None]:
        asked = [conversation_of(env.messages) for _, env in waiting]
        if self._known.keys().isdisjoint(asked):  # Only now, so that the batch is large.
            self._score(list(dict.fromkeys(asked)))
        return [
            self._draw(play, env, talk) if talk in self._known else None
            for (play, env), talk in zip(waiting, asked, strict=True)
        ]

    def moves(self, plays: Sequence[Play]) -> Array:
        """All but those on which time ran out, since no prompt shows where they led."""
        rows = []
        for play in plays:
            prompts, actions, _ = zip(*self.visits[play], strict=True)
            made = list(zip(prompts, actions, play.rewards, (*prompts[1:], NO_PROMPT), strict=True))
            rows += made[:-1] if play.timed_out else made
        return np.array(rows, MOVE)

    def exact_regrets(self, plays: Sequence[Play], discount: float) -> Array:
        """(prompt, action), averaged over the states that a prompt stood for, as under fog."""
        solved = {task: exact_regrets(env, discount) for task, env in self.envs.items()}
        totals, visits = np.zeros((len(self._known), len(ACTION_NAMES))), np.zeros(len(self._known))
        for play in plays:
            for prompt, _, state in self.visits[play]:
                totals[prompt] += solved[play.task][state]
                visits[prompt] += 1
        return totals / visits[:, None]

    def _score(self, conversations: list[Conversation]) -> None:
        policy = self._policy
        prompts = [policy.prompt(talk) for talk in conversations]
        self._tokens += sum(map(len, prompts))
        recompute = self._tokens > policy.graph_tokens
        logits = policy.logits(prompts, policy.action_tokens, recompute=recompute)
        if not logits.isfinite().all():
            raise RuntimeError("the model's output is no longer finite; lower learning_rate")
        self.log_probs.append(logits.log_softmax(dim=1))
        for talk, chances in zip(conversations, self.log_probs[-1].exp().tolist(), strict=True):
            self._known[talk] = len(self._known), chances

    def _draw(self, play: Play, env: TextLake, talk: Conversation) -> str:
        prompt, chances = self._known[talk]
        (action,) = self._random.choices(range(len(chances)), chances)
        self.visits[play].append((prompt, action, core_of(env).s))
        self.envs[play.task] = env
        return ACTION_NAMES[action]
