"""Conversations as text, by a model's own chat template."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from pfl.llm.text._lake import Message

Conversation = tuple[tuple[str, str], ...]  # (role, content), and so hashable

_MARK = "PFL-MARK"


def conversation_of(messages: Sequence[Message]) -> Conversation:
    return tuple((message["role"], message["content"]) for message in messages)


class Chat:
    """Learns a template's habits from a few short conversations, and writes prompts with it.

    Args:
        opens_answer: Whether a prompt goes on to where the template puts an answer's first word,
            such as past gpt-oss's channel or an empty thought. A model's card can say no.

    Attributes:
        after_answer: What the template closes an answer with.
    """

    def __init__(self, tokenizer: Any, opens_answer: bool = True) -> None:
        if not tokenizer.chat_template:
            raise ValueError(f"{tokenizer.name_or_path} has no chat template; use a chat model")
        self._tokenizer = tokenizer
        question = (("user", "?"),)
        try:
            self._has_system_role = _MARK in self._render((("system", _MARK), *question))
        except ValueError:
            self._has_system_role = False
        asked = self._render(question)
        answered = self._render((*question, ("assistant", _MARK)), asking=False)
        before, _, self.after_answer = answered.partition(_MARK)
        self._lead_in = ""
        if opens_answer and before.startswith(asked):
            self._lead_in = before[len(asked) :].rstrip(" ")  # A space belongs to the next token.
        elif opens_answer and asked.rstrip().endswith("<think>"):
            self._lead_in = "\n</think>\n\n"

    def prompt(self, conversation: Conversation) -> str:
        if conversation[0][0] == "system" and not self._has_system_role:
            (_, rules), (role, first), *rest = conversation
            conversation = ((role, f"{rules}\n\n{first}"), *rest)
        return self._render(conversation) + self._lead_in

    def _render(self, conversation: Conversation, asking: bool = True) -> str:
        messages = [{"role": role, "content": content} for role, content in conversation]
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=asking, enable_thinking=False
                )
            )
        except TemplateError as error:
            name = self._tokenizer.name_or_path
            raise ValueError(f"the chat template of {name} fails: {error}") from error
