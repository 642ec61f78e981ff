"""GRPO turn by turn, for replies constrained to the four directions.

A group is all the replies that one prompt got during a step, in whichever episode or turn. The
model runs once per distinct prompt, and that pass serves both the rollouts and the gradient. So
a step costs about as much as its tasks have tiles, however many episodes are played.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from pfl.core.grid import ACTION_NAMES, Array
from pfl.llm._text_lake import TextLake
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._policy import Conversation, Policy, conversation_of
from pfl.llm.training._run import Run, outcome_figures

_LANES = 8  # envs per task: more make fewer and larger calls to the model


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
    prompts, actions = np.array(visits).T
    weights = advantage_weights(prompts, actions, np.array(returns))
    gain = (torch.from_numpy(weights).to(log_probs) * log_probs).sum(dim=1).mean()
    entropy = -(log_probs.exp() * log_probs).sum(dim=1).mean()
    figures = outcome_figures(plays) | {"entropy": entropy.item(), "prompts": len(log_probs)}
    return -gain - config.entropy_bonus * entropy, figures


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
        self.visits: dict[Play, list[tuple[int, int]]] = defaultdict(list)  # (prompt, action)
        self._policy, self._random = policy, random.Random(seed)
        self._known: dict[Conversation, tuple[int, list[float]]] = {}
        self._tokens = 0

    def respond(self, waiting: Sequence[tuple[Play, TextLake]]) -> list[str | None]:
        asked = [conversation_of(env.messages) for _, env in waiting]
        if self._known.keys().isdisjoint(asked):  # Only now, so that the batch is large.
            self._score(list(dict.fromkeys(asked)))
        return [
            self._draw(play, talk) if talk in self._known else None
            for (play, _), talk in zip(waiting, asked, strict=True)
        ]

    def _score(self, conversations: list[Conversation]) -> None:
        policy = self._policy
        prompts = [policy.prompt(talk) for talk in conversations]
        self._tokens += sum(map(len, prompts))
        logits = policy.logits(prompts, recompute=self._tokens > policy.graph_tokens)
        if not logits.isfinite().all():
            raise RuntimeError("the model's output is no longer finite; lower learning_rate")
        self.log_probs.append(logits[:, policy.action_tokens].log_softmax(dim=1))
        for talk, chances in zip(conversations, self.log_probs[-1].exp().tolist(), strict=True):
            self._known[talk] = len(self._known), chances

    def _draw(self, play: Play, talk: Conversation) -> str:
        prompt, chances = self._known[talk]
        (action,) = self._random.choices(range(len(chances)), chances)
        self.visits[play].append((prompt, action))
        return ACTION_NAMES[action]
