"""What only some servers demand of a request. Each is met once a server has asked for it."""

from collections.abc import Callable
from typing import Any

from pfl.llm.text._conversation import Message

Request = dict[str, Any]

# Google's stand-in for calls that no Gemini wrote, such as our worked examples.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _with_the_limit_renamed(request: Request) -> Request:
    renamed = {"max_tokens": "max_completion_tokens"}
    return {renamed.get(name, name): value for name, value in request.items()}


def _with_every_call_signed(request: Request) -> Request:
    def signed(message: Message) -> Message:
        calls = [{"extra_content": _NO_SIGNATURE} | call for call in message.get("tool_calls", ())]
        return message | {"tool_calls": calls} if calls else message

    return request | {"messages": [signed(message) for message in request["messages"]]}


def _with_reasoning_in_every_reply(request: Request) -> Request:
    def filled(message: Message) -> Message:
        return {"reasoning_content": ""} | message if message["role"] == "assistant" else message

    return request | {"messages": [filled(message) for message in request["messages"]]}


# By the word in the server's 400.
DEMANDS: dict[str, Callable[[Request], Request]] = {
    "max_completion_tokens": _with_the_limit_renamed,
    "thought_signature": _with_every_call_signed,
    "reasoning_content": _with_reasoning_in_every_reply,
}
