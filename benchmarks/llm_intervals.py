"""How often an evaluation's 95% interval covers the true success rate, by simulation.

python -m benchmarks.llm_intervals [RUNS]
"""

import itertools
import sys
from functools import cache

import numpy as np

from pfl.llm.evaluation._statistics import success_interval

interval_of = cache(success_interval)


def coverage(tasks, samples, mean, likeness, runs):
    """The share of intervals that hold `mean`, and their mean width.

    Each task's chance is drawn from a beta distribution, under which two of its samples have the
    correlation `likeness`.
    """
    generator, weight = np.random.default_rng(0), 1 / likeness - 1
    chances = generator.beta(mean * weight, (1 - mean) * weight, (runs, tasks))
    rates = np.sort(generator.binomial(samples, chances)) / samples
    low, high = np.array([interval_of(tuple(row)) for row in rates]).T
    return np.mean((low <= mean) & (mean <= high)), np.mean(high - low)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("tasks, least coverage, width at 50% with 1 and with 4 samples")
    for tasks in (3, 10, 30, 100):
        cases = itertools.product((1, 4, 16), (0.02, 0.2, 0.5), (0.05, 0.4, 0.95))
        least = min(coverage(tasks, *case, runs)[0] for case in cases)
        widths = (coverage(tasks, samples, 0.5, 0.4, runs)[1] for samples in (1, 4))
        print(tasks, *(f"{share:.1%}" for share in (least, *widths)))
