"""YAML, built from the parser's events.

PyYAML's own values would read 010 as 8 and 1e-3 as text, and its node graph of a whole file is
too slow and too large to build before the file is refused.
"""

from functools import lru_cache
from typing import Any, NoReturn

import yaml

from pfl._io.values import literal, unique
from pfl.core.limits import MAX_NESTING, MAX_SIDE

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_SHORT = 2**18  # characters, up to which a list is left for its reader to judge


def read_yaml(text: str, most: int) -> Any:
    """Refuses more than `most` entries beside a board. Deep nesting raises `RecursionError`."""
    try:
        return _Reader(text, most).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"line {line} is not valid YAML ({error.problem})") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).splitlines()[0]) from None


class _Reader:
    def __init__(self, text: str, most: int) -> None:
        self._next: Any = _Loader(text).get_event
        self._literal = lru_cache(maxsize=256)(literal)
        self._anchors: dict[str, tuple[Any, int]] = {}  # the value, and the entries in it
        self._entries, self._most = 0, most
        self._most_with_aliases = 2 * len(text) + 1000
        self._most_with_board = most + MAX_SIDE**2 + MAX_SIDE
        self._most_rows = MAX_SIDE if len(text) > _SHORT else most

    def document(self) -> Any:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        root = self._value(self._next(), 0, rows=True)
        self._next()
        if not isinstance(event := self._next(), yaml.StreamEndEvent):
            _refuse(event, "a second YAML document starts here; keep one")
        return root

    def _value(self, event: Any, depth: int, rows: bool) -> Any:
        """With `rows`, a list here can only be a board, or one row of it."""
        if type(event) is yaml.AliasEvent:
            return self._aliased(event)
        if event.tag not in (None, "!") and event.tag.split(":")[-1] not in ("str", "seq", "map"):
            _refuse(event, f"the YAML tag {event.tag} is not supported")
        before = self._entries
        if type(event) is yaml.ScalarEvent:
            value = event.value if event.style else self._literal(event.value)
        elif depth >= MAX_NESTING:
            raise RecursionError
        elif type(event) is yaml.SequenceStartEvent:
            value = self._list(depth + 1, rows)
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._entries - before
        return value

    def _list(self, depth: int, rows: bool) -> list[Any]:
        items: list[Any] = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            if rows and len(items) == self._most_rows:
                _refuse(event, f"more than {MAX_SIDE} rows or columns, the limit of the canvas")
            if rows and self._most < self._most_with_board:
                self._most += 1
            self._count(event)
            items.append(self._value(event, depth, rows))
        return items

    def _mapping(self, depth: int) -> dict[Any, Any]:
        pairs = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            self._count(event)
            if isinstance(key := self._value(event, depth, False), list | dict):
                _refuse(event, "a key must be a plain name")
            pairs.append((key, self._value(self._next(), depth, key in ("board", "fixed_map"))))
        return unique(pairs)

    def _aliased(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            _refuse(
                event, f"aliases must follow their anchor's value, and *{event.anchor} does not"
            )
        value, entries = self._anchors[event.anchor]
        self._entries += entries
        if self._entries > min(self._most, self._most_with_aliases):
            _refuse(event, "its aliases expand to too many values")
        return value

    def _count(self, event: Any) -> None:
        self._entries += 1
        if self._entries > self._most:
            _refuse(event, f"it holds more than the limit of {self._most:,} values")


def _refuse(event: Any, cause: str) -> NoReturn:
    raise ValueError(f"line {event.start_mark.line + 1}: {cause}")
