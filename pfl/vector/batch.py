"""Many envs' current lakes, for array steps."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pfl.core.changes import acts_at_once, changed
from pfl.core.model.grid import Array
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import map_indices
from pfl.core.model.noise import fresh_seeds, seed_keys
from pfl.core.play.prefetch import Prefetcher
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World
from pfl.vector.lake_infos import LakeInfos

ALL = slice(None)


class Group(NamedTuple):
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
                yield group._replace(envs=envs[places]), places

    def gather(self, work: Callable[[Group], Any], envs: Any = ALL) -> Any:
        """Joins what `work` gives for each group: an (env, ...) array, or a tuple of them."""
        if not self.older:
            return work(Group(self.world, self.map_seeds, self.prefetcher.lakes, envs))
        answers, places = zip(*((work(g), at) for g, at in self.groups(envs)), strict=True)
        order = np.concatenate(places).argsort()
        if isinstance(answers[0], tuple):
            return tuple(np.concatenate(parts)[order] for parts in zip(*answers, strict=True))
        return np.concatenate(answers)[order]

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
            left = (g._replace(envs=g.envs[prefetcher.stale[g.envs]]) for g in self.older)
            self.older = [group for group in left if len(group.envs)]
            repainted = (boards != self.gather(self._letters, envs)).any(axis=1)
            others = envs[repainted | (numbers != prefetcher.numbers[envs])]
        self._forget(rebuilt)
        return others

    def change(self, settings: Mapping[str, Any], check: Callable[[World], None]) -> None:
        """Each env takes the settings at its next reset, or now if they are a preset's switches."""
        world, prefetcher = changed(self.world, settings), self.prefetcher
        if world is self.world:
            return
        check(world)
        older = list(self.older)
        if len(envs := np.flatnonzero(~prefetcher.stale & (prefetcher.numbers >= 0))):
            older.append(Group(self.world, self.map_seeds, prefetcher.lakes, envs))
        rows, origin, at_once = self.rows.copy(), self.origin.copy(), acts_at_once(world, settings)
        for number, group in enumerate(older):
            if at_once:
                switched, keys = changed(group.world, settings), seed_keys(group.map_seeds)
                lakes = prefetcher.compile(switched, group.envs, keys[group.envs])
                older[number] = group._replace(world=switched, lakes=lakes)
            elif group.envs is envs:  # without the stock, which is of no more use
                older[number] = group._replace(lakes=group.lakes.take(rows[envs]))
            else:
                continue
            rows[group.envs] = np.arange(len(group.envs))
            origin[group.envs] = rows[group.envs] * group.world.states
        self.older, self.rows, self.origin = older, rows, origin
        self.use(world, _map_seeds(world, self.count) if "map_seed" in settings else self.map_seeds)
        if at_once and older:
            self._lake_infos = LakeInfos(self.count)
            self._forget(np.arange(self.count))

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
        for (_, _, lakes, envs), _ in self.groups():
            for name, table in lakes.infos.items():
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
            for (world, _, lakes, own), _ in self.groups(envs):
                tell = world.stack.lake_info if world.stack.lake_informers else None
                self._lake_infos.update(
                    (env, tell(lakes.lake(self.rows[env])) if tell else {}) for env in own.tolist()
                )


def _map_seeds(world: World, count: int) -> list[int]:
    return fresh_seeds(count) if world.settings["map_seed"] is None else [world.map_seed] * count
