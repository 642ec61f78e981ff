"""JSON, TOML and YAML, read as plain values. No document can run code or outgrow its text."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from pfl._io.text import read_text
from pfl._io.values import decimal, split_pairs, unique
from pfl.core.limits import MAX_FILE_VALUES, MAX_JSON_COLLECTIONS, MAX_NESTING, MAX_SIDE
from pfl.core.stack.layer import ENTRY_OWNERS

SUFFIXES = (".json", ".toml", ".yaml", ".yml")
# How many values an entry may have per tile of the largest canvas.
_PER_TILE = {"action_permutation": 0, "success_rate": 0, "sleighs": 2, "maps": 4} | dict.fromkeys(
    ("fixed_map", "start_pos", "goal_pos", "obs_permutation", "rewards", "map_weights"), 1
)
_USERS_PER_TILE = 4
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON = json.JSONDecoder(object_pairs_hook=unique, parse_float=decimal)
_JSON_COMMENTS = re.compile(_STRING + r"|((?:(?:#|//)[^\n]*\s*)++|/\*(?s:.*?)(?:\*/|\Z))")
_JSON_SLIPS = re.compile(_STRING + r"|\b(True|False|TRUE|FALSE|None)\b|(,)(?=\s*+[\]}])")
_TOML_SLIPS = re.compile(r"^([ \t]*+[\w-]++[ \t]*+=[ \t]*+)(True|False|TRUE|FALSE)\b", re.MULTILINE)
_TOML_TEXT = re.compile(  # comments, and the four kinds of string
    r'(?:#[^\n]*\s*)++|"{3}(?s:[^"\\]|\\.|"(?!""))*+"*|'
    + _STRING
    + r"|'{3}(?:[^']|'(?!''))*+'*|'[^'\n]*'?"
)
_TOML_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+[\w-]++[ \t]*+){{{MAX_NESTING}}}")
_TOML_FLOAT = re.compile(r"[=,]\s*+[-+\d_]++\.")


def read_document(path: Path) -> Any:
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")
    if not (text := read_text(path)).strip():
        raise ValueError(f"{path} is empty")
    return parse_document(text, path.suffix.lower(), str(path), "config")


def parse_document(
    text: str, suffix: str, source: str, holds: Literal["config", "map", "rows"] = "rows"
) -> Any:
    """Errors name `source`, and the line where there is one.

    What the document `holds` decides how many values it may have.
    """
    try:
        if suffix == ".json":
            boards = {"config": 0, "map": 1, "rows": text.count("{")}[holds]
            document = _json(text, _most_values(text) + boards * MAX_SIDE**2)
        elif suffix == ".toml":
            document = _toml(text, _most_values(text) + (holds == "map") * MAX_SIDE**2)
        else:
            from pfl._io.yaml_reader import read_yaml

            document = read_yaml(text, _most_values(text))
        _check_nesting(document, 0)
    except RecursionError:
        raise ValueError(f"{source} is nested more than {MAX_NESTING} levels deep") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}{_quoted_line(text, str(error))}") from None
    return document


def typed_pairs(option: str, pairs: Iterable[str] | None, example: str = "") -> dict[str, Any]:
    """`name=value` pairs whose types we do not know: each value is read as YAML."""
    texts = dict(split_pairs(option, pairs, example))
    return {name: parse_document(texts[name], ".yaml", f"{option} {name}") for name in texts}


def locate(path: Path, key: str) -> str:
    """The file, and the line that sets `key`, for an error message."""
    text = read_text(path)
    pattern = rf"""(?:^|[{{,])[ \t]*+["']?{re.escape(key)}["']?[ \t]*+[:=]"""
    found = re.search(pattern, text, re.MULTILINE)
    return f"{path}: line {text.count(chr(10), 0, found.end()) + 1}" if found else str(path)


def _quoted_line(text: str, message: str) -> str:
    """The line of a syntax error, which shows a tab, a no-break space or a Markdown fence."""
    if not (
        found := re.search(r"^line (\d+) is not valid|\(at line (\d+), column \d+\)$", message)
    ):
        return ""
    line = next(islice(re.finditer(r".*\n?", text), int(found[1] or found[2]) - 1, None), [""])[0]
    return f": {line.rstrip()!r}" if line.strip() and len(line) <= 100 else ""


def _most_values(text: str) -> int:
    """Room for a blueprint of the largest canvas, but only for the entries that are named."""
    if len(text) <= MAX_FILE_VALUES:
        return MAX_FILE_VALUES
    per_tile = dict.fromkeys(ENTRY_OWNERS, _USERS_PER_TILE) | _PER_TILE
    share = sum(count for name, count in per_tile.items() if name in text)
    return MAX_FILE_VALUES + MAX_SIDE**2 * share


def _check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it holds more than the limit of {most:,} {what}")


def _json(text: str, most: int) -> Any:
    """JSON5 and Hjson readers refuse `True` and `None`; json-repair accepts half a file."""

    def without_comment(match: re.Match[str]) -> str:
        return "\n" * match[0].count("\n") if match[1] else match[0]

    def repaired(match: re.Match[str]) -> str:
        return match[1].lower().replace("none", "null") if match[1] else match[0] * (not match[2])

    _check_count(text.count(","), most, "values")
    _check_count(text.count("[") + text.count("{"), MAX_JSON_COLLECTIONS, "lists and tables")
    with suppress(json.JSONDecodeError):
        return _JSON.decode(text)
    text = _JSON_SLIPS.sub(repaired, _JSON_COMMENTS.sub(without_comment, text))
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON ({error.msg})") from None


def _toml(text: str, most: int) -> Any:
    """`tomllib` spends a kilobyte on a table, and memory by the square of a key's parts."""
    import tomllib

    outline = _TOML_TEXT.sub("x", text)
    if _TOML_DEEP_KEY.search(outline):
        raise RecursionError
    _check_count(outline.count(",") + outline.count("="), most, "values")
    tables = sum(map(outline.count, ".[{")) - _TOML_FLOAT.subn("", outline)[1]
    _check_count(tables, MAX_FILE_VALUES, "lists and tables")
    text = _TOML_SLIPS.sub(lambda match: match[1] + match[2].lower(), text)
    return tomllib.loads(text, parse_float=decimal)


def _check_nesting(value: Any, depth: int) -> None:
    if depth >= MAX_NESTING:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, dict | list):
                _check_nesting(item, depth + 1)
