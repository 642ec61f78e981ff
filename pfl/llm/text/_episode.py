"""One episode: playing it, and the record that it leaves."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.text._conversation import Message
from pfl.llm.text._lake import TextLake
from pfl.llm.text._turn import Turn

Agent = Callable[[list[Message]], Awaitable[str | None]]

AGENT_ERROR, OVERFLOW = "agent_error", "context_overflow"
TERMINATE_REASONS = ("success", "hole", "max_steps_reached", OVERFLOW, AGENT_ERROR)


class AgentUnavailableError(RuntimeError):
    """The agent cannot answer at all. It stops an evaluation; other errors end one episode."""


class ContextOverflowError(RuntimeError):
    """The conversation has outgrown the model's context. The episode counts as a loss."""


@dataclass(frozen=True)
class Episode:
    """A finished episode.

    Attributes:
        messages: The whole conversation, in OpenAI's chat format.
        first_grid: The lake before the first move.
        steps: What each reply did.
        terminate_reason: "success", "hole", "max_steps_reached", "context_overflow" or
            "agent_error".
        error: What the agent raised, after an "agent_error".
    """

    messages: list[Message]
    first_grid: str
    steps: list[Turn]
    terminate_reason: str
    error: str | None = None

    @property
    def won(self) -> bool:
        """Whether a goal was reached, whatever it paid."""
        return self.terminate_reason == "success"

    @property
    def reward(self) -> float:
        return sum((step.reward for step in self.steps), 0.0)

    @property
    def turns(self) -> int:
        return len(self.steps)

    @property
    def actions(self) -> list[int | None]:
        """Every move in order, with None for each invalid reply."""
        return [action for step in self.steps for action in step.actions or (None,)]

    @property
    def last_action(self) -> str | None:
        """The direction in the last reply, or None if that was invalid."""
        last = self.actions[-1] if self.steps else None
        return None if last is None else ACTION_NAMES[last]

    @property
    def usage(self) -> dict[str, int]:
        """The "prompt", "completion" and "reasoning" tokens of all turns, where known."""
        total: Counter[str] = Counter()
        for step in self.steps:
            total.update(step.usage)
        return dict(total)

    def to_row(self) -> dict[str, Any]:
        """Everything above, as JSON-ready values."""
        derived = ("won", "reward", "turns", "actions", "last_action", "usage")
        return {name: getattr(self, name) for name in derived} | asdict(self)


async def play_episode(env: TextLake, agent: Agent, *, seed: int | None = None) -> Episode:
    """Resets `env` and lets `agent` play it to the end.

    An agent is any async function from messages to a reply. If it has a `tools` argument, it gets
    the env's, where there are any. `ContextOverflowError` ends the episode as a loss, and
    `AgentUnavailableError` is passed on. Any other error ends it as "agent_error".
    """
    if env.tools and "tools" in inspect.signature(agent).parameters:
        agent = partial(agent, tools=env.tools)  # type: ignore[call-arg]
    env.reset(seed=seed)
    while env.terminate_reason is None:
        try:
            pending = agent(env.messages)
            if not isinstance(pending, Awaitable):
                raise AgentUnavailableError("an agent must be async: define it with `async def`")
            reply = await pending
        except AgentUnavailableError:
            raise
        except ContextOverflowError:
            return Episode(env.transcript, env.first_grid, env.turns, OVERFLOW)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            return Episode(env.transcript, env.first_grid, env.turns, AGENT_ERROR, cause)
        env.step(reply)
    return Episode(env.transcript, env.first_grid, env.turns, env.terminate_reason)
