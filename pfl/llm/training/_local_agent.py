"""An agent that runs in this process."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any

import torch

from pfl.core import checks
from pfl.llm.text._episode import AgentUnavailableError
from pfl.llm.text._lake import Message
from pfl.llm.training._chat import conversation_of
from pfl.llm.training._config import short_seed
from pfl.llm.training._models import chosen_dtype, load_model, read_card, trained_folder
from pfl.llm.training._packing import Tokens
from pfl.llm.training._policy import Policy


class LocalAgent:
    """A trained run, or any Hugging Face chat model, with no server. Waiting calls are batched.

    A conversation that outgrows the model's context raises `ContextOverflowError`, and so is lost.

    Args:
        model: A run's folder, or a model's name or folder.
        temperature: 0 is greedy, as in the held-out figures of training.
        max_new_tokens: The length of a free reply. By default as in training, or 256.
        seed: Seeds torch's generator, for sampling.

    Attributes:
        text_options: `TextLake`'s options in training. `evaluate` uses them.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        temperature: float = 0.0,
        max_new_tokens: int | None = None,
        seed: int = 0,
    ) -> None:
        name = os.fspath(model)
        if checks.number("temperature", temperature) < 0:
            checks.refuse("temperature", temperature, "0 or more")
        folder = trained_folder(name)
        card = read_card(folder) if folder else {}
        if max_new_tokens is None:
            max_new_tokens = card.get("max_new_tokens", 256)
        self.text_options: Mapping[str, Any] = card.get("text", {})
        self.settings = {
            "model": name,
            "temperature": temperature,
            "max_new_tokens": checks.integer("max_new_tokens", max_new_tokens, 1),
        }
        device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        # As in training, if that is fast here. Without a record of it, float32 on a CPU.
        dtype = card.get("dtype", "float32" if device.type == "cpu" else "bfloat16")
        network, tokenizer = load_model(
            name, chosen_dtype("auto" if dtype == "bfloat16" else dtype, device), merged=False
        )
        self._policy = Policy(
            network.to(device),
            tokenizer,
            constrained=card.get("constrained", False),
            max_new_tokens=max_new_tokens,
            opens_answer=card.get("opens_answer", True),
        )
        self._temperature = temperature
        self._waiting: dict[asyncio.Future[str], Tokens] = {}
        torch.manual_seed(short_seed(checks.integer("seed", seed)))

    async def __call__(self, messages: list[Message]) -> str:
        if not all(isinstance(message["content"], str) for message in messages):
            raise AgentUnavailableError("a local agent reads text only; turn the image off")
        prompt = self._policy.prompt(conversation_of(messages))
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[str] = loop.create_future()
        if not self._waiting:
            loop.call_soon(self._answer_all)  # After every other ready episode has asked.
        self._waiting[reply] = prompt
        return await reply

    def _answer_all(self) -> None:
        waiting = {reply: prompt for reply, prompt in self._waiting.items() if not reply.done()}
        self._waiting = {}
        try:
            drawn = self._policy.draw(list(waiting.values()), self._temperature)
        except Exception as error:
            for reply in waiting:
                if not reply.done():
                    reply.set_exception(error)
        else:
            for (reply, prompt), tokens in zip(waiting.items(), drawn, strict=True):
                text = self._policy.text_of(tokens)
                text.usage = {"prompt": len(prompt), "completion": len(tokens)}
                if not reply.done():
                    reply.set_result(text)
