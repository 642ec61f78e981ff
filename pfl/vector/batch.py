"""Many envs' current lakes, for array steps."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pfl.core.changes import changed
from pfl.core.env import LakeEnv
from pfl.core.model.grid import Array
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import map_indices
from pfl.core.model.noise import fresh_seeds
from pfl.core.play.prefetch import Prefetcher
from pfl.core.play.state import ALL, EpisodeState
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World
from pfl.vector.lake_infos import LakeInfos


@dataclass(slots=True)  # made several times a step, and quicker to make than a named tuple
class Group:
    """Envs that play one world. An episode ends in the world that it began in."""

    world: World
    map_seeds: list[int]  # of every env
    lakes: CompiledLakes
    envs: Any  # indices, or ALL


class LakeBatch:
    """Which lake each env is on. There is one `Group`, except just after a setting has changed.

    Attributes:
        rows: (env,) each one's row in the lakes of its group.
        origin: (env,) where that row begins in the flat tables.
    """

    def __init__(self, world: World, count: int) -> None:
        self.world, self.count = world, count
        self.map_seeds = _map_seeds(world, count)
        self.prefetcher = Prefetcher(world, self.map_seeds)
        self.rows, self.origin = np.zeros(count, np.intp), np.zeros(count, np.intp)
        self.older: list[Group] = []
        self._lakes: dict[int, Lake] = {}
        self._lake_infos = LakeInfos(count)

    @property
    def map_index(self) -> Array:
        numbers = np.maximum(self.prefetcher.numbers, 0)
        return map_indices(numbers) if self.prefetcher.lists else numbers

    def groups(self, envs: Any = ALL) -> Iterator[tuple[Group, Any]]:
        """The groups that hold any of `envs`, cut down to those, and their places among `envs`."""
        if not self.older:
            yield Group(self.world, self.map_seeds, self.prefetcher.lakes, envs), ALL
            return
        envs = np.arange(self.count)[envs]
        if len(places := np.flatnonzero(~self.prefetcher.stale[envs])):
            yield Group(self.world, self.map_seeds, self.prefetcher.lakes, envs[places]), places
        for group in self.older:
            if len(places := np.flatnonzero(np.isin(envs, group.envs))):
                yield replace(group, envs=envs[places]), places

    def gather(self, work: Callable[[Group], Any], envs: Any = ALL) -> Any:
        """Joins what `work` gives for each group: (env, ...) arrays, in any tuples and dicts."""
        if not self.older:
            return work(Group(self.world, self.map_seeds, self.prefetcher.lakes, envs))
        answers, places = zip(*((work(g), at) for g, at in self.groups(envs)), strict=True)
        return _joined(answers, np.concatenate(places).argsort())

    def at_states(self, table: str, states: Array) -> Array:
        """What one of the (lake, state) tables holds for some (env, ...) states."""

        def look_up(group: Group) -> Array:
            places = (self.origin[group.envs] + states[group.envs].T).T
            return getattr(group.lakes.tables, table).take(places)

        return self.gather(look_up)

    def advance(self, envs: Array, chosen: Array | None = None) -> Array:
        """Moves `envs` on by one reset, and returns those that are then on another board."""
        prefetcher, lakes = self.prefetcher, getattr(self.prefetcher, "lakes", None)
        if self.older:
            boards, numbers = self.gather(self._letters, envs), prefetcher.numbers[envs]
        rebuilt = others = prefetcher.advance(envs, chosen)
        if chosen is not None or prefetcher.lakes is not lakes:  # any row may have moved
            moved = ~prefetcher.stale if self.older else ALL
        else:
            moved = envs
        self.rows[moved] = rows = prefetcher.rows[moved]
        self.origin[moved] = rows * self.world.states
        if self.older:
            left = (replace(g, envs=g.envs[prefetcher.stale[g.envs]]) for g in self.older)
            self.older = [group for group in left if len(group.envs)]
            repainted = (boards != self.gather(self._letters, envs)).any(axis=1)
            others = envs[repainted | (numbers != prefetcher.numbers[envs])]
        self._forget(rebuilt)
        return others

    def change(self, settings: Mapping[str, Any], check: Callable[[World], None]) -> None:
        """Each env takes the settings at its next reset."""
        before, prefetcher = self.world, self.prefetcher
        if (world := changed(before, settings, LakeEnv)) is before:
            return
        check(world)
        if len(envs := np.flatnonzero(~prefetcher.stale & (prefetcher.numbers >= 0))):
            lakes = prefetcher.lakes.take(self.rows[envs])  # without the stock, now of no use
            self.older.append(Group(before, self.map_seeds, lakes, envs))
            self.rows[envs] = np.arange(len(envs))
            self.origin[envs] = self.rows[envs] * before.states
        reseeded = "map_seed" in settings or world.settings["map_seed"] is not None
        self.use(world, _map_seeds(world, self.count) if reseeded else self.map_seeds)

    def use(self, world: World, map_seeds: list[int]) -> None:
        self.world, self.map_seeds = world, map_seeds
        self.prefetcher.use(world, map_seeds)

    def group_of(self, env: int) -> Group:
        return next(self.groups(np.array([env])))[0]

    def lake(self, env: int) -> Lake:
        if env not in self._lakes:
            self._lakes[env] = self.group_of(env).lakes.lake(self.rows[env])
        return self._lakes[env]

    def infos(self, state: Array) -> list[tuple[str, Array, Array]]:
        """For (env, ...) states: each name, its values, and a mask of the envs that have it."""
        if not (self.older or self._lake_infos or self.prefetcher.lakes.infos):
            return []
        found: dict[str, tuple[Array, Array]] = {}
        for group, _ in self.groups():
            envs = group.envs
            for name, table in group.lakes.infos.items():
                places = (self.origin[envs] + state[envs].T).T
                values = table.reshape(-1, *table.shape[2:]).take(places, axis=0)
                if envs is ALL:
                    found[name] = values, np.ones(self.count, bool)
                    continue
                empty = np.zeros((self.count, *values.shape[1:]), values.dtype)
                everyones, present = found.setdefault(name, (empty, np.zeros(self.count, bool)))
                everyones[envs], present[envs] = values, True
        return [*self._lake_infos, *((name, *entry) for name, entry in found.items())]

    def _letters(self, group: Group) -> Array:
        return group.lakes.tables.tiles[self.rows[group.envs], : self.world.tiles]

    def _forget(self, envs: Array) -> None:
        if self._lakes:
            for env in envs.tolist():
                self._lakes.pop(env, None)
        if self.older or self.world.stack.lake_informers or self._lake_infos:
            for group, _ in self.groups(envs):
                stack, lakes, own = group.world.stack, group.lakes, group.envs
                tell = stack.lake_info if stack.lake_informers else None
                self._lake_infos.update(
                    (env, tell(lakes.lake(self.rows[env])) if tell else {}) for env in own.tolist()
                )


def _joined(parts: Any, order: Array) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts], order) for key in first}
    if isinstance(first, tuple):
        fields = [_joined(field, order) for field in zip(*parts, strict=True)]
        return EpisodeState(*fields) if isinstance(first, EpisodeState) else tuple(fields)
    return None if first is None else np.concatenate(parts)[order]


def _map_seeds(world: World, count: int) -> list[int]:
    return fresh_seeds(count) if world.settings["map_seed"] is None else [world.map_seed] * count
