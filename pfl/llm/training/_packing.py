"""Next-token logits for many prompts, computing each shared prefix only once.

The prompts of one training step share a system prompt, and often the first rows of a board or
a whole history. So they are merged into a prefix tree, and the tree is fed to the model as one
sequence in which each token attends to its ancestors only.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from pfl.llm.training._logits import logits_at

Tokens = tuple[int, ...]

# Attention costs the square of a pack's length, which beyond this outweighs the sharing.
_TOKENS_PER_PACK = 512
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")


def packs(prompts: Sequence[Tokens], as_trees: bool) -> Iterator[list[Tokens]]:
    """Split distinct prompts into runs of neighbours, each a tree or a batch of bounded size."""
    pack: list[Tokens] = []
    size = 0
    for prompt in sorted(set(prompts)):
        shared = _shared_length(pack[-1], prompt) if pack else 0
        added = len(prompt) - (shared if as_trees or (pack and shared == len(pack[-1])) else 0)
        if pack and size + added > max(_TOKENS_PER_PACK, 2 * len(pack[0])):
            yield pack
            pack, size, added = [], 0, len(prompt)
        pack.append(prompt)
        size += added
    if pack:
        yield pack


def tree_logits(
    model: Any, prompts: Sequence[Tokens], tokens: Sequence[int] | None = None
) -> torch.Tensor:
    """Logits after each prompt, shape (prompts, tokens), from one pass over their tree."""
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
    mask = torch.zeros(sees.shape, dtype=model.dtype, device=model.device)
    mask.masked_fill_(torch.from_numpy(~sees).to(model.device), torch.finfo(model.dtype).min)
    return logits_at(
        model,
        ([0] * len(ends), ends),
        tokens,
        input_ids=torch.tensor([[token for _, token in node_of]], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        attention_mask=mask[None, None],
    )


def plain_logits(
    model: Any, prompts: Sequence[Tokens], tokens: Sequence[int] | None = None
) -> torch.Tensor:
    """The same as `tree_logits`, from an ordinary batch, which any architecture accepts."""
    batch: list[Tokens] = []
    row_of = {}
    for prompt in sorted(prompts, reverse=True):  # A prompt shares the row of one that extends it.
        if not batch or batch[-1][: len(prompt)] != prompt:
            batch.append(prompt)
        row_of[prompt] = len(batch) - 1
    places = [row_of[prompt] for prompt in prompts], [len(prompt) - 1 for prompt in prompts]
    return logits_at(model, places, tokens, **padded(batch, model.device))


def padded(rows: Sequence[Tokens], device: torch.device) -> dict[str, torch.Tensor]:
    """A model's inputs. Padding on the right moves no position, and no real token looks at it."""
    width = max(map(len, rows))
    ids = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows])
    mask = torch.arange(width) < torch.tensor([[len(row)] for row in rows])
    return {"input_ids": ids.to(device), "attention_mask": mask.long().to(device)}


@torch.no_grad()
def reads_trees(model: Any) -> bool:
    """Whether `tree_logits` is right for this model.

    Recurrent and convolutional layers ignore the mask, and let one branch leak into the next.
    """
    if any(getattr(model.config.get_text_config(), name, None) for name in _WINDOWS):
        return False  # Our mask would replace the window.
    branch = (5, 9, 8)
    try:
        first, second = (tree_logits(model, [(5, t, t), branch]) for t in (6, 7))
    except (TypeError, ValueError, RuntimeError, IndexError):
        return False
    expected = plain_logits(model, [branch])[0]
    rounding = 1e-3 if model.dtype == torch.float32 else 5e-2
    error = float((first[1] - expected).norm() / expected.norm())
    return error < rounding and torch.equal(first[1], second[1])


def _shared_length(a: Tokens, b: Tokens) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))
