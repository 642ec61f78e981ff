"""The compact engine's losses. Log-probabilities, values and regrets are all (prompt, action)."""

import numpy as np
import torch

from pfl.core.model.grid import ACTION_NAMES, Array

MOVE = np.dtype([("prompt", int), ("action", int), ("reward", float), ("next_prompt", int)])
NO_PROMPT = -1  # follows the move that ends an episode

_HOLE_GAP = 4.0  # the logits asked for between the best move and one that is worth nothing
_TIE = 1e-6


def grpo_loss(
    log_probs: torch.Tensor, prompts: Array, actions: Array, returns: Array
) -> torch.Tensor:
    """A group is all the replies to one prompt, each scored by its return from there on.

    Advantages are not divided by the group's deviation (as in Dr. GRPO): that inflates the last
    small differences until no entropy bonus can stop the policy from freezing.
    """
    sizes = np.bincount(prompts)
    advantages = returns - (np.bincount(prompts, returns) / sizes)[prompts]
    weights = np.zeros(log_probs.shape)
    np.add.at(weights, (prompts, actions), advantages / sizes[prompts])
    return -(torch.from_numpy(weights).to(log_probs) * log_probs).sum(dim=1).mean()


def backed_up_values(moves: Array, prompts: int, discount: float, sweeps: int) -> Array:
    """Value iteration over the `MOVE`s that were played. One that was never tried is NaN."""
    shape = prompts, len(ACTION_NAMES)
    cells = np.ravel_multi_index((moves["prompt"], moves["action"]), shape)
    tries = np.bincount(cells, minlength=np.prod(shape)).astype(float)
    tries[tries == 0] = np.nan
    best = np.zeros(prompts)
    for _ in range(sweeps):
        later = np.where(moves["next_prompt"] == NO_PROMPT, 0, best[moves["next_prompt"]])
        totals = np.bincount(cells, moves["reward"] + discount * later, minlength=len(tries))
        values = (totals / tries).reshape(shape)
        best = np.nan_to_num(np.fmax.reduce(values, axis=1))
    return values


def regrets_of(values: Array) -> Array:
    """The share of a prompt's worth that each move gives up, 0 to 1. NaN stays NaN."""
    best = np.fmax.reduce(values, axis=1, keepdims=True)
    worst = np.fmin.reduce(values, axis=1, keepdims=True)
    worth = np.maximum(np.abs(best), best - worst)
    return (best - values) / np.where(worth > 0, worth, 1)


def value_loss(log_probs: torch.Tensor, values: Array) -> torch.Tensor:
    """The mean `regret_loss` of the prompts whose tried moves do not all tie."""
    regrets = regrets_of(values)
    telling = np.flatnonzero((regrets > _TIE).any(axis=1))
    return regret_loss(log_probs[telling], regrets[telling]).sum() / max(len(telling), 1)


def regret_loss(log_probs: torch.Tensor, regrets: Array) -> torch.Tensor:
    """(prompt,) Asks for any of the best moves, and for logits that fall in step with regret.

    The second part makes every hole beside the player a lesson, also one that the policy would
    seldom walk into. Moves whose regret is NaN play no part.
    """
    given = torch.from_numpy(regrets).to(log_probs)
    known = ~given.isnan()
    given = given.nan_to_num()
    least = given.masked_fill(~known, torch.inf).amin(dim=1, keepdim=True)

    def log_chance(moves: torch.Tensor) -> torch.Tensor:
        return log_probs.masked_fill(~moves, -torch.inf).logsumexp(dim=1)

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (values * known).sum(dim=1) / known.sum(dim=1)

    surprise = log_chance(known) - log_chance(known & (given <= least + _TIE))
    levels = log_probs + _HOLE_GAP * given
    return surprise + mean((levels - mean(levels)[:, None]).square())
