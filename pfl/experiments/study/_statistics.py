"""What the seeds say about a mean."""

from functools import partial
from typing import Any

import numpy as np

from pfl.core.model.grid import Array

_FEWEST_SEEDS_TO_RESAMPLE, _RESAMPLES = 5, 2000


def margin_of(samples: Array) -> Any:
    """Half of the 95% t-interval of the mean over the first axis. NaN for a single sample."""
    from scipy import stats

    if len(samples) < 2:
        return np.full(samples.shape[1:], np.nan)
    return stats.t.ppf(0.975, len(samples) - 1) * stats.sem(samples)


def interquartile_mean(samples: Array) -> tuple[float, float, float]:
    """With its 95% percentile bootstrap interval. All NaN for too few samples."""
    from scipy import stats

    if len(samples) < _FEWEST_SEEDS_TO_RESAMPLE:
        return np.nan, np.nan, np.nan
    middle = partial(stats.trim_mean, proportiontocut=0.25)
    options = {"n_resamples": _RESAMPLES, "method": "percentile", "random_state": 0}
    return middle(samples), *stats.bootstrap([samples], middle, **options).confidence_interval
