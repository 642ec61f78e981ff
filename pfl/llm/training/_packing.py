"""Next-token logits for many prompts, computing each shared prefix only once.

The prompts of one training step share a system prompt, and often the first rows of a board or
a whole history. So they are merged into a prefix tree, and the tree is fed to the model as one
sequence in which each token attends to its ancestors only.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

Tokens = tuple[int, ...]

# Attention costs the square of a pack's length, which beyond this outweighs the sharing.
_TOKENS_PER_PACK = 512


def packs(prompts: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    """Split distinct prompts into runs of neighbours, each a tree of bounded size."""
    pack: list[Tokens] = []
    size = 0
    for prompt in sorted(set(prompts)):
        added = len(prompt) - _shared_length(pack[-1], prompt) if pack else len(prompt)
        if pack and size + added > max(_TOKENS_PER_PACK, 2 * len(pack[0])):
            yield pack
            pack, size, added = [], 0, len(prompt)
        pack.append(prompt)
        size += added
    if pack:
        yield pack


def tree_logits(model: Any, prompts: Sequence[Tokens]) -> torch.Tensor:
    """Logits after each prompt, shape (prompts, vocabulary), from one pass over their tree."""
    node_of: dict[tuple[int, int], int] = {}  # (parent node, token) -> node
    positions, ends = [], []
    for prompt in prompts:
        node = -1
        for position, token in enumerate(prompt):
            if (node, token) not in node_of:
                node_of[node, token] = len(node_of)
                positions.append(position)
            node = node_of[node, token]
        ends.append(node)

    sees = torch.eye(len(node_of), dtype=torch.bool).numpy()
    for (parent, _), node in node_of.items():
        if parent >= 0:
            sees[node] |= sees[parent]
    hidden = torch.from_numpy(~sees).to(model.device)
    mask = torch.zeros_like(hidden, dtype=model.dtype).masked_fill(
        hidden, torch.finfo(model.dtype).min
    )
    output = model(
        input_ids=torch.tensor([[token for _, token in node_of]], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        attention_mask=mask[None, None],
        logits_to_keep=torch.tensor(ends, device=model.device),
        use_cache=False,
    )
    return output.logits[0].float()


def plain_logits(model: Any, prompts: Sequence[Tokens]) -> torch.Tensor:
    """The same as `tree_logits`, from an ordinary batch, which any architecture accepts."""
    width = max(map(len, prompts))
    # Padding on the right needs no mask: no real token looks at it.
    padded = [prompt + prompt[-1:] * (width - len(prompt)) for prompt in prompts]
    logits = model(input_ids=torch.tensor(padded, device=model.device), use_cache=False).logits
    return logits[range(len(prompts)), [len(prompt) - 1 for prompt in prompts]].float()


@torch.no_grad()
def reads_trees(model: Any) -> bool:
    """Whether `tree_logits` is right for this model.

    Recurrent and convolutional layers ignore the mask, and let one branch leak into the next.
    """
    if getattr(model.config, "sliding_window", None):
        return False  # Our mask would replace the window.
    branch = (5, 9, 8)
    try:
        first, second = (tree_logits(model, [(5, t, t), branch]) for t in (6, 7))
    except (TypeError, ValueError, RuntimeError, IndexError):
        return False
    expected = plain_logits(model, [branch])[0]
    if first.shape != (2, len(expected)):
        return False
    rounding = 1e-3 if model.dtype == torch.float32 else 5e-2
    error = float((first[1] - expected).norm() / expected.norm())
    return error < rounding and torch.equal(first[1], second[1])


def _shared_length(a: Tokens, b: Tokens) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
