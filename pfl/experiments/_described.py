"""Settings that hold classes and functions, as a folder records them."""

from collections.abc import Mapping
from functools import partial
from types import FunctionType
from typing import Any

from pfl._io.fingerprint import closure_settings

_SCALARS = (type(None), bool, int, float, str)


def described(value: Any) -> Any:
    """A setting as JSON-ready values, in which a class or a function stands as its name."""
    if isinstance(value, Mapping):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if not callable(value):
        return value
    arguments: Mapping[Any, Any] = {}
    if isinstance(value, partial):
        value, arguments = value.func, {**dict(enumerate(value.args)), **value.keywords}
    elif isinstance(value, FunctionType):
        arguments = closure_settings(value)
    elif not hasattr(value, "__name__"):
        value, arguments = type(value), getattr(value, "__dict__", {})
    shown = [f"{k}={v!r}" for k, v in arguments.items() if isinstance(v, _SCALARS)]
    name = getattr(value, "__name__", type(value).__name__)
    return f"{name}({', '.join(shown)})" if shown else name


def callables_in(value: Any) -> dict[str, Any]:
    """The classes and functions anywhere in a setting, by their descriptions."""
    if not isinstance(value, Mapping | list | tuple):
        return {described(value): value} if callable(value) else {}
    found: dict[str, Any] = {}
    for item in value.values() if isinstance(value, Mapping) else value:
        for name, code in callables_in(item).items():
            while found.get(name, code) is not code:  # two lambdas have one name
                name += "'"
            found[name] = code
    return found
