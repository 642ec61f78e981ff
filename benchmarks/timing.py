"""How a rate is measured. Needs nothing but NumPy, since the peers' environment imports it too."""

import itertools
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WINDOWS, WINDOW_SECONDS = 3, 0.2
SUSTAINED_STEPS = 2_500_000  # a vector env makes about ten batches of lakes in these
SUSTAINED_SECONDS = 3  # where slow work is cut short
CPU_TIME = "PFL_BENCH_CPU_TIME"  # if set, time is this process's CPU time
clock = time.process_time if os.environ.get(CPU_TIME) else time.perf_counter


def rate(work: Callable[[], int]) -> float:
    """Units per second in the best of a few windows, after one more to warm up.

    `work` returns how many units it did.
    """
    rates = []
    for _ in range(WINDOWS + 1):
        began, done = clock(), 0
        while (spent := clock() - began) < WINDOW_SECONDS:
            done += work()
        rates.append(done / spent)
    return max(rates[1:])


def sustained_rate(work: Callable[[], int], warm_up: int, calls: int) -> float:
    """The mean over many calls, for uneven work: a short window could miss a batch of new lakes."""

    def mean_rate(most_calls: int) -> float:
        began, done = clock(), 0
        for _ in range(most_calls):
            done += work()
            if clock() - began > SUSTAINED_SECONDS:
                break
        return done / (clock() - began)

    mean_rate(warm_up)
    return mean_rate(calls)


def playing(env: Any, options: Any = None, actions: int = 4, sustained: bool = False) -> float:
    """Steps per second of one env, resets included."""
    env.reset(seed=0)
    batches = itertools.cycle(random_actions(100, 1000, among=actions).tolist())

    def work() -> int:
        for action in next(batches):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset(options=options)
        return 1000

    return sustained_rate(work, 100, 500) if sustained else rate(work)


def stepping(envs: Any, count: int, dtype: Any = np.int64, sustained: bool = False) -> float:
    batches = itertools.cycle(random_actions(101, count).astype(dtype))

    def work() -> int:
        envs.step(next(batches))
        return count

    calls = max(SUSTAINED_STEPS // count, 50)
    return sustained_rate(work, calls // 5, calls) if sustained else rate(work)


def seconds(work: Callable[[], object], clock: Callable[[], float] = clock) -> float:
    began = clock()
    work()
    return clock() - began


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def random_actions(*shape: int, among: int = 4) -> np.ndarray:
    return np.random.default_rng(0).integers(among, size=shape)
