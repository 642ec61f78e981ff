"""GRPO turn by turn, for replies constrained to the four directions.

A group is all the replies that one prompt got during a step, in whichever episode or turn. The
model runs once per distinct prompt, and that pass serves both the rollouts and the gradient. So
a step costs about as much as its tasks have tiles, however many episodes are played.
With `q_star_weight`, each prompt's four logits are also fitted to its exact Q*.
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
from pfl.llm.training._policy import Policy
from pfl.llm.training._run import Run, outcome_figures

_LANES = 8  # envs per task: more make fewer and larger calls to the model
_HOLE_GAP = 4.0  # the logits asked for between the best move and one that is worth nothing
_TIE = 1e-6


def grpo_loss(run: Run, step: int) -> tuple[torch.Tensor, dict[str, float]]:
    config, generator = run.config, run.generator(step)
    groups = [
        [Play(task, seed) for seed in generator.integers(2**31, size=config.group_size).tolist()]
        for task in run.draw_tasks(generator)
    ]
    sampler = _Sampler(run.policy, int(generator.integers(2**63)))
    play_all(groups, config.text, sampler.respond, _LANES)

    plays = [play for group in groups for play in group]
    visits = [visit for play in plays for visit in sampler.visits[play]]
    returns = [value for play in plays for value in play.returns(config.discount)]
    log_probs = torch.cat(sampler.log_probs)
    prompts, actions, states = np.array(visits).T
    weights = advantage_weights(prompts, actions, np.array(returns))
    gain = (torch.from_numpy(weights).to(log_probs) * log_probs).sum(dim=1).mean()
    entropy = -(log_probs.exp() * log_probs).sum(dim=1).mean()
    figures = outcome_figures(plays) | {"entropy": entropy.item(), "prompts": len(log_probs)}
    loss = -gain - config.entropy_bonus * entropy
    if config.q_star_weight:
        solved = {task: _regrets(env, config.discount) for task, env in sampler.envs.items()}
        tasks = [play.task for play in plays for _ in sampler.visits[play]]
        # One prompt can stand for several states, as under fog.
        regrets = np.zeros(log_probs.shape)
        np.add.at(regrets, prompts, [solved[t][s] for t, s in zip(tasks, states, strict=True)])
        regrets /= np.bincount(prompts)[:, None]
        dense = q_star_loss(log_probs, torch.from_numpy(regrets).to(log_probs))
        loss, figures["q_star_loss"] = loss + config.q_star_weight * dense, dense.item()
    return loss, figures


def q_star_loss(log_probs: torch.Tensor, regrets: torch.Tensor) -> torch.Tensor:
    """Asks for any of the best moves, and for logits that fall in step with regret.

    Both are (prompt, action). The second part makes every hole beside the player a lesson, also
    one that the policy would not have walked into.
    """
    worse = regrets > regrets.amin(dim=1, keepdim=True) + _TIE
    surprise = -log_probs.masked_fill(worse, -torch.inf).logsumexp(dim=1)
    misfit = (log_probs + _HOLE_GAP * regrets).var(dim=1, correction=0)
    return (surprise + misfit).mean()


def _regrets(env: TextLake, discount: float) -> Array:
    """(state, the agent's action): the share of the state's worth that a move gives up, 0 to 1."""
    core = core_of(env)
    (q,) = core.lake.tables.by_agent_action(core.compute_q_table(gamma=discount)[None])
    best = q.max(axis=1, keepdims=True)
    worth = np.maximum(np.abs(best), np.ptp(q, axis=1, keepdims=True))
    return (best - q) / np.where(worth > 0, worth, 1)


def advantage_weights(prompts: Array, actions: Array, returns: Array) -> Array:
    """(prompt, action): the replies' advantages over their group, summed, over the group's size.

    They are not divided by the group's deviation (as in Dr. GRPO): that inflates the last small
    differences until no entropy bonus can stop the policy from freezing.
    """
    sizes = np.bincount(prompts)
    advantages = returns - (np.bincount(prompts, returns) / sizes)[prompts]
    weights = np.zeros((len(sizes), len(ACTION_NAMES)))
    np.add.at(weights, (prompts, actions), advantages / sizes[prompts])
    return weights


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
