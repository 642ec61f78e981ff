"""The blueprint format, and copies of a blueprint that are fast enough for every step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pfl.core.model.lakes import Lakes

_CONTAINERS = {dict, list}


def neutral_entries(lakes: Lakes) -> dict[str, Any]:
    """The entries that every blueprint has, as they read when no layer fills them in."""
    goals = np.flatnonzero(lakes.where("G")[0]).tolist()
    return {"rewards": dict.fromkeys(goals, 1.0), "sleighs": {"pairs": []}}


def copier(value: Any) -> Callable[[], Any]:
    """Plans the copy once: a flat list or dict takes one C call, and only nesting takes Python."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    nested = [(key, copier(item)) for key, item in items if type(item) in _CONTAINERS]
    return partial(_copy_nested, value, nested) if nested else value.copy


def _copy_nested(value: Any, nested: list[tuple[Any, Callable[[], Any]]]) -> Any:
    fresh = value.copy()
    for key, copy in nested:
        fresh[key] = copy()
    return fresh
