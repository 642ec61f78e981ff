"""Which lakes a score is about."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_LAKE_NUMBER, MAX_TEST_MAPS
from pfl.core.model.grid import Array


def lake_numbers(core: Any, maps: Any) -> Array:
    """Each `map_index`, of a core or a shared lake: those given, or a count from `first_map`."""
    if maps is None:
        maps = [core.map_index]
    elif not isinstance(maps, Iterable):
        chooser = core.world.stack.chooser
        first = 0 if chooser is None or chooser.lake_list else getattr(chooser, "first_map", 0)
        maps = range(first, first + checks.integer("maps", maps, 1, MAX_TEST_MAPS))
    given = list(islice(maps, MAX_TEST_MAPS + 1))
    if not 0 < len(given) <= MAX_TEST_MAPS:
        checks.refuse("maps", maps, f"at least one lake number, and at most {MAX_TEST_MAPS:,}")
    numbers = [checks.integer("each of maps", number, 0, MAX_LAKE_NUMBER) for number in given]
    if core.world.fixed and numbers != [0]:
        checks.refuse("maps", maps, "left out with a fixed_map, which is a single lake")
    return np.array(numbers, np.int64)
