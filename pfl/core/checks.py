"""Argument checks. Each returns a plain Python value, or raises `ValueError` naming the cause."""

import math
import numbers
import operator
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

T = TypeVar("T")


def refuse(name: str, value: object, allowed: str) -> NoReturn:
    raise ValueError(f"{name} must be {allowed}, got {reprlib.repr(value)}")


def integer(name: str, value: Any, low: int | None = 0, high: int | None = None) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or (low is not None and value < low) or (high is not None and value > high):
        bounds = f" of at least {low}" if high is None else f" from {low} to {high}"
        refuse(name, value, "an integer" + ("" if low is None else bounds))
    return int(value)


def number(name: str, value: Any, allowed: str = "a finite number") -> float:
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    try:
        if real and math.isfinite(value):
            return float(value)
    except OverflowError:
        pass
    refuse(name, value, allowed)


def probability(name: str, value: Any) -> float:
    allowed = "a probability in [0, 1]"
    if not 0 <= number(name, value, allowed) <= 1:
        refuse(name, value, allowed)
    return float(value)


def probability_or_range(name: str, value: Any) -> float | tuple[float, float]:
    if not isinstance(value, list | tuple):
        return probability(name, value)
    if len(value) != 2 or probability(name, value[0]) > probability(name, value[1]):
        refuse(name, value, "a probability, or a range (low, high) of them")
    return float(value[0]), float(value[1])


def discount(name: str, value: Any) -> float:
    allowed = "a discount in (0, 1]"
    if not 0 < number(name, value, allowed) <= 1:
        refuse(name, value, allowed)
    return float(value)


def interval(low_name: str, low: Any, high_name: str, high: Any) -> tuple[float, float]:
    if number(low_name, low) > number(high_name, high):
        refuse(low_name, low, f"at most {high_name} ({high})")
    return float(low), float(high)


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool):  # the common case, and much quicker to tell
        return value
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        refuse(name, value, "True or False")
    return bool(value)


def choice(name: str, value: Any, options: Sequence[T]) -> T:
    if not isinstance(value, str | None) or value not in options:
        refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return options[options.index(value)]


def permutation(name: str, value: Any, size: int) -> list[int]:
    allowed = f"a list holding each of 0 to {size - 1} once"
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != size:
        refuse(name, value, allowed)
    whole = (int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v for v in value)
    entries = [integer(f"each entry of {name}", entry, 0, size - 1) for entry in whole]
    if len(set(entries)) != size:
        refuse(name, value, allowed)
    return entries


def action(value: Any, name: str = "action") -> int:
    """Accepts an int, a NumPy integer, a 0-d array or a scalar tensor."""
    try:
        if 0 <= (index := operator.index(value)) < 4:
            return index
    except TypeError:
        pass
    refuse(name, value, "0 (Left), 1 (Down), 2 (Right) or 3 (Up)")


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among `known`, with the closest one if any is close."""
    import difflib

    names = sorted(known)
    close = difflib.get_close_matches(str(name)[:100].lower(), names, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
    return f"unknown {kind} {reprlib.repr(name)}: {hint}"
