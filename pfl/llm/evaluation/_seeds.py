"""Other luck for each sample of a task: on the lake, and in the model's sampling."""

from contextvars import ContextVar

import numpy as np

# The sample being played. A variable of the context also reaches an agent inside a user's own.
SAMPLE: ContextVar[int] = ContextVar("sample", default=0)


def sample_seed(seed: int, sample: int) -> int:
    """`seed` itself for the first sample, and another for each further one."""
    return derived_seed(seed, sample) if sample else seed


def derived_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])
