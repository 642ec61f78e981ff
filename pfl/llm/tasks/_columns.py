"""What a row's columns mean: which define the task, which are ignored, and which are mistakes."""

import difflib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from pfl._io import values
from pfl._io.documents import parse_document
from pfl._io.migrations.llm import upgraded_row
from pfl.core import checks
from pfl.core.limits import MAX_NESTING
from pfl.llm._limits import MAX_COLUMNS

# The names are part of the format, and so are not read off the preset: a setting that it gains
# must not give a meaning to a column that users already have.
LAYER_SETTINGS = frozenset(
    """mirror_prob slippery_success_rate is_slippery sleigh_pair_count goal_reward_low
    goal_reward_high step_reward hole_reward fog_of_war permute_obs permute_actions emit_map
    emit_q_star q_star_gamma key_and_door coin_count coin_reward thin_ice_count terrain
    fog_radius""".split()  # noqa: SIM905
)
_TERRAIN_SETTINGS = frozenset(
    """map_seed fixed_map width height min_border max_border shoreline_jaggedness hole_prob
    tree_prob start_pos start_pos_prob goal_pos goal_pos_prob min_hops max_tries
    render_mode""".split()  # noqa: SIM905
)
_SEEDED = ("seed", "size", "p")
DEFINING_COLUMNS = LAYER_SETTINGS | {"board", *_SEEDED, "map_name", "blueprint", "max_steps"}
_READ_AS = {  # Columns that look like rules, and may as well be someone's results.
    **{name: f"'blueprint', as its entry {name!r}" for name in ("rewards", "sleighs")},
    **{n: f"'blueprint', as its entry {n!r}" for n in ("action_permutation", "obs_permutation")},
    "success_rate": "'slippery_success_rate'",
    "slip_prob": "'slippery_success_rate'",
    "reward_schedule": "'step_reward', 'hole_reward' and 'goal_reward_low'",
    "goal_reward": "'goal_reward_low' and 'goal_reward_high'",
    "fog": "'fog_of_war'",
    **dict.fromkeys(("max_episode_steps", "max_turns", "horizon", "time_limit"), "'max_steps'"),
}
_KNOWN = DEFINING_COLUMNS | _TERRAIN_SETTINGS | _READ_AS.keys()
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean)\s*:?\s*", re.IGNORECASE)
_BOARD = re.compile(r"(?=.*S)(?=.*G)[SFHGTMWKDCB\s/,|'\"\[\]]{3,}", re.DOTALL)


def filled_columns(row: Mapping[str, Any], *, whole: bool) -> tuple[dict[str, Any], list[str]]:
    """The row's non-empty values as plain Python, and warnings of what may be meant as a rule.

    Args:
        whole: Whether the row must say which lake it means, without the defaults of rLLM's.
    """
    if not isinstance(row, Mapping):
        checks.refuse("a task", row, "a row of names and values")
    if len(row := _with_extra_info(row)) > MAX_COLUMNS:
        raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    for name in row:
        _check_spelling(str(name))
    given = {name: plain for name, value in row.items() if (plain := _plain(value)) is not None}
    if "board" not in given and "map_name" in given:
        given |= _gymnasium_map(given)
    if "board" not in given:
        _check_seeded(row, given, whole)
    found = list(_everywhere(given))
    _check_nothing_is_buried(given, found)
    given, ignored = upgraded_row(given)
    if _has_a_rate_in_vain(given):
        ignored.append("slippery_success_rate has no effect without is_slippery or mirrors")
    return given, ignored + [
        f"the column {path!r} is ignored; as a rule it is read from {_READ_AS[name]}"
        for path, name, _ in found
        if name in _READ_AS
    ]


def check_placed(settings: Mapping[str, Any], board: Sequence[str]) -> None:
    """These settings say how a board was made. In a row, they cannot add to it."""
    letters = "".join(board)
    for name, letter in (("key_and_door", "K"), ("coin_count", "C"), ("thin_ice_count", "B")):
        if settings.get(name, 0) > letters.count(letter):
            raise ValueError(f"{name} places nothing in a row; write each {letter} in the board")
    for name, nothing in (("terrain", "lake"), ("mirror_prob", 0), ("sleigh_pair_count", 0)):
        if settings.get(name, nothing) != nothing and not board:
            raise ValueError(f"{name} draws nothing in a row; give the board")


def check_other_boards(given: Mapping[str, Any], seeded: tuple[str, ...]) -> None:
    """A row without `board` must not show another lake than its seed gives."""
    for path, name, value in _everywhere(given):
        text = str(value)[:100_000] if isinstance(value, str | list | tuple) else ""
        is_board = name not in ("task_id", "uid", "id") and _BOARD.fullmatch(text)
        if is_board and re.sub("[^A-Z]", "", text) != "".join(seeded):
            raise ValueError(f"{path!r} holds a lake, but only 'board' is read; rename it")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    empty = values.is_none(value) or (isinstance(value, float) and math.isnan(value))
    return None if empty else value


def _has_a_rate_in_vain(given: Mapping[str, Any]) -> bool:
    mirrors = "mirror_prob" in given or "M" in str(given.get("board", "")).upper()
    if mirrors or "slippery_success_rate" not in given:
        return False
    return not values.to_bool("is_slippery", given.get("is_slippery", False))


def _same(a: Any, b: Any) -> bool:
    return a == b or str(a).lower() == str(b).lower()


def _with_extra_info(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """rLLM stores a whole row there for verl. In verl's own data, it holds only bookkeeping."""
    inner = row.get("extra_info")
    if isinstance(inner, str) and inner.lstrip().startswith("{"):
        inner = parse_document(inner, ".yaml", "extra_info")
    if not isinstance(inner, Mapping):
        return row
    outer = {name: value for name, value in row.items() if name != "extra_info"}
    filled = {name: plain for name, value in outer.items() if (plain := _plain(value)) is not None}
    for name in DEFINING_COLUMNS & filled.keys():
        if (other := _plain(inner.get(name))) is not None and not _same(other, filled[name]):
            raise ValueError(f"{name} differs between the row and its extra_info; keep one")
    return {**inner, **filled}


def _everywhere(value: Any, within: str = "", depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    """(path, name, value) of each entry, at any depth. A table's cell may hold more as text."""
    if isinstance(value, str) and re.match(r"\s*(\[\s*)?\{", value):
        with suppress(ValueError):
            value = parse_document(value, ".yaml", within)
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} levels deep")
    if isinstance(value, list | tuple):
        for item in value:
            yield from _everywhere(item, within, depth + 1)
    for key, entry in value.items() if isinstance(value, Mapping) else ():
        if (plain := _plain(entry)) is not None:
            path = f"{within}.{key}" if within else str(key)
            yield path, path.rpartition(".")[2].lower(), plain  # pandas flattens with dots
            if key not in ("board", "blueprint") and isinstance(plain, str | list | Mapping):
                yield from _everywhere(plain, path, depth + 1)


def _check_nothing_is_buried(given: Mapping[str, Any], found: list[tuple[str, str, Any]]) -> None:
    if "board" in given:  # Then these can add nothing.
        decisive = DEFINING_COLUMNS - {"size", "p"} - ({"seed"} & given.keys())
    else:
        decisive = DEFINING_COLUMNS | _TERRAIN_SETTINGS
    for path, name, value in found:
        if name in decisive and not _same(value, given.get(name)):
            raise ValueError(f"{path!r} would be ignored; make {name!r} a column, or rename it")


@lru_cache(maxsize=MAX_COLUMNS)
def _check_spelling(name: str) -> None:
    if name not in _KNOWN:
        meant = DEFINING_COLUMNS - {"terrain", "map_name"}  # too like "train" and "name"
        for close in difflib.get_close_matches(name[:100].lower(), meant, 1, 0.8):
            raise ValueError(f"unknown column {name!r}: did you mean {close!r}?")


def _gymnasium_map(given: Mapping[str, Any]) -> dict[str, Any]:
    from gymnasium.envs.toy_text.frozen_lake import MAPS

    name = str(given["map_name"]).strip().lower().replace("×", "x")
    size = values.to_int("size", given["size"]) if "size" in given else None
    is_label = name == f"{size}x{size}" or not re.fullmatch(r"\d+x\d+", name)
    if is_label and given.keys() >= set(_SEEDED):
        return {}
    if name not in MAPS or "p" in given or size not in (None, len(MAPS[name])):
        allowed = f"one of Gymnasium's ({', '.join(MAPS)}), in a row without size and p"
        checks.refuse("map_name", given["map_name"], allowed)
    if "is_slippery" not in given:
        raise ValueError("map_name needs is_slippery: by default Gymnasium's ice slips, not ours")
    return {"board": MAPS[name]}


def _check_seeded(row: Mapping[str, Any], given: Mapping[str, Any], whole: bool) -> None:
    """Refuses a row without a board that would get a lake which nobody meant."""
    missing = [name for name in _SEEDED if name not in given]
    left_empty = {"board", *missing} & row.keys()
    if missing and (whole or left_empty or (row and not DEFINING_COLUMNS & given.keys())):
        check_other_boards(given, ())
        raise ValueError(
            "a task needs a board, a map_name, or all of seed, size and p; "
            f"this row has no board, and lacks {', '.join(missing)}"
        )
    for name in sorted(_TERRAIN_SETTINGS & given.keys()):
        raise ValueError(f"{name} has no effect in a row; give a board, or seed, size and p")
    if isinstance(first := next(iter(given.values()), None), str) and _TOTAL.fullmatch(first):
        raise ValueError(f"{first!r} is a spreadsheet's sum, and no task; delete the row")
