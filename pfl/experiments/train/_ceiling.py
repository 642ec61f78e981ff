"""The most that any agent could expect, where the stack hides what its actions do."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from pfl._io.tables import Rows
from pfl.experiments.train._run import Run
from pfl.oracle import bayes_optimal
from pfl.wrappers import PermuteActions

_MOST_LAKES, _CPU_SECONDS = 100, 30


def ceilings(run: Run) -> list[float]:
    """For the first test lakes: as many as the budget allows, up to one that is too large."""
    if not any(issubclass(kind, PermuteActions) for kind, _ in run.recipe.layers):
        return []
    env, found, deadline = run.env("test"), list[float](), time.process_time() + _CPU_SECONDS
    while len(found) < min(_MOST_LAKES, run.scored_maps) and time.process_time() < deadline:
        env.reset(seed=0, options=None if run.recipe.is_fixed else {"map_index": len(found)})
        try:
            found.append(bayes_optimal(env, prior="actions").upper)
        except ValueError as error:
            warnings.warn(f"the ceiling covers only {len(found)} lakes: {error}", stacklevel=1)
            break
    return found


def ceiling_entries(tables: Sequence[Rows]) -> dict[str, Any]:
    """From each seed's `lakes.csv`: means over the lakes that have a ceiling in all of them."""
    if not (lakes := min(sum("ceiling" in row for row in rows) for rows in tables)):
        return {}
    pairs = [(row["ceiling"], row["return"]) for rows in tables for row in rows[:lakes]]
    ceiling, earned = np.mean(pairs, axis=0).tolist()
    return {"ceiling": ceiling, "ceiling_policy_returns": earned, "ceiling_lakes": lakes}
