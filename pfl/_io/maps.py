"""Maps in files: blueprints in JSON or YAML, and plain text boards."""

import json
import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pfl._io.atomic import check_free, write_text
from pfl._io.documents import SUFFIXES, locate, parse_document, read_document
from pfl._io.text import read_text
from pfl._io.values import literal, to_float
from pfl.core import checks
from pfl.core.model.board_text import board_rows
from pfl.core.model.grid import CORE_LETTERS
from pfl.core.model.lake import Lake
from pfl.core.stack.layer import ENTRY_OWNERS, LETTER_OWNERS
from pfl.preset import ProceduralFrozenLakeEnv

_INDEX_LISTS = ("obs_permutation", "action_permutation", "sleighs")
_FRACTIONS = ("rewards", "success_rate")


def load_map(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads a blueprint (JSON, YAML) or a plain text board, as a blueprint for `fixed_map`.

    Define or import your own layers first, if the map uses their letters.
    """
    path = Path(path)
    try:
        if path.suffix.lower() in SUFFIXES:
            return as_blueprint(read_document(path), str(path))
        text = read_text(path)
        if re.match(r"\s*(\{\s*\"|\[\s*[\"\[])", text):
            return as_blueprint(parse_document(text, ".json", str(path)), str(path))
        return as_blueprint(text, str(path))
    except _EntryError as error:
        raise ValueError(f"{locate(path, error.key)}: {error.cause}") from None


def save_map(
    lake: Lake | Mapping[str, Any] | Any, path: str | os.PathLike[str], overwrite: bool = False
) -> None:
    """Writes a `Lake`, or anything that `fixed_map` takes, as JSON, YAML or text, by the suffix.

    Text holds the board alone, so it is refused for a map that would lose something.
    """
    path = Path(path)
    check_free(path, overwrite, "overwrite=True")
    blueprint = as_blueprint(lake.blueprint() if isinstance(lake, Lake) else lake, "the map")
    suffix = path.suffix.lower()
    if suffix == ".json":
        text = _as_json(blueprint)
    elif suffix in (".yaml", ".yml"):
        text = _as_yaml(blueprint)
    elif suffix in SUFFIXES:
        raise ValueError(f"{path}: a map is saved as .json, .yaml or .txt")
    else:
        text = _as_text(blueprint, path)
    write_text(path, text)


class _EntryError(ValueError):
    def __init__(self, source: str, key: str, cause: object) -> None:
        super().__init__(f"{source}: {cause}")
        self.key, self.cause = key, cause


def as_blueprint(document: Any, source: str) -> dict[str, Any]:
    """Checks a parsed map, and gives it the types of an emitted blueprint."""
    entries = dict(document) if isinstance(document, Mapping) else {"board": document}
    known = ["board", *ENTRY_OWNERS]
    for key in entries:
        if key not in known:
            raise _EntryError(source, str(key), checks.unknown_name("blueprint entry", key, known))
    if "board" not in entries:
        raise ValueError(f"{source} has no 'board'")
    letters = CORE_LETTERS + "".join(LETTER_OWNERS)
    board = board_rows(entries.pop("board"), source, letters)
    blueprint: dict[str, Any] = {"board": board}
    for key, entry in [("board", None), *entries.items()]:
        try:
            if entry is not None:
                blueprint[key] = _with_numbers(entry, key)
            ProceduralFrozenLakeEnv(fixed_map={"board": board, key: blueprint.get(key)})
        except ValueError as error:
            raise _EntryError(source, key, error) from None
    return blueprint


def _with_numbers(value: Any, name: str, index: bool = False) -> Any:
    """Users' layers get their numbers as written. Ours also take 2.0 for an index, and 1/3."""
    if type(value) is int:
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        mapping = {
            _with_numbers(key, name, name == "rewards"): _with_numbers(item, name)
            for key, item in value.items()
        }
        if len(mapping) < len(value):
            raise ValueError(f"{name} gives the same key twice")
        return mapping
    if isinstance(value, list | tuple):
        return [_with_numbers(item, name) for item in value]
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[\d.,]+([eE][+-]?\d+)?\s*", value):
        value = to_float(name, value) if "," in value else literal(value)
    elif isinstance(value, str) and "/" in value and name in _FRACTIONS:
        value = to_float(name, value)
    if isinstance(value, float):
        whole = value.is_integer() and (index or name in _INDEX_LISTS)
        return int(value) if whole else float(value)
    return value


def _as_json(blueprint: dict[str, Any]) -> str:
    """One row per line, so that the file looks like the lake."""
    rows = ",\n".join(f"    {json.dumps(row)}" for row in blueprint["board"])
    entries = [f'  "board": [\n{rows}\n  ]']
    entries += [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in blueprint.items() if k != "board"]
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _as_yaml(blueprint: dict[str, Any]) -> str:
    rest = {key: entry for key, entry in blueprint.items() if key != "board"}
    board = "board:\n" + "".join(f"- {json.dumps(row)}\n" for row in blueprint["board"])
    return board + (yaml.safe_dump(rest, default_flow_style=None, sort_keys=False) if rest else "")


def _as_text(blueprint: dict[str, Any], path: Path) -> str:
    rows = blueprint["board"]
    # Users' letters stand in as ice: their layers are not at hand, and tiles are saved anyway.
    preset_rows = [re.sub("[^SFHGTMW]", "F", row) for row in rows]
    with warnings.catch_warnings(action="ignore"):  # an unsolvable map may be saved
        implied = ProceduralFrozenLakeEnv(fixed_map=preset_rows).lake.blueprint() | {"board": rows}
    lost = [key for key, entry in blueprint.items() if implied.get(key) != entry]
    lost += [f"a row that starts with {row[0]}" for row in rows if row[0] in "#/{["]
    if lost:
        raise ValueError(f"{path}: a text board cannot hold {lost[0]}; save it as .json or .yaml")
    return "\n".join(rows) + "\n"
