"""One episode: playing it, and the record that it leaves."""

import inspect
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.text._completions import ECHOED, Reply
from pfl.llm.text._conversation import Message
from pfl.llm.text._lake import TextLake
from pfl.llm.text._turn import Turn

Agent = Callable[[list[Message]], Awaitable[str | None]]

AGENT_ERROR, OVERFLOW = "agent_error", "context_overflow"
TERMINATE_REASONS = ("success", "hole", "ended", "max_steps_reached", OVERFLOW, AGENT_ERROR)
_LONG_PROMPT = 1000  # tokens: half of the smallest context that Ollama has had by default


class AgentUnavailableError(RuntimeError):
    """The agent cannot answer at all. It stops an evaluation; other errors end one episode."""


class ContextOverflowError(RuntimeError):
    """The conversation has outgrown the model's context. The episode counts as a loss."""


class ReplyLimitError(ContextOverflowError):
    """The prompt fits, but not with the room kept for a reply. On a first turn, the run stops."""


class OptionError(AgentUnavailableError):
    """The evaluation can never finish with these options."""


@dataclass(frozen=True)
class Episode:
    """A finished episode.

    Attributes:
        messages: The whole conversation, in OpenAI's chat format.
        first_grid: The lake before the first move.
        steps: What each reply did.
        terminate_reason: "success", "hole", "ended" (by a layer's rule), "max_steps_reached",
            "context_overflow" or "agent_error". Under `Trials`, that of the last attempt.
        error: What the agent raised, after an "agent_error".
        seconds: How long it took, retries and waiting included.
        attempts: Whether each was won. Those that an overflow left unplayed were not.
    """

    messages: list[Message]
    first_grid: str
    steps: list[Turn]
    terminate_reason: str
    error: str | None = None
    seconds: float = field(default=0.0, compare=False)
    attempts: list[bool] = field(default_factory=list)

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
        """The tokens of all turns, by the kinds of `Reply.usage`."""
        total: Counter[str] = Counter()
        for step in self.steps:
            total.update(step.usage)
        return dict(total)

    @property
    def cost(self) -> float | None:
        """What the server charged for all turns, if it says so."""
        costs = [step.cost for step in self.steps if step.cost is not None]
        return sum(costs) if costs else None

    def to_row(self) -> dict[str, Any]:
        """Everything above, as JSON-ready values."""
        derived = ("won", "reward", "turns", "actions", "last_action", "usage", "cost")
        steps = [dict(vars(step)) for step in self.steps]
        return {name: getattr(self, name) for name in derived} | vars(self) | {"steps": steps}


async def play_episode(env: TextLake, agent: Agent, *, seed: int | None = None) -> Episode:
    """Resets `env` and lets `agent` play it to the end.

    An agent is any async function from messages to a reply. If it has a `tools` argument, it gets
    the env's, where there are any. `ContextOverflowError` ends the episode as a loss, and
    `AgentUnavailableError` is passed on. Any other error ends it as "agent_error".
    A prompt that the server cut short in silence is an overflow too, if `usage` shows it.
    """
    if env.tools and "tools" in inspect.signature(agent).parameters:
        agent = partial(agent, tools=env.tools)  # type: ignore[call-arg]
    env.reset(seed=seed)
    began = time.perf_counter()
    reason, error = await _play_on(env, agent)
    seconds = round(time.perf_counter() - began, 3)
    wins = [ending == "success" for ending in env.attempts]
    wins += [False] * (env.trial_episodes - len(wins))
    return Episode(env.transcript, env.first_grid, env.turns, reason, error, seconds, wins)


async def _play_on(env: TextLake, agent: Agent) -> tuple[str, str | None]:
    """How the episode ended, and any error."""
    asked: list[Message] = []
    while env.terminate_reason is None:
        before, asked = asked, env.messages
        try:
            pending = agent(env.messages)  # Its own copy, which it may change.
            if not isinstance(pending, Awaitable):
                raise AgentUnavailableError("an agent must be async: define it with `async def`")
            reply = await pending
        except AgentUnavailableError:
            raise
        except ContextOverflowError as error:
            if isinstance(error, ReplyLimitError) and not env.turns:
                raise OptionError(*error.args) from None
            return OVERFLOW, None
        except Exception as error:
            return AGENT_ERROR, f"{type(error).__name__}: {error}"
        if env.turns and _was_cut_short(before, env.turns[-1], asked, reply):
            return OVERFLOW, None
        env.step(reply)
    return env.terminate_reason, None


def _was_cut_short(before: list[Message], turn: Turn, asked: list[Message], reply: object) -> bool:
    """Whether a long prompt stopped growing although the messages grew, as under Ollama."""
    if not isinstance(reply, Reply) or len(asked) <= len(before):
        return False
    if asked[-1]["role"] == "user" and any(ECHOED & message.keys() for message in before):
        return False  # Templates drop the thoughts that come before a user's message.
    old, new = _prompt_tokens(turn.usage), _prompt_tokens(reply.usage)
    least_growth = len(str(asked[-1]["content"]).split()) // 2  # No token holds three words.
    return old >= _LONG_PROMPT and 0 < new <= old + least_growth


def _prompt_tokens(usage: dict[str, int]) -> int:
    """Some servers count only the part that was not cached."""
    prompt, cached = usage.get("prompt", 0), usage.get("cached", 0)
    return prompt + cached if cached > prompt else prompt
