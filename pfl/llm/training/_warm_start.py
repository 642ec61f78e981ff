"""Supervised fine-tuning on the expert's replies."""

import torch

from pfl.llm._demonstrations import expert_turns
from pfl.llm.text._lake import TextLake
from pfl.llm.training._chat import conversation_of
from pfl.llm.training._packing import Tokens
from pfl.llm.training._run import Run


def imitation_loss(run: Run, step: int) -> tuple[torch.Tensor, dict[str, float]]:
    """Cross-entropy on the tokens of the expert's replies, and on nothing else."""
    policy, generator = run.policy, run.generator(step)
    prefixes: list[Tokens] = []
    targets: list[int] = []
    for task in run.draw_tasks(generator):
        env = TextLake(task.make_env(), **run.config.text)
        for *messages, reply in expert_turns(env, int(generator.integers(2**31))):
            prompt = policy.prompt(conversation_of(messages))
            tokens = policy.tokens_of(reply["content"])
            prefixes += [prompt + tokens[:length] for length in range(len(tokens))]
            targets += tokens
    logits = policy.logits(prefixes, recompute=sum(map(len, prefixes)) > policy.graph_tokens)
    expected = torch.tensor(targets, device=logits.device)
    accuracy = (logits.argmax(dim=1) == expected).float().mean().item()
    return torch.nn.functional.cross_entropy(logits, expected), {"token_accuracy": accuracy}
