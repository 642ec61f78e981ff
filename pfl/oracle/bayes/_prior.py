"""The lakes that the agent may be on, and the chance of each."""

from collections.abc import Sized
from itertools import permutations
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.generate.listed import ListedLayouts
from pfl.core.limits import MAX_STATES
from pfl.core.model.grid import Array
from pfl.core.model.lake_list import LakeList
from pfl.core.model.tables import Tables
from pfl.core.world import World
from pfl.oracle._purity import check_hooks_are_pure

_ORDERS = np.array(list(permutations(range(4))), np.int32)


def prior_lakes(world: World, current: int, prior: Any, weights: Any) -> tuple[Tables, Array]:
    """Their tables, and (lake,) chances above 0. `current` is the env's `map_index`."""
    stack, number = world.stack, world.stack.numbers_of(np.array([current]))
    check_hooks_are_pure(world, number.item())
    is_default = prior is None
    if is_default and stack.lake_list:
        prior = stack.lake_list.entries
        weights = getattr(stack.chooser, "weights", None) if weights is None else weights
    elif is_default and (count := getattr(stack.chooser, "num_maps", None)):
        first = getattr(stack.chooser, "first_map", 0)
        prior = range(first, first + count)
    elif is_default or isinstance(prior, str):
        if not is_default and prior != "actions":
            checks.refuse("prior", prior, '"actions" or a list of lakes')
        lake = world.compile(number)
        if is_default and lake.tables.action is None:
            raise ValueError(
                "this stack has no list of lakes and permutes no actions, so say what the agent "
                'does not know: pass prior="actions", or a list of lakes'
            )
        kept, chances = _chances(world, weights, len(_ORDERS))
        tables = lake.take(np.zeros(len(kept), np.intp)).tables
        tables.action = _ORDERS[kept]
        return tables, chances
    return _listed(world, prior, weights)


def _listed(world: World, prior: Any, weights: Any) -> tuple[Tables, Array]:
    if not isinstance(prior, Sized):
        checks.refuse("prior", prior, '"actions" or a list of lakes')
    _check_room(world, len(prior))
    try:
        listed = LakeList(prior, world.shape)
        if world.fixed and len(listed.blueprints) < len(listed.entries) and listed.entries != [0]:
            checks.refuse("maps", prior, "a list of boards or blueprints, as the map is fixed")
        kept, chances = _chances(world, weights, len(listed.entries))
        layouts = ListedLayouts(listed, world.stack, world.map_seed)
        return world.compile(listed.numbers[kept], lists=[layouts]).tables, chances
    except ValueError as error:
        raise ValueError(str(error).replace("maps", "prior", 1)) from None


def _chances(world: World, weights: Any, count: int) -> tuple[Array, Array]:
    """The places of the lakes that have a chance, and those chances."""
    _check_room(world, count)
    if weights is None:
        return np.arange(count), np.full(count, 1 / count)
    if np.shape(np.asarray(weights, object)) != (count,):
        checks.refuse("weights", weights, f"a list with one number for each of {count} lakes")
    values = np.array([checks.number("each of weights", weight) for weight in weights])
    if values.min() < 0 or not values.any():
        checks.refuse("weights", weights, "at least 0, and above 0 for some lake")
    kept = np.flatnonzero(values := values / values.max())
    return kept, values[kept] / values.sum()


def _check_room(world: World, count: int) -> None:
    if count > (most := MAX_STATES // (world.states * world.stack.events)):
        allowed = f"at most {most:,} here, for {MAX_STATES:,} states x events in all"
        checks.refuse("the number of lakes in the prior", count, allowed)
