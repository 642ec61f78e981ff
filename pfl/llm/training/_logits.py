"""Logits at chosen places only, since whole ones take more memory than the rest of a model."""

from collections.abc import Sequence
from typing import Any

import torch


def logits_at(
    model: Any, places: Any, tokens: Sequence[int] | None, *, wrapped: Any = None, **inputs: Any
) -> torch.Tensor:
    """(place, token) in float32, from one forward pass.

    Args:
        places: The rows and the columns of the inputs whose next token is wanted.
        tokens: Those to score, or None for the whole vocabulary.
        wrapped: What to call instead of `model`, where a trainer has wrapped it.
    """
    head = model.get_output_embeddings()
    # Swapped in, so that the model still caps or scales its logits in its own way.
    model.set_output_embeddings(_NarrowHead(head, places, tokens))
    try:
        output = (model if wrapped is None else wrapped)(**inputs, use_cache=False)
    finally:
        model.set_output_embeddings(head)
    logits: torch.Tensor = output.logits[0].float()
    return logits


class _NarrowHead(torch.nn.Module):
    def __init__(self, head: Any, places: Any, tokens: Sequence[int] | None) -> None:
        super().__init__()
        self.head, self.weight, self.places, self.tokens = head, head.weight, places, tokens

    def forward(self, hidden: torch.Tensor) -> Any:
        hidden = hidden[self.places][None]
        if self.tokens is None:
            return self.head(hidden)
        # bfloat16 rounds a logit near 20 to an eighth, which would make ties of the moves.
        with torch.autocast(hidden.device.type, enabled=False):
            logits = hidden.float() @ self.weight[self.tokens].float().T
        return logits if self.head.bias is None else logits + self.head.bias[self.tokens]
