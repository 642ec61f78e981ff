"""Boards as people write them, turned into rows of capital letters."""

import csv
import re
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_BOARD_LINES, MAX_SIDE

_SEPARATORS = re.compile(r"[\s,;]+")
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_LINE_BREAKS = ("\r\n", *"\r\v\f\x1c\x1d\x1e\x85\u2028\u2029")
_LINE = re.compile(r"(?:\s++|#(?!\S).*|//.*)*+(.*)")  # after any blank lines and plain comments
_DELIMITER_LINE = re.compile(r'\s*"?sep=([^"\w])"?[\s,;]*', re.IGNORECASE)  # as Excel reads it
_QUOTED_CELL = re.compile(r'"\S"[\s,;]|[\s,;]"\S"')
_MAX_ROW_CHARACTERS = 8 * MAX_SIDE


def board_rows(board: Any, name: str = "fixed_map", allowed: str | None = None) -> list[str]:
    """Takes rows, a multi-line string, a list of lists, or an array such as Gymnasium's `desc`.

    With `allowed`, any other letter is refused.
    """
    if isinstance(board, np.ndarray) and board.size <= MAX_SIDE**2:
        board = board.tolist()
    if isinstance(board, str):
        rows = _text_rows(board.removeprefix("\ufeff"), name, allowed)
    elif isinstance(board, list | tuple):
        _check_side(len(board), "rows", name)
        rows = {f"row {i}": _row(row, f"{name}: row {i}") for i, row in enumerate(board)}
    else:
        checks.refuse(name, board, f"rows of letters or a blueprint, up to {MAX_SIDE} a side")

    letters = "".join(rows.values())
    if not letters:
        raise ValueError(f"{name} is empty; it needs rows of letters such as ['SF', 'HG']")
    first_place, first_row = next(iter(rows.items()))
    for place, row in rows.items():
        if allowed and (unknown := row.lstrip(allowed)):
            known = ", ".join(dict.fromkeys(allowed))
            raise ValueError(
                f"{name}: {place} has the unknown letter {unknown[0]!r}; allowed: {known}"
            )
    for place, row in rows.items():
        if len(row) != len(first_row):
            raise ValueError(
                f"{name} is ragged: {place} ({reprlib.repr(row)}) has {len(row)} tiles, "
                f"but {first_place} has {len(first_row)}"
            )
    for letter, meaning in (("S", "start"), ("G", "goal")):
        if letter not in letters:
            raise ValueError(f"{name} has no {meaning}: it needs at least one {letter!r}")
    return list(rows.values())


def _text_rows(text: str, name: str, allowed: str | None) -> dict[str, str]:
    rows: dict[str, str] = {}
    doubtful, declared = {}, ""
    for number, line in _lines(text, name):
        if not rows and (found := _DELIMITER_LINE.fullmatch(line)):
            declared = found[1]
            continue
        # A quote may also be the tile of a user's layer.
        quoted = '"' in line and ('"' not in allowed if allowed else _QUOTED_CELL.search(line))
        if (quoted or declared) and line[:1] != "#" and len(line) <= _MAX_ROW_CHARACTERS:
            line = _unquoted(_COMMENT.sub("", line), declared)
        if row := _row(_COMMENT.sub("", line), f"{name}: line {number}"):
            rows[f"line {number}"] = row
            _check_side(len(rows), "rows", name)
        elif re.fullmatch(r"#[^\sa-zA-Z]*+[A-Z][^\sa-z]*+", line := line.strip()):
            marks = line.count(line[1]) if line[1] in ",;" else 0
            doubtful[len(line) - marks] = number
    if rows and (line_number := doubtful.get(len(next(iter(rows.values()))))):
        raise ValueError(
            f"{name}: line {line_number} could be a comment or a row. Put a space after '#' for "
            "a comment; give the rows as a list if '#' is a tile"
        )
    return rows


def _lines(text: str, name: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, one at a time, so that a huge text is refused at its first extra row."""
    for line_break in _LINE_BREAKS:
        text = text.replace(line_break, "\n")
    number, counted = 1, 0
    for count, line in enumerate(_LINE.finditer(text)):
        if count == MAX_BOARD_LINES:
            raise ValueError(f"{name} has more than the limit of {MAX_BOARD_LINES:,} lines")
        number += text.count("\n", counted, counted := line.start(1))
        yield number, line[1]


def _unquoted(line: str, delimiter: str) -> str:
    delimiter = delimiter or next((mark for mark in ",;\t" if mark in line), " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return (" " if delimiter.isspace() else ",").join(cells)


def _row(row: Any, place: str) -> str:
    if isinstance(row, list | tuple | np.ndarray) and getattr(row, "ndim", 1) == 1:
        _check_side(len(row), "columns", place)
        cells = [_text(cell, place).strip() for cell in row]
        if any(len(cell) != 1 for cell in cells):
            checks.refuse(place, row, "a list of single letters")
        row = "".join(cells)
    text = _text(row, place)
    text = text.strip().rstrip(",; \t")
    if len(text) > _MAX_ROW_CHARACTERS:
        _check_side(len(text), "columns", place)
    if re.search(r"(^|[,;])\s*[,;]", text):
        raise ValueError(f"{place} has an empty cell: {reprlib.repr(text)}")
    cells = _SEPARATORS.split(text)
    if len(cells) > 1 and max(map(len, cells)) > 1:
        raise ValueError(
            f"{place} is not one row of tiles: {reprlib.repr(text)}. Put each row on its own line "
            "or in its own list item, and start a comment with '#'"
        )
    text = "".join(cells)
    _check_side(len(text), "columns", place)
    if odd := re.search(r"[^!-~]", text):
        raise ValueError(f"{place} has the unknown letter {odd[0]!r}")
    return text.upper()


def _text(value: Any, place: str) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if not isinstance(value, str):
        checks.refuse(place, value, "letters")
    return value


def _check_side(count: int, what: str, place: str) -> None:
    if count > MAX_SIDE:
        raise ValueError(f"{place} has more than {MAX_SIDE} {what}, the limit of the canvas")
