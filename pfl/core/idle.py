"""Settings that have no effect without something else. Each says so once, in a table of needs."""

import inspect
import reprlib
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pfl.core.world import World


class IdleSettingWarning(UserWarning):
    """A setting was given that has no effect. `setting` is its name."""

    setting = ""


class Need(NamedTuple):
    """What a setting needs. `lack` ends the sentence "x has no effect"."""

    lack: str
    is_met: Callable[[World], Any]
    refuses: bool = False  # else it warns, as programs for other packages may pass it


GENERATED = Need("on a fixed_map", lambda world: not world.fixed)
_SHORE = Need(
    "on a fixed_map, or where a terrain replaces the shore and trees",
    lambda world: not (world.fixed or world.stack.landscaper),
)


def _side(name: str, axis: int) -> Need:
    return Need(GENERATED.lack, lambda world: world.shape[axis] == world._core_arguments[name])


def _without(name: str) -> Need:
    return Need(f"beside {name}", lambda world: world._core_arguments[name] is None)


CORE_NEEDS = {
    "height": _side("height", 0),
    "width": _side("width", 1),
    "min_border": _SHORE,
    "max_border": _SHORE,
    "shoreline_jaggedness": _SHORE,
    "tree_prob": _SHORE,
    "start_pos_prob": _without("start_pos"),
    "goal_pos_prob": _without("goal_pos"),
    "hole_prob": GENERATED,
    "max_tries": GENERATED,
}


def idle(
    needs: Mapping[str, Need], given: Mapping[str, Any], constructor: Any, world: World
) -> dict[str, str]:
    """A message for each setting that differs in vain from its default in `constructor`."""
    return {
        name: f"{name}={reprlib.repr(given[name])} has no effect {need.lack}"
        for name, need in needs.items()
        if not (need.is_met(world) or np.array_equal(given[name], defaults(constructor)[name]))
    }


def report(needs: Mapping[str, Need], messages: Mapping[str, str]) -> None:
    for name, message in messages.items():
        if needs[name].refuses:
            raise ValueError(message)
        warning = IdleSettingWarning(message)
        warning.setting = name
        warnings.warn(warning, stacklevel=3)


@cache
def defaults(constructor: Any) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(constructor).parameters.items()}
