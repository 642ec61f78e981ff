"""The `move` tool, and the messages that an episode piles up."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.text._completions import Reply
from pfl.llm.text._replies import without_thoughts

Message = dict[str, Any]

_NO_ANSWER = "(no answer)"  # Servers refuse an empty message, and templates a missing one.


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


def signed(call: dict[str, Any], reply: Reply) -> dict[str, Any]:
    """Our tidy `call`, with what ties the server's own to the model's thoughts."""
    first = reply.tool_calls[0]  # Of parallel calls, Gemini signs only this one.
    kept = ["extra_content", "id"] if "reasoning_details" in reply.echo else ["extra_content"]
    return call | {name: first[name] for name in kept if first.get(name)}


class Conversation:
    """Turns and replies in turn, kept both whole and as they are sent back to the model."""

    def __init__(self, system_prompt: str) -> None:
        self._system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        self._whole: list[Message] = []
        self._sent: list[Message] = []
        self._examples = 0

    def end_examples(self) -> None:
        """What was added so far stays in every history window."""
        self._examples = len(self._sent)

    def show(self, content: str | list[dict[str, Any]]) -> None:
        self._whole.append({"role": "user", "content": content})
        self._sent.append(self._whole[-1])

    def answer(
        self, text: str, call: dict[str, Any] | None = None, echo: Mapping[str, Any] | None = None
    ) -> None:
        spoken = without_thoughts(text)
        spoken = text if spoken == text and text.strip() else spoken.strip()
        calls = {"tool_calls": [call]} if call else {}
        self._whole.append({"role": "assistant", "content": text, **calls})
        content = spoken or (None if call else _NO_ANSWER)
        self._sent.append({"role": "assistant", "content": content, **calls, **(echo or {})})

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
