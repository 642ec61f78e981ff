"""A reply with what the server said about it, and the messages that an episode piles up."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.text._replies import without_thoughts

Message = dict[str, Any]

_NO_ANSWER = "(no answer)"  # Servers refuse an empty message, and templates a missing one.
_FAULTS = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "model_length": "cut_off",
    "content_filter": "filtered",
    "refusal": "refused",
}
FAULTS = ("unreadable", *dict.fromkeys(_FAULTS.values()))


class Reply(str):
    """A reply's text, which also carries what came with it. An agent may return one.

    >>> Reply("If I answer ```Right``` then", finish_reason="length").fault
    'cut_off'

    Attributes:
        finish_reason: As the server gave it.
        usage: Counts of "prompt", "completion" and "reasoning" tokens, where known.
        reasoning: Thoughts that came apart from the text.
        refusal: The model's words, if it declined to answer.
        tool_calls: In OpenAI's format.
    """

    finish_reason: str | None
    usage: dict[str, int]
    reasoning: str | None
    refusal: str | None
    tool_calls: list[dict[str, Any]]

    def __new__(
        cls,
        text: str = "",
        *,
        finish_reason: str | None = None,
        usage: Mapping[str, int] | None = None,
        reasoning: str | None = None,
        refusal: str | None = None,
        tool_calls: Sequence[dict[str, Any]] = (),
    ) -> Self:
        reply = super().__new__(cls, text)
        reply.finish_reason, reply.usage = finish_reason, dict(usage or {})
        reply.reasoning, reply.refusal, reply.tool_calls = reasoning, refusal, list(tool_calls)
        return reply

    @classmethod
    def from_completion(cls, completion: Any) -> Self:
        """Reads a chat completion: a dict, or the OpenAI client's object. Null content is empty."""
        try:
            if not isinstance(completion, dict):
                completion = completion.model_dump(warnings=False)
            choice = completion["choices"][0]
            message, thoughts = choice["message"], []
            if isinstance(content := message.get("content"), list):
                thoughts = [part.get("thinking") for part in content]
                content = "".join(part.get("text", "") for part in content)
            if not isinstance(content, str | None):
                raise TypeError
            return cls(
                content or "",
                finish_reason=_first_text(choice.get("finish_reason")),
                usage=_usage(completion.get("usage")),
                reasoning=_first_text(
                    message.get("reasoning_content"), message.get("reasoning"), *thoughts
                ),
                refusal=_first_text(message.get("refusal")),
                tool_calls=[call for call in message.get("tool_calls") or () if call["function"]],
            )
        except (AttributeError, LookupError, TypeError):
            raise ValueError("not a chat completion") from None

    @property
    def fault(self) -> str | None:
        """Why it makes no move, whatever it says: "cut_off", "filtered" or "refused"."""
        return "refused" if self.refusal else _FAULTS.get((self.finish_reason or "").lower())


def move_calls(reply: Reply) -> list[str]:
    """The arguments of each call of the `move` tool, as JSON text."""
    functions = (call["function"] for call in reply.tool_calls)
    given = (function.get("arguments") for function in functions if function.get("name") == "move")
    return [text if isinstance(text, str) else json.dumps(text) for text in given]


def move_tool(most_moves: int) -> dict[str, Any]:
    name, schema = "direction", dict[str, Any](type="string", enum=list(ACTION_NAMES))
    if most_moves > 1:
        name = "directions"
        schema = {"type": "array", "items": schema, "minItems": 1, "maxItems": most_moves}
    parameters = {"type": "object", "properties": {name: schema}, "required": [name]}
    function = {"name": "move", "description": "Take your turn.", "parameters": parameters}
    return {"type": "function", "function": function}


def call_of_move(actions: Sequence[int], most_moves: int, number: int = 0) -> dict[str, Any]:
    words = [ACTION_NAMES[action] for action in actions]
    arguments = {"directions": words} if most_moves > 1 else {"direction": words[0]}
    function = {"name": "move", "arguments": json.dumps(arguments)}
    # Mistral's template takes no id but nine letters and digits.
    return {"id": f"m{number:08}", "type": "function", "function": function}


class Conversation:
    """Turns and replies in turn, kept both whole and as they are sent back to the model."""

    def __init__(self, system_prompt: str, keeps_thoughts: bool) -> None:
        self._system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        self._keeps_thoughts = keeps_thoughts
        self._whole: list[Message] = []
        self._sent: list[Message] = []
        self._examples = 0

    def end_examples(self) -> None:
        """What was added so far stays in every history window."""
        self._examples = len(self._sent)

    def show(self, content: str | list[dict[str, Any]]) -> None:
        self._whole.append({"role": "user", "content": content})
        self._sent.append(self._whole[-1])

    def answer(self, text: str, call: dict[str, Any] | None = None) -> None:
        spoken = text if self._keeps_thoughts else without_thoughts(text)
        spoken = text if spoken == text and text.strip() else spoken.strip()
        calls = {"tool_calls": [call]} if call else {}
        self._whole.append({"role": "assistant", "content": text, **calls})
        content = spoken or (None if call else _NO_ANSWER)
        self._sent.append({"role": "assistant", "content": content, **calls})

    def messages(self, history: int | None) -> list[Message]:
        examples, game = self._sent[: self._examples], self._sent[self._examples :]
        return self._assembled(examples + (game if history is None else game[-2 * history - 1 :]))

    def transcript(self) -> list[Message]:
        return self._assembled(self._whole)

    def _assembled(self, dialogue: list[Message]) -> list[Message]:
        """Copies, with each tool call followed by its result, as servers demand."""
        messages: list[Message] = [dict(message) for message in self._system]
        for message in dialogue:
            if messages and (calls := messages[-1].get("tool_calls")):
                result = {"role": "tool", "tool_call_id": calls[0]["id"]}
                if isinstance(message["content"], str):
                    message = message | result
                else:  # A result cannot hold an image.
                    messages.append(result | {"content": "Done."})
            messages.append(dict(message))
        return messages


def _first_text(*values: object) -> str | None:
    return next((value for value in values if value and isinstance(value, str)), None)


def _usage(usage: Any) -> dict[str, int]:
    if not isinstance(usage, dict):
        return {}
    details = usage.get("completion_tokens_details")
    usage = usage | details if isinstance(details, dict) else usage
    counts = {kind: usage.get(f"{kind}_tokens") for kind in ("prompt", "completion", "reasoning")}
    return {kind: count for kind, count in counts.items() if isinstance(count, int)}
