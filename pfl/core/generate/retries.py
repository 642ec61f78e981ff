"""Retries for a whole batch: each row gets its first attempt that succeeds."""

from collections.abc import Callable

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.lakes import Lakes, in_row_order

# (rows, attempt numbers) -> a mask of the attempts that succeeded, and their lakes.
Attempt = Callable[[Array, Array], tuple[Array, Lakes]]

_CHEAP_TILES = 2**10  # a batch this small costs about the same as a single attempt
_MAX_TILES = 2**18


def first_success(attempt: Attempt, first: Array, limit: int, tiles: int) -> tuple[Array, Lakes]:
    """Tries attempt numbers from `first[row]` up to `limit`.

    Returns each row's winning number, or -1, and the winners' lakes in row order. Later attempts
    are tried early, in the same batch, to save rounds. That never changes which one wins.
    """
    winner = np.full(len(first), -1)
    pending, tried = np.arange(len(first)), 0
    parts: list[tuple[Array, Lakes]] = []
    while pending.size:
        load = pending.size * tiles
        width = min(max(_CHEAP_TILES // load, tried), _MAX_TILES // load, limit - tried) or 1
        numbers = first[pending, None] + tried + np.arange(width)
        ok, lakes = attempt(np.repeat(pending, width), numbers.ravel())
        in_time = ok.reshape(-1, width) & (numbers < limit)
        won = in_time.any(axis=1)
        wins = np.flatnonzero(won) * width + in_time.argmax(axis=1)[won]
        winner[pending[won]] = numbers.ravel()[wins]
        if len(wins) < len(lakes):
            lakes = lakes._take(np.cumsum(ok)[wins] - 1)
        parts.append((pending[won], lakes))
        pending, tried = pending[~won & (numbers[:, -1] + 1 < limit)], tried + width
    return winner, in_row_order(parts)
