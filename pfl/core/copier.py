"""Deep copies of one JSON-like value, fast enough to make on every step."""

from collections.abc import Callable
from functools import partial
from typing import Any

_CONTAINERS = {dict, list}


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
