"""Intervals and a test whose unit is the task, as the samples of one task are not independent."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import NormalDist

import numpy as np

_TAIL = 0.025
_LOG_STEP = 0.025
_FREQUENCIES = np.exp(np.arange(-24, 16, _LOG_STEP))


def success_interval(rates: Sequence[float]) -> list[float]:
    """A 95% interval for the mean of the tasks' rates, which one more win never lowers.

    It is Gaffke's, which SciPy lacks. Where each rate is 0 or 1, that is Clopper and Pearson's.
    """
    return [1 - _upper_bound([1 - rate for rate in rates]), _upper_bound(rates)]


def _upper_bound(rates: Sequence[float]) -> float:
    """A quantile of the mean of `rates` and one more 1, under uniformly random weights."""
    from scipy.special import betaincinv

    padded = np.array([*rates, 1.0])
    if padded.min() == 1:
        return 1.0
    values, counts = np.unique(padded, return_counts=True)
    if len(values) == 2:  # The weight of the ones has a beta distribution.
        return float(values[0] + (1 - values[0]) * betaincinv(counts[1], counts[0], 1 - _TAIL))

    from scipy.optimize import brentq

    mean, spread = padded.mean(), padded.std() / math.sqrt(len(padded) + 1)

    def chance_above(bound: float) -> float:
        # The weights are exponential draws over their sum. Imhof's integral gives the sign's law.
        scaled = np.outer(
            _FREQUENCIES / (spread * len(padded)), values - bound
        )  # (frequency, value)
        angle, log_size = np.arctan(scaled) @ counts, np.log1p(scaled**2) @ counts / 2
        return 0.5 + (np.sin(angle) * np.exp(-log_size)).sum() * _LOG_STEP / math.pi

    farthest = min(1.0, mean + 7 * spread)  # by Cantelli's inequality
    return brentq(lambda bound: chance_above(bound) - _TAIL, mean, farthest)


def paired_interval(gains: Sequence[int], pairs: Sequence[int]) -> list[float]:
    """A 95% interval for the mean gain, from each task's summed gains and its number of pairs.

    It is Bonett and Price's, with tasks as the units: each side is given one more task that it
    alone wins, which keeps the interval honest when few tasks differ.
    """
    usual = float(np.mean(pairs))
    gain, count = np.array([*gains, usual, -usual]), np.array([*pairs, usual, usual])
    centre = gain.sum() / count.sum()
    half = NormalDist().inv_cdf(1 - _TAIL) * math.hypot(*(gain - centre * count)) / count.sum()
    seen = sum(gains) / sum(pairs)
    return [max(-1.0, min(seen, float(centre - half))), min(1.0, max(seen, float(centre + half)))]


def sign_flip_test(gains: Collection[int]) -> float:
    """The chance of so large a total if each task's gain were as likely to be a loss.

    With one sample a task, this is McNemar's exact test. SciPy's `permutation_test` lists all
    2**tasks assignments, or else only samples them.
    """
    from scipy.stats import binom

    chances = np.ones(1)  # of each sum over the tasks that come out as gains
    for size, tasks in Counter(abs(gain) for gain in gains if gain).items():
        spread = np.zeros(size * tasks + 1)
        spread[::size] = binom.pmf(np.arange(tasks + 1), tasks, 0.5)
        chances = np.convolve(chances, spread)
    totals = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(1.0, float(chances[np.abs(totals) >= abs(sum(gains))].sum()))
