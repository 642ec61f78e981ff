"""A run's seed, as independent streams."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, part: int = 0, bits: int = 62) -> int:
    """A seed that shares nothing with those of other runs, even after env i has added i to it.

    It depends on no setting, so the variants of a study stay paired.
    """
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), part))
    return int(sequence.generate_state(1, np.uint64)[0]) >> (64 - bits)
