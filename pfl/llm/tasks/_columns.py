"""What a row's columns mean: which define the task, which are ignored, and which are mistakes."""

import difflib
import math
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pfl._io import values
from pfl._io.documents import parse_document
from pfl.core import checks
from pfl.llm._limits import MAX_COLUMNS

_NEWEST_VERSION = 2
_NEW_LETTERS = re.compile("[KDCB]")

# The names are part of the format, and so are not read off the preset: a setting that it gains
# must not give a meaning to a column that users already have.
_SETTINGS_1 = frozenset(
    """mirror_prob slippery_success_rate is_slippery sleigh_pair_count goal_reward_low
    goal_reward_high step_reward hole_reward fog_of_war permute_obs permute_actions emit_map
    emit_q_star q_star_gamma""".split()  # noqa: SIM905
)
NEW_SETTINGS = frozenset(
    ("key_and_door", "coin_count", "coin_reward", "thin_ice_count", "terrain", "fog_radius")
)
LAYER_SETTINGS = _SETTINGS_1 | NEW_SETTINGS
_TERRAIN_SETTINGS = frozenset(
    """map_seed fixed_map width height min_border max_border shoreline_jaggedness hole_prob
    tree_prob start_pos start_pos_prob goal_pos goal_pos_prob min_hops max_tries
    render_mode""".split()  # noqa: SIM905
)
_SEEDED = ("seed", "size", "p")
LAKE_COLUMNS = frozenset(("board", *_SEEDED, "map_name", "extra_info"))
DEFINING_COLUMNS = _SETTINGS_1 | {"board", *_SEEDED, "blueprint", "max_steps"}

_OTHER_SIZES = frozenset(
    ("nrow", "ncol", "grid_size", "map_size", "lake_size", "board_size", "frozen_lake_size")
)
_READ_AS = {  # Columns that look like rules, and may as well be someone's results.
    **{name: f"'blueprint', as its entry {name!r}" for name in ("rewards", "sleighs")},
    **{n: f"'blueprint', as its entry {n!r}" for n in ("action_permutation", "obs_permutation")},
    "success_rate": "'slippery_success_rate'",
    "slip_prob": "'slippery_success_rate'",
    "reward_schedule": "'step_reward', 'hole_reward' and 'goal_reward_low'",
    "goal_reward": "'goal_reward_low' and 'goal_reward_high'",
    "fog": "'fog_of_war'",
    **dict.fromkeys(("max_episode_steps", "max_turns", "horizon", "time_limit"), "'max_steps'"),
    **dict.fromkeys(NEW_SETTINGS - {"terrain"}, "rows with 'version' 2"),
}
_TOTAL = re.compile(r"\s*((grand |sub-?)?totals?|sum|average|mean)\s*:?\s*", re.IGNORECASE)
_BOARD = re.compile(r"(?=.*S)(?=.*G)[SFHGTMWKDCB\s/,|'\"\[\]]{3,}", re.DOTALL)


def filled_columns(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row's non-empty values as plain Python, if it says which lake it means."""
    if not isinstance(row, Mapping):
        checks.refuse("a task", row, "a row of names and values")
    if len(row := _with_extra_info(row)) > MAX_COLUMNS:
        raise ValueError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
    given = {name: plain for name, value in row.items() if (plain := _plain(value)) is not None}
    for name in row:
        _check_spelling(str(name))
    if "board" not in given and "map_name" in given:
        given |= _gymnasium_map(given)
    if "board" not in given:
        _check_seeded(row, given)
    return given


def settings_in(given: Mapping[str, Any]) -> list[str]:
    usual = 2 if _NEW_LETTERS.search(str(given.get("board", ""))) else 1  # Version 1 has none.
    version = values.to_int("version", given.get("version", usual))
    if version > _NEWEST_VERSION:
        raise ValueError(f"this row has version {version}; upgrade pfl to read it")
    return sorted((LAYER_SETTINGS if version > 1 else _SETTINGS_1) & given.keys())


def version_for(board: Sequence[str], settings: Mapping[str, Any], entries: Container[str]) -> int:
    """The oldest version that can hold a task."""
    own_rate = "success_rate" in entries or isinstance(settings.get("slippery_success_rate"), tuple)
    is_new = own_rate or NEW_SETTINGS & settings.keys() or _NEW_LETTERS.search("".join(board))
    return 2 if is_new else 1


def check_placed(settings: Mapping[str, Any], board: Sequence[str]) -> None:
    """These settings say how a board was made. In a row, they cannot add to it."""
    letters = "".join(board)
    for name, letter in (("key_and_door", "K"), ("coin_count", "C"), ("thin_ice_count", "B")):
        if settings.get(name, 0) > letters.count(letter):
            raise ValueError(f"{name} places nothing in a row; write each {letter} in the board")
    if settings.get("terrain", "lake") != "lake" and not board:
        raise ValueError("terrain draws nothing in a row; give the board")


def ignored_rules(given: Mapping[str, Any]) -> Iterator[str]:
    """A warning for each column that may have been meant to change the task, and does not."""
    for name in sorted(_READ_AS.keys() & given.keys() - set(settings_in(given))):
        yield f"the column {name!r} is ignored; as a rule it is read from {_READ_AS[name]}"


def check_other_boards(given: Mapping[str, Any], seeded: tuple[str, ...]) -> None:
    """A row without `board` must not show another lake than its seed gives."""
    for name, value in given.items():
        if (letters := _board_letters(name, value)) and letters != "".join(seeded):
            raise ValueError(f"{name!r} holds a lake, but only 'board' is read; rename it")


def _board_letters(name: str, value: Any) -> str:
    value = value.get("board") if isinstance(value, Mapping) else value
    text = str(value)[:100_000] if isinstance(value, str | list | tuple) else ""
    is_board = name not in ("task_id", "uid", "id") and _BOARD.fullmatch(text)
    return re.sub("[^A-Z]", "", text) if is_board else ""


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    empty = values.is_none(value) or (isinstance(value, float) and math.isnan(value))
    return None if empty else value


def _with_extra_info(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """rLLM stores a whole row there for verl. In verl's own data, it holds only bookkeeping."""
    inner = row.get("extra_info")
    if isinstance(inner, str) and inner.lstrip().startswith("{"):
        inner = parse_document(inner, ".yaml", "extra_info")
    if not isinstance(inner, Mapping):
        return row
    outer = {name: value for name, value in row.items() if name != "extra_info"}
    filled = {name for name, value in outer.items() if _plain(value) is not None}
    if "board" not in filled and LAKE_COLUMNS & inner.keys():
        outer = {name: outer[name] for name in filled & (DEFINING_COLUMNS - inner.keys())}
    for name in DEFINING_COLUMNS & outer.keys() & filled:
        if _plain(inner.get(name)) is not None and str(_plain(inner[name])) != str(
            _plain(row[name])
        ):
            raise ValueError(f"{name} differs between the row and its extra_info; keep one")
    return {**outer, **inner} | {name: outer[name] for name in filled & outer.keys()}


@lru_cache(maxsize=MAX_COLUMNS)
def _check_spelling(name: str) -> None:
    if name not in DEFINING_COLUMNS | _TERRAIN_SETTINGS | NEW_SETTINGS | _READ_AS.keys():
        for close in difflib.get_close_matches(name[:100].lower(), DEFINING_COLUMNS, 1, 0.8):
            raise ValueError(f"unknown column {name!r}: did you mean {close!r}?")


def _gymnasium_map(given: Mapping[str, Any]) -> dict[str, Any]:
    from gymnasium.envs.toy_text.frozen_lake import MAPS

    name = str(given["map_name"]).strip().lower().replace("×", "x")
    size = values.to_int("size", given["size"]) if "size" in given else None
    seeded = given.keys() & set(_SEEDED)
    if seeded and (name == f"{size}x{size}" or not re.fullmatch(r"\d+x\d+", name)):
        return {}  # It is a label.
    if name not in MAPS or seeded - {"seed"}:
        allowed = f"one of Gymnasium's ({', '.join(MAPS)}), in a row without size and p"
        checks.refuse("map_name", given["map_name"], allowed)
    if "is_slippery" not in given:
        raise ValueError("map_name needs is_slippery: by default Gymnasium's ice slips, not ours")
    return {"board": MAPS[name]}


def _check_seeded(row: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuses a row without a board that would get a lake which nobody meant."""
    if "board" in row and not {"size", "p"} & given.keys():
        raise ValueError("board is empty, and the row has no size and p to do without it")
    for name in _SEEDED:
        if name in row and name not in given:
            raise ValueError(f"{name} is empty, and the row has no board to do without it")
    other_sizes = set() if "size" in given else _OTHER_SIZES
    for name in sorted((_TERRAIN_SETTINGS | other_sizes) & given.keys()):
        raise ValueError(f"{name} has no effect in a row; give a board, or seed, size and p")
    if isinstance(first := next(iter(given.values()), None), str) and _TOTAL.fullmatch(first):
        raise ValueError(f"{first!r} is a spreadsheet's sum, and no task; delete the row")
    if row and not DEFINING_COLUMNS & given.keys():
        check_other_boards(given, ())
        raise ValueError("this is no task: it needs a board, or seed, size and p")
