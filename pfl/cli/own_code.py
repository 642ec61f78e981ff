"""A user's function or class named on the command line, such as `agent.py:learn`."""

import re
from typing import Any

from pfl.cli.layers import names_in
from pfl.core import checks

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):([A-Za-z_]\w*)")


def own_code(option: str, text: str) -> Any:
    if not (parts := _REFERENCE.fullmatch(text.strip())):
        checks.refuse(option, text, "like file.py:name or package.module:name")
    source, name = parts.groups()
    names = names_in(source)
    if name not in names:
        offered = [key for key, value in names.items() if callable(value)]
        raise ValueError(checks.unknown_name(f"name in {source}", name, offered))
    return names[name]


def with_own_code(value: Any) -> Any:
    """Loads each such name anywhere in a value, and leaves the rest."""
    if isinstance(value, dict):
        return {key: with_own_code(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_own_code(item) for item in value]
    is_reference = isinstance(value, str) and _REFERENCE.fullmatch(value.strip())
    return own_code("a name", value) if is_reference else value
