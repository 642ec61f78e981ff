"""Studies that take no time: their learners need no training."""

import csv
from contextlib import suppress
from functools import partial

import numpy as np
import psutil

from pfl.experiments import ablate

RUNS = []  # the seed and budget of each call


def leaning(make_env, seed, steps, lean=0.4):
    """Prefers one move, which depends on the seed."""
    RUNS.append((seed, steps))
    chances = np.roll([lean, *[(1 - lean) / 3] * 3], seed)
    return lambda observation: chances


study = partial(ablate, learner=leaning, seeds=1, test_maps=6, workers=1, progress=False)


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def column(summary, name):
    return [row[name] for row in summary]


def listening_addresses():
    """Those of this process and its descendants."""
    found = set()
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    return {address.removeprefix("::ffff:") for address in found}
