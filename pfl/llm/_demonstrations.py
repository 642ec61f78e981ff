"""The expert's games, as conversations to fine-tune on."""

from collections.abc import Iterable, Iterator
from typing import Any

from pfl.llm.evaluation._baselines import expert_player
from pfl.llm.tasks._task import Task
from pfl.llm.text._lake import Message, TextLake, checked_options


def demonstrations(tasks: Iterable[Task], **text: Any) -> Iterator[list[Message]]:
    """Conversations that end on the expert's reply. `text` holds `TextLake`'s options.

    There is one per task, or with a `history` window one per turn, holding what a model would be
    sent then. The expert loses some slippery games; its moves are still the best ones.
    """
    checked_options(text)

    def conversations() -> Iterator[list[Message]]:
        for task in tasks:
            env = TextLake(task.make_env(), **text)
            for turn in expert_turns(env, task.seed):
                if env.history is not None or env.terminate_reason:
                    yield turn

    return conversations()


def expert_turns(env: TextLake, seed: int) -> Iterator[list[Message]]:
    """For each turn, what a model would be sent, and then the expert's reply."""
    env.reset(seed=seed)
    expert = expert_player(env, seed)
    while env.terminate_reason is None:
        messages, reply = env.messages, expert()
        env.step(reply)
        yield [*messages, next(m for m in reversed(env.transcript) if m["role"] == "assistant")]
