"""One lake at a time, for Python loops: `step` without NumPy, whose calls would dominate."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_LAKE_NUMBER
from pfl.core.model.grid import Array, neighbours
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import map_indices
from pfl.core.model.observations import each
from pfl.core.model.slips import Slips
from pfl.core.model.view import STOOD, TOUCHED, View
from pfl.core.play.luck import luck_of
from pfl.core.play.options import NO_OPTIONS, SINGLE_ENV_OPTIONS, read_options
from pfl.core.play.prefetch import KEEP, Prefetcher
from pfl.core.play.sights import Sights
from pfl.core.play.state import aim, land
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World

_UNIFORMS_AHEAD = 256


class _Cuts(dict[int, Any]):
    """By `128 * board + tile code`: a slip's cuts as lists, or None. Filled in on demand."""

    def __init__(self, slip: Slips) -> None:
        self._arrays = slip.cuts

    def __missing__(self, key: int) -> Any:
        cuts = self._arrays.get(key % 128)
        self[key] = None if cuts is None else (cuts[key // 128] if cuts.ndim > 2 else cuts).tolist()
        return self[key]


class FlatTables:
    """Compiled lakes as flat memoryviews. A state's place in them is `row * states + state`."""

    def __init__(self, lakes: CompiledLakes) -> None:
        tables = lakes.tables
        self.lakes, self.states = lakes, tables.tiles.shape[1]
        self.tiles, self.next_state = _flat(tables.tiles), _flat(tables.next_state)
        self.reward, self.terminal = _flat(tables.reward), _flat(tables.terminal)
        self.success, self.sights = _flat(tables.success), Sights(lakes.stack, tables)
        # Whether the state alone says if an episode is over, and if it was won.
        self.is_plain = tables.event_state is None and not (tables.success > tables.terminal).any()
        self.observation, self.action = _flat(tables.observation), _flat(tables.action)
        self.ahead = _flat(neighbours(tables.shape))
        self.move_reward, self.area = _flat(tables.move_reward), len(self.ahead) // 4
        self.cuts: Any = [None] * 128  # by `slip_keys`; a list is the quicker, where it will do
        self.slip_keys = self.tiles
        if tables.slip.varies:
            self.cuts, boards = _Cuts(tables.slip), tables.tiles.reshape(-1, self.area)
            self.slip_keys = _flat(boards + 128 * np.arange(len(boards))[:, None])
        else:
            for code, cuts in tables.slip.cuts.items():
                self.cuts[code] = cuts.tolist()
        self.infos = [
            (name, table.reshape(-1, *table.shape[2:]), table.ndim > 2 or table.dtype == object)
            for name, table in lakes.infos.items()
        ]
        self.starts, self.start_counts = _flat(lakes.starts), _flat(lakes.start_counts)
        self.most_starts = lakes.starts.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatTables, (self.lakes,)  # memoryviews cannot be pickled


class ScalarLake:
    """An env's current lake, its luck, and what `EpisodeState` would hold of its episode.

    Agents that share a lake keep their own states, and their trails here.
    """

    tables: FlatTables

    def __init__(self, world: World, trails: int = 1) -> None:
        self.number: int | None = None  # of the current lake; None until the first reset
        self.state = 0
        self.last_action: int | None = None  # canonical
        self.was_cut = self.has_won = False  # kept only where the tables are not plain
        self.trail: bytearray | None = None
        self._trails = trails
        self._uniforms: list[float] = []  # drawn ahead, the next one last
        self._generator: np.random.Generator | None = None
        self._prefetcher: Prefetcher | None = None
        self.use(world)

    def use(self, world: World) -> None:
        """Plays another world from now on. The current lake is rebuilt on demand."""
        self.world = self.latest = world
        if self._prefetcher is not None:
            self._prefetcher.use(world, [world.map_seed])
        self.loaded, self.row, self.origin = False, 0, 0
        self._lake: Lake | None = None

    def change(self, world: World) -> None:
        """`latest` takes another world now, and `world` at the next reset."""
        if self.number is None and world is not self.world:
            self.use(world)
        self.latest = world

    def draw_from(self, generator: np.random.Generator, ahead: bool = False) -> None:
        """Drawing `ahead` is faster, and is for a PCG64 that nobody else holds."""
        if self._uniforms and generator is self._generator:
            generator.bit_generator.advance(-len(self._uniforms))  # type: ignore[attr-defined]
        self._generator, self._ahead, self._uniforms = generator, ahead, []

    def uniform(self) -> float:
        if not self._uniforms:
            assert self._generator is not None
            if not self._ahead:
                return self._generator.random()
            self._uniforms = self._generator.random(_UNIFORMS_AHEAD)[::-1].tolist()
        return self._uniforms.pop()

    def begin_episode(self, seed: int | None, options: Mapping[str, Any] | None) -> Any:
        """Moves to the lake that a reset calls for, and returns its starts."""
        chosen, prefetcher, asked = KEEP, self._prefetcher or self._new_prefetcher(), NO_OPTIONS
        if options:
            asked = read_options(self.latest, options, SINGLE_ENV_OPTIONS)
            if asked.keep_lake and self.number is not None:
                self.load()
                return self._begin(self.number, seed, asked.keep_trail)
            if asked.map_index is not None:
                chosen = checks.integer("map_index", asked.map_index, 0, MAX_LAKE_NUMBER)
            elif asked.regenerate:
                chosen = 0 if self.number is None else self.map_index + 1
            if chosen != KEEP and self.latest.stack.lake_list:
                chosen = self.latest.stack.numbers_of(np.array(chosen)).item()
        board = None
        if self.latest is not self.world:
            board = self.lake.board if self.trail is not None else None
            self.use(self.latest)
        if seed is not None:
            prefetcher.restart(np.zeros(1, np.intp), [seed])
        if chosen != KEEP or self.world.stack.chooser is not None:
            prefetcher.advance_one(chosen)
            self._enter(prefetcher)
        elif not self.loaded:
            self.load()
        number = prefetcher.numbers.item(0)
        is_other = number != self.number or (board and board != self.lake.board)
        return self._begin(number, seed, False if is_other else asked.keep_trail)

    def _begin(self, number: int, seed: int | None, keep_trail: bool | None) -> Any:
        if self.trail is not None and (
            self.world.stack.clears_trail(seed is not None)
            if keep_trail is None
            else not keep_trail
        ):
            self.trail = bytearray(len(self.trail))
        self.number, tables, row = number, self.tables, self.row
        first = row * tables.most_starts
        return tables.starts[first : first + tables.start_counts[row]]

    def load(self) -> FlatTables:
        """Builds the current lake, if it has not been played or the world has changed."""
        if not self.loaded:
            prefetcher = self._prefetcher or self._new_prefetcher()
            first = self.world.stack.numbers_of(np.zeros(1, np.int64))
            numbers = first if self.number is None else np.array([self.number])
            prefetcher.move(np.zeros(1, np.intp), numbers)
            self._enter(prefetcher)
        return self.tables

    @property
    def map_index(self) -> int:
        return int(map_indices(self.number or 0))

    @property
    def lake(self) -> Lake:
        if self._lake is None:
            self._lake = self.load().lakes.lake(self.row)
        return self._lake

    def aim(self, state: int, action: int) -> tuple[int, int, int]:
        """The canonical action, the direction taken and the state reached. Uses one uniform."""
        tables, place = self.tables, self.origin + state
        uniform = self._uniforms.pop() if self._uniforms else self.uniform()
        if tables.action is not None:
            action = tables.action[4 * self.row + action]
        cuts = tables.cuts[tables.slip_keys[place]]
        direction = (action - 1 + bisect_right(cuts[action], uniform)) & 3 if cuts else action
        return action, direction, tables.next_state[4 * place + direction]

    def step_by_arrays(self, action: int) -> tuple[float, bool]:
        """The reward and the end of one agent's step, where the tables are not plain."""
        flat, tables, before = self.tables, self.tables.lakes.tables, self.state
        self.last_action = action if flat.action is None else flat.action[4 * self.row + action]
        luck = partial(luck_of, np.array([self.uniform()]))
        if self.was_cut or flat.terminal[self.origin + before]:
            return 0.0, True
        place = np.array([self.origin + before])
        way, spare = aim(tables, place, np.array([action]), luck)
        state, pay, cut = land(tables, place, way, spare)
        self.state, self.was_cut = state.item(), cut is not None and cut.item()
        arrival = self.origin + self.state
        self.has_won |= flat.success[arrival] and not self.was_cut
        self.mark(self.state, before, way.item())
        reward = flat.reward[arrival] + (0.0 if pay is None else pay.item())
        return reward, self.was_cut or flat.terminal[arrival]

    def observe(self, action: int, reward: float) -> Any:
        """For one agent, under layers that show more than an index."""
        sights, stack = self.tables.sights, self.world.stack
        if (seen := sights.at(self.origin + self.state)) is None:
            view = self.view()
            if stack.reads_last_step:
                view.last_action, view.last_reward = np.array([action]), np.array([reward])
            seen = each(_first, stack.observe(view))
            sights.missed(self.row, seen)
        return seen

    def mark(self, state: int, before: int = 0, direction: int = -1, trail: int = 0) -> None:
        """Adds a state's tile to a trail, and the tile that a move from `before` went for."""
        if self.trail is not None:
            area = self.tables.area
            first = trail * area
            if direction >= 0:
                self.trail[first + self.tables.ahead[before % area * 4 + direction]] |= TOUCHED
            self.trail[first + state % area] = STOOD

    def info(self, state: int, was_cut: bool) -> dict[str, Any]:
        stack = self.world.stack
        info = stack.lake_info(self._lake or self.lake) if stack.lake_informers else {}
        for name, table, is_mutable in self.tables.infos:
            value = table[self.origin + state]
            info[name] = value.copy() if is_mutable else value
        for name in stack.values_to_come if was_cut else ():
            info[name] = np.zeros_like(info[name])[()]
        return info

    def view(self) -> View:
        """For one agent."""
        trail = None if self.trail is None else np.frombuffer(self.trail, np.uint8)[None]
        return View(self.load().lakes.tables, np.array([self.row]), np.array([self.state]), trail)

    def _new_prefetcher(self) -> Prefetcher:
        self._prefetcher = Prefetcher(self.world, [self.world.map_seed])
        return self._prefetcher

    def _enter(self, prefetcher: Prefetcher) -> None:
        lakes, row = prefetcher.lakes, prefetcher.rows.item(0)
        if not self.loaded or lakes is not self.tables.lakes:
            self.tables, self._lake = FlatTables(lakes), None
            if self.world.stack.hiders and self.trail is None:
                self.trail = bytearray(self._trails * self.world.tiles)
        if row != self.row:
            self._lake = None
        self.loaded, self.row, self.origin = True, row, row * self.tables.states


_first = itemgetter(0)


def _flat(table: Array | None) -> Any:
    return None if table is None else table.reshape(-1).data
