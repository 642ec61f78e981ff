"""A Hugging Face chat model, as something that answers prompts."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import groupby, islice
from typing import Any

import torch
from peft import PeftModel
from torch.utils.checkpoint import checkpoint
from transformers import GenerationConfig

from pfl.core.model.grid import ACTION_NAMES
from pfl.llm.text._completions import Reply
from pfl.llm.text._episode import ContextOverflowError
from pfl.llm.training._chat import Chat, Conversation
from pfl.llm.training._packing import Tokens, packs, plain_logits, reads_trees, tree_logits

_GENERATION_BATCH = 64
_GRAPH_ACTIVATIONS = 2**25  # tokens x width x layers: a few gigabytes


class Policy:
    """Tokenizes conversations, scores next tokens, and draws replies.

    Args:
        constrained: Whether a reply is one of the four directions, drawn by its first token,
            rather than free text.
        max_new_tokens: The length of a free reply.
        opens_answer: See `Chat`.

    Attributes:
        graph_tokens: How many tokens' activations may wait in memory for a backward pass.
        ends: The tokens that end a free reply.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        constrained: bool,
        max_new_tokens: int,
        opens_answer: bool = True,
    ) -> None:
        self.model, self.tokenizer = model.eval(), tokenizer
        self._chat = Chat(tokenizer, opens_answer)
        self.constrained, self.max_new_tokens = constrained, max_new_tokens
        self.action_tokens = [self.encode(name)[0] for name in ACTION_NAMES]
        if constrained and len(set(self.action_tokens)) < len(ACTION_NAMES):
            raise ValueError("this tokenizer starts two directions alike; use constrained=False")
        self.prompt = lru_cache(maxsize=4096)(self._prompt)
        self._as_trees = reads_trees(model)
        shape = model.config.get_text_config()
        self._context = getattr(shape, "max_position_embeddings", None) or sys.maxsize
        self.graph_tokens = _GRAPH_ACTIVATIONS // (shape.hidden_size * shape.num_hidden_layers)

        closing = self.encode(self._chat.after_answer.strip())[:1]
        is_special = closing and not tokenizer.decode(closing, skip_special_tokens=True)
        self._end_of_turn = closing[0] if is_special else tokenizer.eos_token_id
        declared = model.generation_config.eos_token_id
        ends = declared if isinstance(declared, list) else [declared]
        self.ends = {self._end_of_turn, tokenizer.eos_token_id, *ends} - {None}
        # `generate` fills every knob that we leave unset from here, such as min_p or banned words.
        base = model.get_base_model() if isinstance(model, PeftModel) else model
        base.generation_config = GenerationConfig(eos_token_id=sorted(self.ends))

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
        return tokens[:1] if self.constrained else (*tokens, self._end_of_turn)

    def text_of(self, reply: Tokens) -> Reply:
        """As a server would give it, so that one that was cut off is invalid here too."""
        if self.constrained:
            return Reply(ACTION_NAMES[self.action_tokens.index(reply[0])], finish_reason="stop")
        text = self.tokenizer.decode(reply, skip_special_tokens=True)
        return Reply(text, finish_reason="stop" if reply[-1] in self.ends else "length")

    def logits(
        self,
        prompts: Sequence[Tokens],
        tokens: Sequence[int] | None = None,
        *,
        recompute: bool = False,
    ) -> torch.Tensor:
        """(prompt, token). `recompute` trades a second forward pass for the graph's memory."""
        score = partial(tree_logits if self._as_trees else plain_logits, self.model, tokens=tokens)
        rows: dict[Tokens, torch.Tensor] = {}
        for pack in packs(prompts, self._as_trees):
            scored = checkpoint(score, pack, use_reentrant=False) if recompute else score(pack)
            rows.update(zip(pack, scored.unbind(), strict=True))
        return torch.stack([rows[prompt] for prompt in prompts])

    @torch.no_grad()
    def draw(self, prompts: Sequence[Tokens], temperature: float) -> list[Tokens]:
        """A reply to each prompt, from torch's global generator. Temperature 0 is greedy."""
        if not self.constrained:
            replies = []
            for room, alike in groupby(prompts, self._room_after):
                while batch := list(islice(alike, _GENERATION_BATCH)):
                    replies += self._generate(batch, room, temperature)
            return replies
        logits = self.logits(prompts, self.action_tokens)
        if temperature:
            actions = torch.multinomial((logits / temperature).softmax(dim=1), 1)[:, 0]
        else:
            actions = logits.argmax(dim=1)
        return [(self.action_tokens[action],) for action in actions.tolist()]

    def _room_after(self, prompt: Tokens) -> int:
        """The longest reply. Its last token is never read, so it needs no place in the context."""
        return min(self.max_new_tokens, self._context - len(prompt) + 1)

    def _generate(self, prompts: Sequence[Tokens], room: int, temperature: float) -> list[Tokens]:
        width, pad = max(map(len, prompts)), min(self.ends)
        as_tensor = partial(torch.tensor, device=self.model.device)
        # Training needs draws from the model's whole distribution, and top_k is 50 unless set.
        sampling = {"temperature": temperature, "top_k": 0} if temperature else {}
        output = self.model.generate(
            input_ids=as_tensor([(pad,) * (width - len(p)) + p for p in prompts]),
            attention_mask=as_tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts]),
            generation_config=GenerationConfig(
                do_sample=bool(temperature),
                max_new_tokens=room,
                pad_token_id=pad,
                use_cache=True,
                **sampling,
            ),
        )
        replies = []
        for row in output[:, width:].tolist():
            last = next((i for i, token in enumerate(row) if token in self.ends), len(row))
            replies.append(tuple(row[: last + 1]))
        return replies

    def _prompt(self, conversation: Conversation) -> Tokens:
        tokens = self.encode(self._chat.prompt(conversation))
        if len(tokens) > self._context:
            raise ContextOverflowError(
                f"a prompt has {len(tokens):,} tokens, and the model reads {self._context:,}; "
                "use smaller lakes, or a shorter history"
            )
        return tokens
