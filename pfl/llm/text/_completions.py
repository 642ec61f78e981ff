"""A reply with what the server said about it, read from a chat completion."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

_FINISHES = {  # Each fault, and the servers' words for it.
    "unreadable": ("malformed_function_call", "function_call_filter"),
    "cut_off": ("length", "max_tokens", "model_length", "model_context_window_exceeded"),
    "filtered": (
        *("content_filter", "sensitive"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
    ),
    "refused": ("refusal",),
}
FAULTS = tuple(_FINISHES)
_FAULT_OF = {word: fault for fault, words in _FINISHES.items() for word in words}
ECHOED = frozenset(("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content"))


class Reply(str):
    """A reply's text, which also carries what came with it. An agent may return one.

    >>> Reply("If I answer ```Right``` then", finish_reason="length").fault
    'cut_off'

    Attributes:
        finish_reason: As the server gave it.
        usage: Counts of "prompt", "completion", "reasoning" and "cached" tokens, where known.
        cost: What the server charged, in its own unit.
        reasoning: Thoughts that came apart from the text.
        refusal: The model's words, if it declined to answer.
        tool_calls: In OpenAI's format.
        echo: The message's fields that a server wants back, in a conversation with tools.
    """

    finish_reason: str | None
    usage: dict[str, int]
    cost: float | None
    reasoning: str | None
    refusal: str | None
    tool_calls: list[dict[str, Any]]
    echo: dict[str, Any]

    def __new__(
        cls,
        text: str = "",
        *,
        finish_reason: str | None = None,
        usage: Mapping[str, int] | None = None,
        reasoning: str | None = None,
        refusal: str | None = None,
        tool_calls: Sequence[dict[str, Any]] = (),
        cost: float | None = None,
        echo: Mapping[str, Any] | None = None,
    ) -> Self:
        reply = super().__new__(cls, text)
        reply.finish_reason, reply.usage, reply.cost = finish_reason, dict(usage or {}), cost
        reply.reasoning, reply.refusal = reasoning, refusal
        reply.tool_calls, reply.echo = list(tool_calls), dict(echo or {})
        return reply

    @classmethod
    def from_completion(cls, completion: Any) -> Self:
        """Reads a chat completion: a dict, or the OpenAI client's object. Null content is empty."""
        try:
            if not isinstance(completion, dict):
                completion = completion.model_dump(warnings=False)
            choice = completion["choices"][0]
            finish_reason = _first_text(choice.get("finish_reason"))
            # Gemini leaves out a message that it filtered.
            message = (choice.get("message") or {}) if _fault(finish_reason) else choice["message"]
            content, usage = message.get("content"), _table(completion.get("usage"))
            parts = content if isinstance(content, list) else []
            thoughts = "".join(_text(part.get("thinking")) for part in parts)
            return cls(
                _text(content),
                finish_reason=finish_reason,
                usage=_token_counts(usage),
                cost=_cost(usage),
                reasoning=_first_text(
                    message.get("reasoning_content"), message.get("reasoning"), thoughts
                ),
                refusal=_first_text(message.get("refusal")),
                tool_calls=[call for call in message.get("tool_calls") or () if call["function"]],
                echo={
                    name: message[name] for name in sorted(ECHOED) if message.get(name) is not None
                },
            )
        except (AttributeError, LookupError, TypeError):
            raise ValueError("not a chat completion") from None

    @property
    def fault(self) -> str | None:
        """Why it makes no move, whatever it says: one of the faults that a `Turn` names."""
        return "refused" if self.refusal else _fault(self.finish_reason)


def _fault(finish_reason: str | None) -> str | None:
    """Gemini adds a detail after a colon."""
    return _FAULT_OF.get((finish_reason or "").partition(":")[0].lower())


def _text(content: Any) -> str:
    """Text, nothing, or a list of parts. Mistral's thinking is such a list inside a part."""
    if isinstance(content, str | None):
        return content or ""
    return "".join(part.get("text") or "" for part in content)


def _first_text(*values: object) -> str | None:
    return next((value for value in values if value and isinstance(value, str)), None)


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _token_counts(usage: dict[str, Any]) -> dict[str, int]:
    given = {"cached_tokens": usage.get("prompt_cache_hit_tokens")} | usage  # DeepSeek's name
    for details in ("prompt_tokens_details", "completion_tokens_details"):
        given |= {name: n for name, n in _table(usage.get(details)).items() if n is not None}
    kinds = ("prompt", "completion", "reasoning", "cached")
    return {kind: n for kind in kinds if isinstance(n := given.get(f"{kind}_tokens"), int)}


def _cost(usage: dict[str, Any]) -> float | None:
    """As OpenRouter, DeepInfra and Perplexity write it."""
    cost = usage.get("cost", usage.get("estimated_cost"))
    cost = cost.get("total_cost") if isinstance(cost, dict) else cost
    return float(cost) if isinstance(cost, int | float) and math.isfinite(cost) else None
