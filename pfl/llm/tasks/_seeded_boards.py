"""The boards that rLLM's ``{seed, size, p}`` rows stand for."""

import numpy as np

_MAX_ATTEMPTS = 10_000
_MAX_TILES_DRAWN = 40_000_000  # Keeps a refusal quick on large boards too.


def seeded_board(seed: int, size: int, ice_prob: float) -> tuple[str, ...]:
    """Draw boards from ``seed`` until one has a path. The order of the draws is the format."""
    from scipy import ndimage

    rng = np.random.default_rng(seed)
    attempts = min(_MAX_ATTEMPTS, _MAX_TILES_DRAWN // size**2)
    for _ in range(attempts):
        ice = rng.random((size, size)) < ice_prob
        start = goal = (0, 0)
        while start == goal:
            start, goal = (_random_tile(rng, size) for _ in range(2))
        ice[start] = ice[goal] = True
        regions, _ = ndimage.label(ice)
        if regions[start] == regions[goal]:
            letters = np.where(ice, "F", "H")
            letters[start], letters[goal] = "S", "G"
            return tuple("".join(row) for row in letters)
    raise ValueError(
        f"seed={seed}, size={size}, p={ice_prob} gave no board with a path in {attempts:,} "
        "attempts; raise p, the chance of ice"
    )


def _random_tile(rng: np.random.Generator, size: int) -> tuple[int, int]:
    return int(rng.integers(size)), int(rng.integers(size))
