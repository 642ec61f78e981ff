"""A Hugging Face chat model, as something that answers prompts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers import GenerationConfig

from pfl.core.grid import ACTION_NAMES
from pfl.llm._text_lake import Message
from pfl.llm.training._packing import Tokens, packs, plain_logits, reads_trees, tree_logits

Conversation = tuple[tuple[str, str], ...]  # (role, content), and so hashable

_PLACEHOLDER = "PFL-REPLY"
_GENERATION_BATCH = 64
_GRAPH_ACTIVATIONS = 2**25  # tokens x width x layers: a few gigabytes


def conversation_of(messages: Sequence[Message]) -> Conversation:
    return tuple((message["role"], message["content"]) for message in messages)


class Policy:
    """Tokenizes conversations, scores next tokens, and draws replies.

    Args:
        constrained: Whether a reply is one of the four directions, drawn by its first token,
            rather than free text.
        max_new_tokens: The length of a free reply.

    Attributes:
        graph_tokens: How many tokens' activations may wait in memory for a backward pass.
    """

    def __init__(self, model: Any, tokenizer: Any, *, constrained: bool, max_new_tokens: int):
        if not tokenizer.chat_template:
            raise ValueError(f"{tokenizer.name_or_path} has no chat template; use a chat model")
        self.model, self.tokenizer = model.eval(), tokenizer
        self.constrained, self.max_new_tokens = constrained, max_new_tokens
        self.action_tokens = [self.encode(name)[0] for name in ACTION_NAMES]
        if constrained and len(set(self.action_tokens)) < len(ACTION_NAMES):
            raise ValueError("this tokenizer starts two directions alike; use constrained=False")
        self.prompt = lru_cache(maxsize=4096)(self._prompt)
        self._score = tree_logits if reads_trees(model) else plain_logits
        shape = model.config.get_text_config()
        self.graph_tokens = _GRAPH_ACTIVATIONS // (shape.hidden_size * shape.num_hidden_layers)
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {
            None
        }

    def encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Turns off dropout and gradient checkpointing, which a trainer may have turned on."""
        was_training = self.model.training
        self.model.eval()
        try:
            yield
        finally:
            self.model.train(was_training)

    def tokens_of(self, text: str) -> Tokens:
        """What the model would draw to give this reply."""
        tokens = self.encode(text)
        return tokens[:1] if self.constrained else (*tokens, self.tokenizer.eos_token_id)

    def text_of(self, reply: Tokens) -> str:
        if self.constrained:
            return ACTION_NAMES[self.action_tokens.index(reply[0])]
        return str(self.tokenizer.decode(reply, skip_special_tokens=True))

    def bridge(self, reply: Tokens, next_turn: str) -> Tokens:
        """The template's tokens between the last that the model drew and its next reply."""
        talk = (("user", "."), ("assistant", _PLACEHOLDER), ("user", next_turn))
        tokens = self.encode(self._render(talk).partition(_PLACEHOLDER)[2])
        if self.constrained:
            return self.encode(self.text_of(reply))[1:] + tokens
        return tokens[1:] if reply[-1] in self._ends and tokens[0] in self._ends else tokens

    def logits(self, prompts: Sequence[Tokens], *, recompute: bool = False) -> torch.Tensor:
        """(prompt, vocabulary). `recompute` trades a second forward pass for the graph's memory."""
        score = partial(self._score, self.model)
        rows: dict[Tokens, torch.Tensor] = {}
        for pack in packs(prompts):
            scored = checkpoint(score, pack, use_reentrant=False) if recompute else score(pack)
            rows.update(zip(pack, scored.unbind(), strict=True))
        return torch.stack([rows[prompt] for prompt in prompts])

    @torch.no_grad()
    def draw(self, prompts: Sequence[Tokens], temperature: float) -> list[Tokens]:
        """A reply to each prompt, from torch's global generator. Temperature 0 is greedy."""
        if not self.constrained:
            starts = range(0, len(prompts), _GENERATION_BATCH)
            batches = (prompts[start : start + _GENERATION_BATCH] for start in starts)
            return [reply for batch in batches for reply in self._generate(batch, temperature)]
        logits = self.logits(prompts)[:, self.action_tokens]
        if temperature:
            actions = torch.multinomial((logits / temperature).softmax(dim=1), 1)[:, 0]
        else:
            actions = logits.argmax(dim=1)
        return [(self.action_tokens[action],) for action in actions.tolist()]

    def _generate(self, prompts: Sequence[Tokens], temperature: float) -> list[Tokens]:
        width, pad = max(map(len, prompts)), min(self._ends)
        as_tensor = partial(torch.tensor, device=self.model.device)
        # Every knob is set, since training needs draws from the model's own distribution.
        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        output = self.model.generate(
            input_ids=as_tensor([(pad,) * (width - len(p)) + p for p in prompts]),
            attention_mask=as_tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts]),
            generation_config=GenerationConfig(
                do_sample=bool(temperature),
                repetition_penalty=1.0,
                max_new_tokens=self.max_new_tokens,
                eos_token_id=sorted(self._ends),
                pad_token_id=pad,
                use_cache=True,
                **sampling,
            ),
        )
        replies = []
        for row in output[:, width:].tolist():
            last = next((i for i, token in enumerate(row) if token in self._ends), len(row))
            replies.append(tuple(row[: last + 1]))
        return replies

    def _prompt(self, conversation: Conversation) -> Tokens:
        return self.encode(self._render(conversation))

    def _render(self, conversation: Conversation) -> str:
        messages = [{"role": role, "content": content} for role, content in conversation]
        return str(
            self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        )
