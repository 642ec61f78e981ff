"""Values as people type them. Each function raises `ValueError` rather than guess."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from pfl.core import checks

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_NONE = ("none", "null", "~", "")
_INTEGER = re.compile(r"[+-]?\d{1,200}(_\d{3})*", re.ASCII)
_DECIMAL = re.compile(r"[+-]?(\d{1,200}\.?\d{0,200}|\.\d{1,200})([eE][+-]?\d{1,4})?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?\d{1,200},\d{1,200}([eE][+-]?\d{1,4})?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,]\d{3})+", re.ASCII)


class _MaybeThousands(float):
    """A number written like 1.000: one where a fraction is allowed, and else perhaps a thousand."""

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return float, (float(self),)


def decimal(text: str) -> float:
    """`float(text)`, for a parser to call, so that `to_int` can still refuse 1.000."""
    doubtful = text[-4:-3] == "." and _THOUSANDS.fullmatch(text)
    return _MaybeThousands(text) if doubtful else float(text)


def unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


def split_pairs(
    option: str, pairs: Iterable[str] | None, example: str = ""
) -> Iterator[tuple[str, str]]:
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            checks.refuse(option, pair, "name=value" + (example and f", such as {example}"))
        yield name.strip(), text.strip()


def convert(name: str, value: Any, hint: Any, otherwise: Any = None) -> Any:
    """`value` as the flag or number that the type `hint` allows, or else `otherwise`."""
    kinds = get_args(hint) or (hint,)
    if bool in kinds and not (int in kinds and str(value).strip()[:1].isdigit()):
        return to_bool(name, value)
    if int in kinds:
        return to_int(name, value)
    return to_float(name, value) if float in kinds else otherwise


def is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NONE)


def literal(text: str) -> Any:
    """The None, bool, int or float that `text` spells, or else the text."""
    word = text.strip().lower()
    if word in ("true", "false", *_NONE):
        return {"true": True, "false": False}.get(word)
    if _INTEGER.fullmatch(word):
        return int(word)
    return decimal(word) if _DECIMAL.fullmatch(word) else text


def is_flag(text: str) -> bool:
    return text.strip().lower() in _TRUE + _FALSE


def to_bool(name: str, value: Any) -> bool:
    if isinstance(value, str) and is_flag(value):
        return value.strip().lower() in _TRUE
    return checks.flag(name, value)


def to_float(name: str, value: Any) -> float:
    """Also reads a decimal comma, and a fraction such as 1/3."""
    if isinstance(value, str):
        text = value.strip()
        if _DECIMAL_COMMA.fullmatch(text):
            _refuse_thousands(name, text)
            text = text.replace(",", ".")
        if fraction := re.fullmatch(r"(-?\d{1,15})/([1-9]\d{0,15})", text, re.ASCII):
            return int(fraction[1]) / int(fraction[2])
        value = literal(text)
    return checks.number(name, value)


def to_int(name: str, value: Any) -> int:
    if isinstance(value, _MaybeThousands):
        value = f"{value:.3f}"
    if isinstance(value, str):
        _refuse_thousands(name, value.strip())
        value = to_float(name, value) if "," in value else literal(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        checks.refuse(name, value, "a whole number")
    return int(value)


def _refuse_thousands(name: str, text: str) -> None:
    if _THOUSANDS.fullmatch(text):
        checks.refuse(name, text, "written without a thousands separator, and with a decimal point")
