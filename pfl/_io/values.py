"""Values as people type them. Each function raises `ValueError` rather than guess."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from configparser import ConfigParser
from contextlib import suppress
from fractions import Fraction
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from pfl.core import checks

_FLAGS = ConfigParser.BOOLEAN_STATES
_WORDS = {"true": True, "false": False} | dict.fromkeys(("none", "null", "~", ""))
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+")
_IN_WORDS = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}


class _MaybeThousands(float):
    """A number written like 1.000: one where a fraction is allowed, and else perhaps a thousand."""

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)


def decimal(text: str) -> float:
    """`float(text)`, for a parser to call, so that `convert` can still refuse 1.000."""
    return _MaybeThousands(text) if _THOUSANDS.fullmatch(text) else float(text)


def literal(text: str) -> Any:
    """The None, bool, int or float that `text` spells, or else the text."""
    word = text.strip().lower()
    if not word[-1:].isalpha():  # as "nan" and "inf" are words
        for number in (int, decimal):
            with suppress(ValueError):
                return number(word)
    return _WORDS.get(word, text)


def is_none(value: Any) -> bool:
    return (literal(value) if isinstance(value, str) else value) is None


def split_pairs(
    option: str, pairs: Iterable[str] | None, example: str = ""
) -> Iterator[tuple[str, str]]:
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            checks.refuse(option, pair, "name=value" + (example and f", such as {example}"))
        yield name.strip(), text.strip()


def convert(name: str, value: Any, hint: Any, otherwise: Any = None) -> Any:
    """`value` as the type `hint`, or `otherwise` if that type holds no flag or number."""
    if not (kinds := _kinds_in(hint)) & {bool, int, float}:
        return otherwise
    try:
        return msgspec.convert(_plain(name, value, kinds), hint, strict=False)
    except msgspec.ValidationError:
        checks.refuse(name, value, _in_words(hint))


def to_bool(name: str, value: Any) -> bool:
    return convert(name, value, bool)


def to_float(name: str, value: Any) -> float:
    return convert(name, value, float)


def to_int(name: str, value: Any) -> int:
    return convert(name, value, int)


def _plain(name: str, value: Any, kinds: frozenset[Any]) -> Any:
    """`value` in the built-in types that msgspec takes."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(name, item, kinds) for item in value]
    if isinstance(value, _MaybeThousands):
        value = f"{value:.3f}"
    if isinstance(value, str):
        value = _spelled(name, value.strip(), kinds)
    if isinstance(value, float) and not math.isfinite(value):
        checks.refuse(name, value, "a finite number")
    return value


def _spelled(name: str, text: str, kinds: frozenset[Any]) -> Any:
    """Reads yes and no, a decimal comma, and a fraction such as 1/3."""
    if bool in kinds and text.lower() in _FLAGS and not (int in kinds and text.isdigit()):
        return _FLAGS[text.lower()]
    if _THOUSANDS.fullmatch(text) and ("," in text or float not in kinds):
        checks.refuse(name, text, "written without a thousands separator, and with a decimal point")
    for number in (int, float, lambda fraction: float(Fraction(fraction))):
        with suppress(ValueError, ArithmeticError):
            return number(text.replace(",", "."))
    return text


@cache
def _kinds_in(hint: Any) -> frozenset[Any]:
    if get_origin(hint) not in (Union, UnionType, Sequence, list, tuple):
        return frozenset([hint])
    return frozenset().union(*map(_kinds_in, get_args(hint)))


def _in_words(hint: Any) -> str:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return ", or ".join(_in_words(part) for part in parts if part is not NoneType)
    if origin is tuple and ... not in parts:
        return f"a list of {len(parts)} numbers"
    if parts and parts[0] in _IN_WORDS:
        return "a list in brackets, such as [9, 14]"
    return _IN_WORDS.get(hint) or " or ".join(map(repr, parts))
