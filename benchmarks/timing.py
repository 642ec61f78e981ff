"""How a rate is measured. Needs nothing but NumPy, since the peers' environment imports it too."""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np

WINDOWS, WINDOW_SECONDS = 3, 0.2


def rate(work: Callable[[], int]) -> float:
    """Units per second in the best of a few windows, after one more to warm up.

    `work` returns how many units it did.
    """
    rates = []
    for _ in range(WINDOWS + 1):
        began, done = time.perf_counter(), 0
        while (spent := time.perf_counter() - began) < WINDOW_SECONDS:
            done += work()
        rates.append(done / spent)
    return max(rates[1:])


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def random_actions(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(4, size=shape)
