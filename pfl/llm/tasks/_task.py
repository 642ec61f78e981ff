"""A task: one lake, a step limit and a seed, and the row that stores them."""

import json
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import TimeLimit

from pfl import oracle
from pfl._io import values
from pfl._io.documents import parse_document
from pfl._io.maps import as_blueprint
from pfl._io.migrations.llm import with_task_version
from pfl._io.settings import typed_setting
from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.model.board_text import board_rows
from pfl.core.model.grid import ACTION_NAMES, CORE_LETTERS
from pfl.core.solve.routes import UNREACHABLE, hops_to_goal, possible_moves
from pfl.core.wrapped import core_of
from pfl.llm._limits import MAX_SEED, MAX_TASK_SIDE, MAX_TASK_STEPS
from pfl.llm.tasks._columns import LAYER_SETTINGS, check_other_boards, check_placed, filled_columns
from pfl.llm.tasks._seeded_boards import seeded_board
from pfl.llm.tasks._sides import is_held_out
from pfl.preset import IdleSettingWarning, ProceduralFrozenLakeEnv

_RULED_LETTERS = frozenset("CM")  # without them, some settings have no effect


@dataclass(frozen=True)
class Task:
    """One puzzle. Make it with `from_row`, `read_tasks` or `make_tasks`, which check it.

    >>> task = Task.from_row({"board": ["SFH", "FFG"], "max_steps": 5})
    >>> task.shortest_path, task.best_success
    (('Down', 'Right', 'Right'), 1.0)

    Attributes:
        board: Rows of letters.
        max_steps: The limit on moves, and by default on turns.
        seed: Seeds the episode: pass it to `reset`.
        settings: The preset's arguments for its layers, such as `is_slippery`. Fog is off
            unless they turn it on.
        blueprint: The blueprint's entries beyond the board, such as goal rewards.
    """

    board: tuple[str, ...]
    max_steps: int
    seed: int
    task_id: str
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    blueprint: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @classmethod
    def from_row(cls, row: Mapping[str, Any], *, whole: bool = False) -> "Task":
        """Reads one of our rows, or rLLM's `{seed, size, p, is_slippery, max_steps}`.

        Values may be text, as in a CSV file. `hops`, `shortest_path` and `best_success` are
        worked out again, and other columns are ignored.

        Args:
            whole: Refuse a row without a board that lacks `seed`, `size` or `p`, as task files
                do. Otherwise they have the defaults of rLLM's cookbook.
        """
        given, ignored = filled_columns(row, whole=whole)
        for warning in ignored:
            warnings.warn(warning, stacklevel=2)
        return task_of(given)

    def to_row(self, *, flat: bool = False) -> dict[str, Any]:
        """The task as JSON-ready values, from which `from_row` rebuilds it.

        Put it wherever another harness keeps a sample's data. With `flat`, the blueprint is JSON
        text, as tables need it.
        """
        row = {
            "task_id": self.task_id,
            "board": list(self.board),
            "max_steps": self.max_steps,
            "seed": self.seed,
            "is_slippery": False,
            **{n: list(v) if isinstance(v, tuple) else v for n, v in self.settings.items()},
        }
        if self.blueprint:
            text = json.dumps(self.blueprint)
            row["blueprint"] = text if flat else json.loads(text)
        path = self.shortest_path
        return with_task_version(row, self.blueprint) | {
            "hops": self.hops,
            "shortest_path": None if path is None else " ".join(path),
            "best_success": self.best_success,
        }

    def make_env(self) -> gym.Env[Any, Any]:
        """The lake under its step limit. Wrap it in `TextLake` to play it in words."""
        fixed_map = {"board": self.board, **self.blueprint} if self.blueprint else self.board
        settings: dict[str, Any] = {"fog_of_war": False, **self.settings}
        return TimeLimit(
            _preset(fixed_map=fixed_map, map_seed=self.seed, **settings), self.max_steps
        )

    @property
    def is_test(self) -> bool:
        """Whether its terrain is held out: no training task that pfl makes is on it."""
        return is_held_out(self)

    @property
    def shortest_path(self) -> tuple[str, ...] | None:
        """The directions from the seed's start to the nearest goal, without slips, if any."""
        return self._solution[0]

    @property
    def hops(self) -> int | None:
        """The length of `shortest_path`."""
        return None if self.shortest_path is None else len(self.shortest_path)

    @property
    def best_success(self) -> float:
        """The chance that perfect play wins within `max_steps`, knowing the lake."""
        return self._solution[1]

    @cached_property
    def _solution(self) -> tuple[tuple[str, ...] | None, float]:
        env = self.make_env()
        env.reset(seed=self.seed)
        route = shortest_route(core_of(env))
        path = None if route is None else tuple(direction for direction, _ in route)
        return path, oracle.best_success(env)


def task_of(given: Mapping[str, Any], tried: set[object] | None = None) -> Task:
    """The task in a row's `filled_columns`. The rows of a file share one `tried`."""
    seed = _whole(given, "seed", 42, 0, MAX_SEED)
    board = _board(given, seed)
    side = max(len(board), len(board[0]))
    settings = {n: typed_setting(n, given[n]) for n in sorted(LAYER_SETTINGS & given.keys())}
    if settings.get("is_slippery") is False:
        del settings["is_slippery"]
    check_placed(settings, board if "board" in given else ())
    task = Task(
        board=board,
        max_steps=_whole(given, "max_steps", max(2 * side, 16), 1, MAX_TASK_STEPS),
        seed=seed,
        task_id=_task_id(given, f"seed-{seed}"),
        settings=settings,
        blueprint=_blueprint(given.get("blueprint", {}), board),
    )
    _check_letters(task, set() if tried is None else tried)
    _check_settings(tuple(settings.items()), frozenset("".join(board)) & _RULED_LETTERS)
    return task


def shortest_route(core: LakeEnv) -> list[tuple[str, int]] | None:
    """Each move's direction and the tile that it ends on, from where the player stands."""
    tables, state = core.lake.tables, core.s
    hops, route = hops_to_goal(tables)[0], []
    if hops[state] == UNREACHABLE:
        return None
    (ends,) = possible_moves(tables)  # (state, direction x event)
    while hops[state]:
        outcome = hops[ends[state]].argmin()
        state = int(ends[state, outcome])
        route.append((ACTION_NAMES[outcome // tables.events], state % tables.area))
    return route


def _preset(**arguments: Any) -> ProceduralFrozenLakeEnv:
    """A row's settings also say how its board was made, which has no effect any more."""
    with warnings.catch_warnings(action="ignore", category=IdleSettingWarning):
        return ProceduralFrozenLakeEnv(**arguments)


def _check_letters(task: Task, tried: set[object]) -> None:
    """Refuses letters that mean nothing, or too many of one. It is slow, so once for each mix."""
    letters = "".join(task.board)
    counts = frozenset((c, letters.count(c)) for c in set(letters).difference(CORE_LETTERS))
    mix = counts, len(letters), tuple(task.settings.items())
    if counts and (task.blueprint or mix not in tried):
        core_of(task.make_env()).lake  # noqa: B018
        tried.add(mix)


@lru_cache(maxsize=256)
def _check_settings(settings: tuple[tuple[str, Any], ...], letters: frozenset[str]) -> None:
    """On a stand-in board, so that all the rows with these settings cost one env."""
    _preset(fixed_map=["SG" + "".join(letters)], **dict(settings))


def _whole(given: Mapping[str, Any], name: str, default: int, low: int, high: int) -> int:
    return checks.integer(name, values.to_int(name, given.get(name, default)), low, high)


def _board(given: Mapping[str, Any], seed: int) -> tuple[str, ...]:
    if "board" not in given:
        ice_prob = checks.probability("p", values.to_float("p", given.get("p", 0.8)))
        seeded = seeded_board(seed, _whole(given, "size", 4, 2, MAX_TASK_SIDE), ice_prob)
        check_other_boards(given, seeded)
        return seeded
    board = given["board"]
    if isinstance(board, str) and board.lstrip().startswith("["):
        board = parse_document(board, ".yaml", "board")  # A list, as pandas writes it into a cell.
    elif isinstance(board, str):
        board = board.replace("/", "\n")
        if len(board.strip().splitlines()) == 1 and sum(len(r) > 1 for r in board.split()) > 1:
            checks.refuse("board", board, "rows separated by '/', such as 'SFF/HFG'")
    rows = board_rows(board, "board")
    if max(len(rows), len(rows[0])) > MAX_TASK_SIDE:
        raise ValueError(f"board is larger than a task's limit of {MAX_TASK_SIDE} a side")
    return tuple(map(sys.intern, rows))  # A narrow row would cost many times its letters.


def _blueprint(entries: Any, board: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(entries, str):
        entries = parse_document(entries, ".yaml", "blueprint")
    if not isinstance(entries, Mapping) or "board" in entries:
        checks.refuse("blueprint", entries, "a blueprint's entries without the board")
    if not entries:
        return {}
    checked = as_blueprint({"board": board, **entries}, "blueprint")
    return {key: entry for key, entry in checked.items() if key != "board"}


def _task_id(given: Mapping[str, Any], default: str) -> str:
    found = next((given[name] for name in ("task_id", "uid", "id") if name in given), default)
    if not isinstance(found, str | int):
        checks.refuse("task_id", found, "text or a whole number")
    return str(found).strip().encode(errors="replace").decode()
